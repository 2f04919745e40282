"""Recurrent networks, which pass a carry from each step of an episode to the next."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, override

import numpy as np

from policygrad.errors import InputError
from policygrad.networks.arrays import (
    Array,
    Observation,
    concatenate_features,
    get_namespace,
    pytree,
    static,
)
from policygrad.networks.models import Network
from policygrad.spaces.inputs import InputSelection


class RecurrentNetwork(ABC):
    """A network in three stages, of which only `step` is sequential in time.

    Its carry is zero at an episode's start, and the state stores it under `carry_name`.
    """

    carry_name: str

    @property
    @abstractmethod
    def carry_size(self) -> int:
        """The number of elements in one env's carry."""

    @abstractmethod
    def encode(self, observation: Observation) -> Any:
        """Return the input of `step` for the batch `observation`."""

    @abstractmethod
    def step(self, carry: Array, encoded: Any) -> tuple[Array, Array]:
        """Return the carry that follows `carry` and `encoded`, and the input of `decode`."""

    def decode(self, features: Array) -> Array:
        """Return the network's outputs for the `features` that `step` gave."""
        return features

    def __call__(self, observation: Any) -> Array:
        """Return the outputs for a `RecurrentObservation` in training."""
        if not hasattr(observation, "replay"):
            raise InputError(
                "A recurrent network got observations without their history. Pass "
                "steps.observation unchanged, or steps.observation.with_arrays(your_arrays)."
            )
        return observation.replay(self)


def step_network(
    network: Any, carry: Array | None, observation: Observation
) -> tuple[Array | None, Array]:
    """Return the next carry and the outputs of `network` on `observation`.

    `carry` is None for a feedforward network.
    """
    if carry is None:
        return None, network(observation)
    carry, features = network.step(carry, network.encode(observation))
    return carry, network.decode(features)


def reset_carry(carry: Array, is_start: Array) -> Array:
    """Return `carry` with zeros in the rows where `is_start` is true."""
    return get_namespace(carry).where(is_start[..., None], 0.0, carry)


def create_initial_carry(network: Any, batch_size: int) -> np.ndarray | None:
    """Return zero carries for `batch_size` envs, or None if `network` is not recurrent."""
    if not isinstance(network, RecurrentNetwork):
        return None
    return np.zeros((batch_size, network.carry_size), np.float32)


@pytree
class GRU:
    """The gated recurrent unit (Cho et al., 2014), with the reset gate after the product."""

    N_GATES: ClassVar[int] = 3
    N_STATES: ClassVar[int] = 1
    weight: Array

    def __call__(self, carry: Array, from_input: Array, from_state: Array) -> Array:
        """Return the next carry, given the input's and the state's terms of each gate."""
        size = self.weight.shape[0]
        gates = _sigmoid(from_input[:, : 2 * size] + from_state[:, : 2 * size])
        reset_gate = gates[:, :size]
        update_gate = gates[:, size:]
        candidate = _tanh(from_input[:, 2 * size :] + reset_gate * from_state[:, 2 * size :])
        return candidate + update_gate * (carry - candidate)


@pytree
class LSTM:
    """Long short-term memory (Gers et al., 2000). The carry is its output, and then its cells."""

    N_GATES: ClassVar[int] = 4
    N_STATES: ClassVar[int] = 2
    weight: Array

    def __call__(self, carry: Array, from_input: Array, from_state: Array) -> Array:
        """Return the next carry, given the input's and the state's terms of each gate."""
        size = self.weight.shape[0]
        x = from_input + from_state
        gates = _sigmoid(x[:, : 3 * size])
        input_gate = gates[:, :size]
        forget_gate = gates[:, size : 2 * size]
        output_gate = gates[:, 2 * size :]
        cells = forget_gate * carry[:, size:] + input_gate * _tanh(x[:, 3 * size :])
        return concatenate_features([output_gate * _tanh(cells), cells])


CELLS: dict[str, type[GRU | LSTM]] = {"gru": GRU, "lstm": LSTM}


@pytree
class GatedNetwork(RecurrentNetwork):
    """The built-in recurrent network: any convolutions, a GRU or LSTM, then the hidden layers."""

    encoder: Network
    cell: GRU | LSTM
    decoder: Network
    carry_name: str = static()

    @property
    def selection(self) -> InputSelection:
        """The arrays of an observation that the network reads."""
        return self.encoder.selection

    @property
    @override
    def carry_size(self) -> int:
        return self.cell.N_STATES * self.cell.weight.shape[0]

    @override
    def encode(self, observation: Observation) -> Array:
        return self.encoder(observation)

    @override
    def step(self, carry: Array, encoded: Array) -> tuple[Array, Array]:
        size = self.cell.weight.shape[0]
        carry = self.cell(carry, encoded, carry[:, :size].dot(self.cell.weight))
        return carry, carry[:, :size]

    @override
    def decode(self, features: Array) -> Array:
        return self.decoder((features,))


def _tanh(x: Array) -> Array:
    """Return tanh(x) in the namespace of `x`."""
    return get_namespace(x).tanh(x)


def _sigmoid(x: Array) -> Array:
    """Return the logistic function of `x`, in a form that cannot overflow."""
    return 0.5 + 0.5 * _tanh(0.5 * x)
