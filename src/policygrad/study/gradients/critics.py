"""The lab's critics, V and Q, which are fitted to the returns of the fixed policy."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from policygrad.maths import returns
from policygrad.maths.action_critic import ActionCritic, build_action_critic
from policygrad.maths.batches import Steps
from policygrad.maths.learner import Learner, Metrics
from policygrad.maths.optimizers import OPTIMIZERS
from policygrad.maths.rollout import Rollout
from policygrad.networks.arrays import Array, pytree
from policygrad.networks.builder import NetworkSpec
from policygrad.networks.distributions import Head
from policygrad.networks.initializers import create_orthogonal_initializer
from policygrad.networks.layers import Linear
from policygrad.networks.models import Critic
from policygrad.random_streams import Stream, create_generator
from policygrad.training.agent_spec import AgentSpec

STEPS_PER_BATCH = 10
Q_HIDDEN_SIZES = (64, 64)
Q_CARRY_NAME = "action_critic"


class Critics(NamedTuple):
    """The networks of V(s) and Q(s, a)."""

    value: Critic
    action_value: ActionCritic


@pytree
class _ScaledNetwork:
    """Multiplies outputs near 1 by a constant `scale`, to predict returns of any magnitude."""

    network: Any
    scale: Array

    def __call__(self, observation: Any) -> jax.Array:
        return self.network(observation) * jax.lax.stop_gradient(self.scale)


def create_learner(spec: AgentSpec, head: Head, value_network: Any) -> Learner:
    """Return a learner of `Critics`: V from `value_network`, and a new Q for `spec` and `head`."""
    network_spec = NetworkSpec.from_settings(dict(spec.config), spec.spaces, "critic")
    network_spec = replace(network_spec, hidden_sizes=Q_HIDDEN_SIZES, carry_name=Q_CARRY_NAME)
    initialize = create_orthogonal_initializer(create_generator(spec.seed, Stream.WEIGHTS))
    critics = Critics(Critic(value_network), build_action_critic(network_spec, head, initialize))
    return Learner(critics, OPTIMIZERS["adam"](0.0).init(critics), None, OPTIMIZERS["adam"])


def fit_to_rollout(
    learner: Learner, rollout: Rollout, gamma: float, scale: Array, rate: Array
) -> Learner:
    """Return `learner` after gradient steps at `rate` on the returns of `rollout`.

    The returns are discounted by `gamma`, and divided by `scale`.
    """

    def compute_loss(critics: Critics, steps: Steps) -> tuple[Array, Metrics]:
        value_error = critics.value(steps.observation) - steps.target
        q_error = critics.action_value(steps.observation, steps.action) - steps.target
        return value_error**2 + q_error**2, {}

    batch = rollout.batch(target=returns.rewards_to_go(rollout, gamma) / scale)
    return learner.fit(compute_loss, batch.repeated(STEPS_PER_BATCH), rate)[0]


def multiply_outputs(critics: Critics, scale: np.ndarray) -> Critics:
    """Return `critics` with their outputs multiplied by `scale`."""

    def multiply_layer(layer: Linear) -> Linear:
        return replace(layer, weight=scale * layer.weight, bias=scale * layer.bias)

    action_value = critics.action_value
    *hidden_layers, last = action_value.layers
    encoder = action_value.encoder
    if action_value.head.has_pointer:
        pointer = replace(encoder.pointer, score=multiply_layer(encoder.pointer.score))
        encoder = replace(encoder, pointer=pointer)
    layers = *hidden_layers, multiply_layer(last)
    action_value = replace(action_value, encoder=encoder, layers=layers)
    return Critics(Critic(_ScaledNetwork(critics.value.network, scale)), action_value)
