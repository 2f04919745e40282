"""The episode history that `predict`, `action_probabilities` and `value` share."""

from typing import Any

import numpy as np

from policygrad.errors import InputError
from policygrad.networks.arrays import Observation
from policygrad.networks.recurrent import RecurrentNetwork, create_initial_carry, reset_carry
from policygrad.spaces.frame_stack import push_or_restart, start_stack


class ObservationHistory:
    """The latest `frame_stack` frames and the carries, whichever methods the user calls.

    A call begins a new step, unless another method has just been given the same observation.
    """

    def __init__(self, frame_stack: int) -> None:
        self._frame_stack = frame_stack
        self.consecutive_start_count = 0  # of the latest steps, each of which began an episode
        # Of this step and of the one before: frames by their array's index, and carries by slot.
        self._current: dict[int | str, np.ndarray] = {}
        self._previous = self._current
        self._is_start = np.zeros(0, bool)
        self._is_first = True
        self._callers: list[str] = []  # on this step, in order
        self._regular_callers: set[str] = set()  # that were called on every earlier step
        self._call_order: set[tuple[str, str]] = set()  # which was called before which

    def add_observation(
        self, method: str, arrays: Observation, batch_size: int, episode_start: Any
    ) -> Observation:
        """Record an observation, and return it with its frames stacked.

        Args:
            method: The name of the user's call.
            arrays: The observation, with None for the arrays that the network does not read.
            batch_size: Its number of rows.
            episode_start: The user's flag, or one for each row.

        Raises:
            InputError: If `episode_start` is missing, or an earlier step was not seen.
        """
        if episode_start is None or np.shape(episode_start) not in ((), (batch_size,)):
            raise InputError(
                "This agent uses the earlier observations of an episode. Pass episode_start=True "
                "with an episode's first and False with the others; a batch takes one flag a row."
            )
        is_start = np.full(batch_size, episode_start, bool)
        if self._is_same_step(method, arrays, is_start):
            self._call_order |= {(earlier, method) for earlier in self._callers}
        else:
            self._begin_step(is_start)
        self._callers.append(method)
        return tuple([x if x is None else self._push_frame(i, x) for i, x in enumerate(arrays)])

    def get_carry(self, network: RecurrentNetwork) -> Any:
        """Return the carry of `network` before the current step."""
        if self._is_first:
            return create_initial_carry(network, len(self._is_start))
        return reset_carry(self._get_previous(network.carry_name), self._is_start)

    def store_carry(self, network: RecurrentNetwork, carry: np.ndarray) -> None:
        """Keep `carry` as that of `network` after the current step."""
        self._current[network.carry_name] = carry

    def _begin_step(self, is_start: np.ndarray) -> None:
        """Make the current step the previous one. `is_start` marks the rows with a new episode."""
        is_first = bool(is_start.all())
        if not is_first:
            if self._is_start.size != is_start.size:
                raise InputError(
                    "There are no earlier observations. Begin with episode_start=True."
                )
            callers = set(self._callers)
            self._regular_callers = callers if self._is_first else callers & self._regular_callers
        self._previous = self._current
        self._current = {}
        self._callers = []
        self._is_start = is_start
        self._is_first = is_first
        self.consecutive_start_count = self.consecutive_start_count + 1 if is_first else 0

    def _push_frame(self, index: int, x: Any) -> np.ndarray:
        """Record `x` as the newest frame of array `index`, and return that array's stack."""
        if self._frame_stack == 1:
            self._current[index] = x[:, None].copy()
            return x
        if self._is_first:
            (self._current[index],) = start_stack([x], self._frame_stack)
        else:
            (self._current[index],) = push_or_restart(
                [self._get_previous(index)], [x], self._is_start
            )
        return self._current[index]

    def _get_previous(self, key: int | str) -> np.ndarray:
        """Return the previous step's frames or carry under `key`."""
        if key not in self._previous:
            method = self._callers[-1]
            raise InputError(
                f"{method} was not called on the step before, and its network must see them all. "
                f"Call {method} on every step, from the one with episode_start=True."
            )
        return self._previous[key]

    def _is_same_step(self, method: str, arrays: Observation, is_start: np.ndarray) -> bool:
        """Return whether this call of `method` belongs to the current step."""
        if method in self._callers or not np.array_equal(is_start, self._is_start):
            return False
        pairs = [
            (x, self._current[i])
            for i, x in enumerate(arrays)
            if x is not None and i in self._current
        ]
        if not all(np.array_equal(x, frames[:, -1]) for x, frames in pairs):
            return False
        # An env may repeat an observation. A method that is usually called first then begins a
        # step.
        usually_leads = any((method, other) in self._call_order for other in self._callers)
        return method in self._regular_callers or not usually_leads
