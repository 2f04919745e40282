"""A critic of actions, Q(s, a), and its mean over a policy's actions. Only training runs it."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from policygrad.networks.arrays import Array, Observation, pytree, static
from policygrad.networks.builder import HIDDEN_GAIN, NetworkSpec, build_network
from policygrad.networks.distributions import Distribution, Head, list_parts
from policygrad.networks.initializers import Initializer
from policygrad.networks.layers import Linear, apply_layers

# An action has fewer elements than an observation, and they vary less.
ACTION_GAIN = 2 * HIDDEN_GAIN
# Random initial preferences would send the first policy gradients in an arbitrary direction.
OUTPUT_GAIN = 0.01


@pytree
class ActionCritic:
    """Q(s, a) for any kind of action, with layer normalisation and ReLU in its hidden layers.

    Continuous elements of an action are inputs. The outputs are a term for each option of each
    discrete choice, and one shared term; Q is the sum of that and the chosen options' terms. The
    policy makes its choices independently, so such a sum can hold all that its gradient needs.

    Attributes:
        encoder: A network from an observation to its part of the first layer's output. With a
            pointer, the term of each entity precedes that.
        action_weight: [n_continuous, width], or None for discrete actions.
        offset: A random bias of the first layer, without which normalisation would remove the
            magnitude of its inputs.
        layers: The later layers.
        head: The layout of an action.
    """

    encoder: Any
    action_weight: Array | None
    offset: Array
    layers: tuple[Linear, ...]
    head: Head = static()

    def __call__(self, observation: Observation, action: Array) -> jax.Array:
        one_hot_parts = []
        start = 0
        for choice_count, option_count in self.head.groups:
            choices = action[:, start : start + choice_count, None]
            one_hot_parts.append((choices == np.arange(option_count)).reshape(len(action), -1))
            start += choice_count
        if self.head.has_pointer:
            row_count = observation[self.encoder.pointer.presence_index].shape[1]
            one_hot_parts.append(action[:, start, None] == np.arange(row_count))
            start += 1
        return self._compute_value(observation, one_hot_parts, action[:, start:])

    def average(self, observation: Observation, pi: Distribution, noise: Array | None) -> jax.Array:
        """Return the mean of Q(`observation`, a) over the actions a of `pi`.

        It is an exact sum over discrete choices. Continuous elements are one sample, which is a
        differentiable function of `pi` and of `noise` from `draw_noise`.
        """
        parts = list_parts(pi)
        probabilities = [part.probabilities() for part in parts[: self.head.n_discrete_parts]]
        continuous = parts[-1].sample(noise) if self.head.n_continuous else None
        return self._compute_value(observation, probabilities, continuous)

    def draw_noise(self, key: Array, shape: tuple[int, ...]) -> jax.Array | None:
        """Return the noise from `key` for steps of `shape`, or None for discrete actions."""
        size = replace(self.head, groups=(), has_pointer=False).noise_size
        return jax.random.normal(key, (*shape, size), jnp.float32) if size else None

    def _compute_value(
        self, observation: Observation, option_weights: list[Array], continuous: Array | None
    ) -> jax.Array:
        """Return the shared term, plus the options' terms times `option_weights`."""
        x = self.encoder(observation)
        if self.head.has_pointer:
            entity_terms, x = jnp.split(x, [x.shape[1] - len(self.offset)], axis=1)
        x = x + self.offset
        if self.action_weight is not None and continuous is not None:
            x = x + continuous @ self.action_weight
        outputs = jnp.asarray(apply_layers(self.layers, x, "relu", has_layer_norm=True))
        if self.head.has_pointer:
            outputs = jnp.concat([outputs[:, :-1], entity_terms, outputs[:, -1:]], axis=1)
        if not option_weights:
            return outputs[:, -1]
        return outputs[:, -1] + (jnp.concat(option_weights, axis=1) * outputs[:, :-1]).sum(1)


def build_action_critic(spec: NetworkSpec, head: Head, initialize: Initializer) -> ActionCritic:
    """Return a critic with new weights.

    Args:
        spec: Its inputs, any recurrent layer, and at least one hidden layer.
        head: The policy's head.
        initialize: Gives each weight matrix.
    """
    sizes = [*spec.hidden_sizes, head.n_logits + 1]
    pointer = spec.create_pointer(OUTPUT_GAIN, padding_output=0.0)
    encoder_spec = replace(spec, hidden_sizes=())
    encoder = build_network(encoder_spec, sizes[0], HIDDEN_GAIN, initialize, pointer)
    action_weight = None
    if head.n_continuous:
        action_weight = initialize(head.n_continuous, sizes[0], ACTION_GAIN)
    offset = initialize(1, sizes[0], HIDDEN_GAIN)[0]
    gains = [*(HIDDEN_GAIN for _ in spec.hidden_sizes[1:]), OUTPUT_GAIN]
    weights = map(initialize, sizes[:-1], sizes[1:], gains, strict=True)
    layers = tuple(map(Linear.from_weight, weights))
    return ActionCritic(encoder, action_weight, offset, layers, head)
