"""One step of a policy or a critic on raw observations. This module needs no JAX.

A carry is None for a feedforward network.
"""

from typing import Any

import numpy as np

from policygrad.networks.arrays import Array, Observation, concatenate_features
from policygrad.networks.distributions import Distribution, Head, list_parts
from policygrad.networks.models import Critic, Policy
from policygrad.networks.recurrent import RecurrentNetwork, step_network
from policygrad.networks.scaling import Normalizer, normalize, subtract_origins

type Carry = Array | None


def compute_distribution(
    policy: Policy,
    normalizer: Normalizer,
    carry: Carry,
    observation: Observation,
    mask: Array | None,
) -> tuple[Carry, Distribution]:
    """Return the next carry and the distribution of actions. All acting goes through this function.

    Args:
        policy: The policy.
        normalizer: Its observation statistics.
        carry: Its carry before the step.
        observation: A raw batch.
        mask: The legal actions, or None.
    """
    carry, outputs = _compute_outputs(policy, normalizer, carry, observation)
    return carry, policy.to_distribution(outputs, mask)


def act(
    policy: Policy,
    normalizer: Normalizer,
    carry: Carry,
    observation: Observation,
    mask: Array | None,
    noise: Array | None,
) -> tuple[Carry, Array]:
    """Return the next carry, and an action sampled with `noise`, or the mode if that is None.

    `policy`, `normalizer`, `carry`, `observation` and `mask` are as in `compute_distribution`.
    """
    carry, pi = compute_distribution(policy, normalizer, carry, observation, mask)
    return carry, pi.mode() if noise is None else pi.sample(noise)


def describe_distribution(policy: Policy, *inputs: Any) -> tuple[Carry, Any]:
    """Return the next carry, and (probabilities, mean, std) with None for what the actions lack.

    `policy` and `inputs` are the arguments of `compute_distribution`.
    """
    carry, pi = compute_distribution(policy, *inputs)
    parts = list_parts(pi)
    discrete_parts = parts[: policy.head.n_discrete_parts]
    probabilities = None
    if discrete_parts:
        probabilities = concatenate_features([part.probabilities() for part in discrete_parts])
    if not policy.head.n_continuous:
        return carry, (probabilities, None, None)
    mean, std = parts[-1].compute_moments()
    return carry, (probabilities, mean, 0 * mean + std)  # broadcast in a way that ONNX has too


def compute_value(
    critic: Critic, normalizer: Normalizer, carry: Carry, observation: Observation
) -> tuple[Carry, Array]:
    """Return the carry after `carry`, and the values of `critic` behind `normalizer` for
    `observation`.
    """
    carry, outputs = _compute_outputs(critic, normalizer, carry, observation)
    return carry, outputs[:, -1:].reshape((-1,))


def draw_noise(head: Head, rng: np.random.Generator, batch_shape: tuple[int, ...]) -> np.ndarray:
    """Return the noise from `rng` for `batch_shape` samples of `head`."""
    noise = head.draw_noise(
        lambda size: rng.gumbel(size=(*batch_shape, size)).astype(np.float32),
        lambda size: rng.standard_normal((*batch_shape, size), np.float32),
    )
    return np.asarray(noise)


def _compute_outputs(
    model: Policy | Critic, normalizer: Normalizer, carry: Carry, observation: Observation
) -> tuple[Carry, Array]:
    """Normalise the arrays that the network of `model` reads, and run one step of it."""
    indices = model.network.selection.indices
    selected = tuple([x if index in indices else None for index, x in enumerate(observation)])
    normalized = normalize(normalizer, subtract_origins(normalizer, selected))
    return step_network(model.network, carry, normalized)


class NumpyActor:
    """A policy or critic `model` behind its `normalizer`, run by NumPy."""

    def __init__(self, model: Any, normalizer: Normalizer) -> None:
        self.model = model
        self.normalizer = normalizer
        self.is_recurrent = isinstance(model.network, RecurrentNetwork)

    def run(self, function: Any, carry: Carry, observation: Observation, *inputs: Any) -> Any:
        """Return a `function` of this module for the model, `carry`, `observation` and `inputs`."""
        return function(self.model, self.normalizer, carry, observation, *inputs)

    def act_repeatedly(self, carry: Carry, observation: Observation, mask: Any, noise: Any) -> Any:
        """Return `act` of `carry`, `observation`, `mask` and `noise`, whose shapes will recur."""
        return self.run(act, carry, observation, mask, noise)

    def draw_noise(self, rng: np.random.Generator, batch_shape: tuple[int, ...]) -> np.ndarray:
        """Return the noise from `rng` for `batch_shape` samples of the policy."""
        return draw_noise(self.model.head, rng, batch_shape)
