"""Gymnasium envs that are stepped sequentially in this process."""

from collections.abc import Mapping, Sequence
from math import fabs
from typing import Any, override

import gymnasium as gym
import numpy as np

from policygrad.envs.layers import get_layers
from policygrad.envs.vector.batch import EnvBatch, LateMaskError, attribute_errors_to
from policygrad.envs.vector.errors import EnvCopyError
from policygrad.envs.vector.game_monitor import (
    LIVES_KEY,
    GameMonitor,
    create_totals_reader,
    get_game_progress,
)
from policygrad.envs.vector.info import add_info, read_signals
from policygrad.envs.vector.masks import check_for_late_mask, find_mask_method, store_mask
from policygrad.envs.vector.rewards import MAX_REWARD, as_reward
from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.errors import InputError
from policygrad.maths.episode_tracker import CONTINUES, PARTIAL, STATUS
from policygrad.spaces import Spaces


class LocalEnvs(EnvBatch):
    """A batch of Gymnasium envs. An env is reset in the same step in which its episode ends."""

    can_restart = True

    def __init__(
        self,
        name: str,
        spaces: Spaces,
        time_limit: int | None,
        envs: Sequence[gym.Env],
        is_owner: bool,
        buffer: StepBuffer | None = None,
    ) -> None:
        super().__init__(name, spaces, time_limit, envs, is_owner, buffer)
        self._mask_methods = [find_mask_method(env) if spaces.masked else None for env in envs]
        self._monitors = [
            GameMonitor(name, create_totals_reader(get_layers(env)), get_game_progress(env))
            for env in envs
        ]
        self._seed_queues: list[list[int]] | None = None
        self._last_seeds: list[int | None] = [None] * len(envs)

        # An observation of this shape needs no conversion. None if the space is nested or integer.
        first_input = spaces.observations.inputs[0]
        is_plain = spaces.observations.is_plain and first_input.dtype == "float32"
        self._plain_shape = first_input.shape if is_plain else None

    @override
    def _reset_with_queues(self, queues: list[list[int]]) -> None:
        self._seed_queues = [queue[::-1] for queue in queues]
        self._reset(None)

    @override
    def _reset(self, seeds: Sequence[int] | None) -> None:
        for env_index in range(self.size):
            with attribute_errors_to(env_index):
                if seeds is None:
                    self._start_next_episode(env_index)
                else:
                    self._start_episode(env_index, seeds[env_index])

    @override
    def _restart(self, is_selected: np.ndarray) -> None:
        for env_index in np.flatnonzero(is_selected).tolist():
            with attribute_errors_to(env_index):
                self._start_episode(env_index, None)

    @override
    def _step(self, action: np.ndarray, active: np.ndarray | None) -> None:
        # This loop runs for every env step, so it uses local variables and inlined fast paths.
        buffer = self.buffer
        envs = self.envs
        actions = self.spaces.actions.decode_rows(action)
        rewards = buffer.reward
        plain_observations = buffer.observation[0]
        plain_shape = self._plain_shape
        mask_source = self.spaces.mask_source
        signals = self.spaces.signals
        env_indices = range(self.size) if active is None else active.nonzero()[0].tolist()
        env_index = 0
        info: Mapping[str, Any]
        try:
            for env_index in env_indices:
                env = envs[env_index]
                observation, reward, terminated, truncated, info = env.step(actions[env_index])
                is_valid_float = isinstance(reward, float) and fabs(reward) < MAX_REWARD
                rewards[env_index] = reward if is_valid_float else as_reward(reward)
                if signals:
                    buffer.signals[env_index] = read_signals(signals, info)
                if info:
                    add_info(self._info_totals[env_index], info)
                    if LIVES_KEY in info:
                        self._monitors[env_index].observe_lives(info[LIVES_KEY])
                    if not mask_source:
                        check_for_late_mask(self.spaces, info)
                if terminated or truncated:
                    buffer.flags[env_index, :2] = bool(terminated), bool(truncated)
                    buffer.store_observation(env_index, observation, is_final=True)
                    self._end_episode(env_index, info, bool(terminated))
                    continue
                if getattr(observation, "shape", ...) == plain_shape:
                    plain_observations[env_index] = observation
                else:
                    buffer.store_observation(env_index, observation)
                if mask_source:
                    store_mask(self.spaces, buffer, env_index, self._mask_methods[env_index], info)
        except LateMaskError:
            raise
        except Exception as error:
            raise EnvCopyError.from_exception(env_index, error) from error

    @override
    def _store_partial_outcomes(self, is_selected: np.ndarray) -> None:
        for env_index in np.flatnonzero(is_selected).tolist():
            self.buffer.outcome[env_index] = self._monitors[env_index].truncate_episode()

    def _end_episode(self, env_index: int, info: Mapping[str, Any], terminated: bool) -> None:
        """Store a finished episode's outcome, and reset the env to continue or start a game."""
        monitor = self._monitors[env_index]
        outcome = self.buffer.outcome[env_index]
        outcome[:] = monitor.end_episode(info, terminated)
        may_continue = monitor.may_continue
        if may_continue and monitor.is_game_continuing(self._reset_env(env_index, None)):
            outcome[STATUS] = CONTINUES
        elif self._seed_queues and outcome[STATUS] == PARTIAL:
            # That game began before the seeded reset, so the seed's own episode is still to play.
            self._start_episode(env_index, self._last_seeds[env_index])
        elif self._seed_queues or not may_continue:
            self._start_next_episode(env_index)

    def _start_next_episode(self, env_index: int) -> None:
        """Start an episode with the env's next queued seed, or unseeded if there are no queues."""
        if self._seed_queues is None:
            self._start_episode(env_index, None)
        elif self._seed_queues[env_index]:
            self._start_episode(env_index, self._seed_queues[env_index].pop())

    def _start_episode(self, env_index: int, seed: int | None) -> None:
        """Reset one env with `seed`, as the start of a new game."""
        self._last_seeds[env_index] = seed
        self._monitors[env_index].start_game(self._reset_env(env_index, seed))

    def _reset_env(self, env_index: int, seed: int | None) -> Mapping[str, Any]:
        """Reset one env, store its observation and mask, and return its `info`."""
        observation, info = reset_and_validate(self.envs[env_index], seed)
        self.buffer.store_observation(env_index, observation)
        if self.spaces.masked:
            store_mask(self.spaces, self.buffer, env_index, self._mask_methods[env_index], info)
        return info


def reset_and_validate(env: Any, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
    """Reset `env`, with `seed` unless it is None, and return the observation and `info`.

    Raises:
        InputError: If the result has another form.
    """
    result = env.reset() if seed is None else env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError("reset should return two values, (observation, info), with info a dict")
    return result
