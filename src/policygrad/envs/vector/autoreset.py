"""Reading a vector env's autoreset mode, and guarding against the pitfalls of each mode."""

import copy
from collections.abc import Sequence
from typing import Any, override

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from policygrad.envs.layers import get_layers
from policygrad.envs.vector.game_monitor import MonitorTotals, create_totals_reader
from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.errors import InputError

# This many distinct final observations, each equal to the next episode's first, prove an overwrite.
OVERWRITE_EVIDENCE_COUNT = 3


def get_autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """Return the autoreset mode of `env`, or raise `InputError` if it declares none."""
    # The attribute takes precedence: Gymnasium 1.3 shares `metadata` between instances.
    mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
    if mode is None:
        raise InputError(
            f"{type(env.unwrapped).__name__} does not declare its autoreset mode, and a wrong "
            "assumption would misalign its steps. Set its metadata = "
            '{"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP} if it resets on the '
            'next step. If at once, use SAME_STEP, with the last observation in info["final_obs"].'
        )
    return AutoresetMode(mode)


def clear_pending_autoresets(env: AsyncVectorEnv, actions: Sequence[Any]) -> None:
    """Step each worker of `env` with its entry of `actions` until no autoreset is pending.

    With next-step autoreset and without shared memory, a worker remembers the end of an episode
    even across a reset. Only its pipe can step one env alone.

    Raises:
        InputError: If a worker fails.
    """
    for pipe, action in zip(env.parent_pipes, actions, strict=True):
        has_ended = True
        while has_ended:
            pipe.send(("step", action))
            result, succeeded = pipe.recv()
            if not succeeded:
                raise InputError("one of its workers failed in step()")
            _, _, terminated, truncated, _ = result
            has_ended = terminated or truncated


class FinalStepRecorder(gym.Wrapper):
    """Preserves what same-step autoreset would overwrite: the observation and monitor totals."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.final_totals: MonitorTotals | None = None
        self._read_totals = create_totals_reader(get_layers(env))

    @override
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
            self.final_totals = self._read_totals()
        return observation, reward, terminated, truncated, info


class OverwriteDetector:
    """Detects that same-step autoreset overwrites final observations in a reused array.

    An episode may end where the next one starts, but not at several different starts.
    """

    def __init__(self) -> None:
        self._is_ruled_out = False
        self._repeated_observations: set[bytes] = set()

    def check_final_observation(self, buffer: StepBuffer, env_index: int) -> None:
        """Raise `InputError` if `buffer` shows that autoreset overwrote the end of `env_index`."""
        final = _get_float_bytes(buffer.final_observation, env_index)
        self._is_ruled_out |= final != _get_float_bytes(buffer.observation, env_index)
        if self._is_ruled_out:
            return
        if len(self._repeated_observations | {final}) >= OVERWRITE_EVIDENCE_COUNT:
            raise InputError(
                "each final observation equals the next episode's first, so the env reuses one "
                "array and same-step autoreset has overwritten it. Return a copy from the env, or "
                "use another autoreset mode"
            )
        self._repeated_observations.add(final)


def _get_float_bytes(arrays: Sequence[np.ndarray], env_index: int) -> bytes:
    """Return the bytes of the floating-point arrays of one slot's observation."""
    return b"".join(array[env_index].tobytes() for array in arrays if array.dtype.kind == "f")
