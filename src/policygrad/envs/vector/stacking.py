"""Frame stacking for any `EnvBatch`."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np

from policygrad.envs.vector.batch import EnvBatch, InfoTotals
from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.spaces.frame_stack import push_frame, push_or_restart


class StackedEnvs(EnvBatch):
    """Wraps a batch, so that each observation is a stack of the last `frame_count` ones."""

    def __init__(self, envs: EnvBatch, frame_count: int) -> None:
        buffer = StepBuffer.from_spaces(envs.spaces, envs.size, frame_count)
        super().__init__(
            envs.name, envs.spaces, envs.time_limit, envs.envs, is_owner=False, buffer=buffer
        )
        self.can_idle = envs.can_idle
        self.skips_steps = envs.skips_steps
        self._envs = envs
        self.can_restart = envs.can_restart
        self._is_episode_start = np.ones(self.size, bool)

    @property
    @override
    def is_broken(self) -> bool:
        return self._envs.is_broken

    @override
    def take_info_totals(self) -> InfoTotals:
        return self._envs.take_info_totals()

    @override
    def digest_shared_state(self) -> list[dict[str, int]]:
        return self._envs.digest_shared_state()

    @override
    def get_raw_observation(self, env_index: int) -> Any:
        return self._envs.get_raw_observation(env_index)

    @override
    def close(self) -> None:
        self._envs.close()

    @override
    def _reset(self, seeds: Sequence[int] | None) -> None:
        self._envs.reset(seeds)
        self._copy_inner_step(np.ones(self.size, bool))

    @override
    def _restart(self, is_selected: np.ndarray) -> None:
        self._envs.restart(is_selected)
        inner = self._envs.buffer
        outer = self.buffer
        for stack, observation in zip(outer.observation, inner.observation, strict=True):
            stack[is_selected] = observation[is_selected, None]
        if outer.mask is not None:
            outer.mask[:] = inner.mask

    @override
    def _reset_with_queues(self, queues: list[list[int]]) -> None:
        self._envs._run_validated("reset", self._envs._reset_with_queues, queues)
        self._copy_inner_step(np.ones(self.size, bool))

    @override
    def _step(self, action: np.ndarray, active: np.ndarray | None) -> None:
        self._envs.step(action, active)
        inner = self._envs.buffer
        if inner.done.any():
            _copy_arrays(
                push_frame(self.buffer.observation, inner.final_observation),
                self.buffer.final_observation,
            )
        # An idle slot is at an episode's start, or will be reset before it is used.
        idle = False if active is None else ~active
        self._copy_inner_step(inner.done | idle | (inner.skipped & self._is_episode_start))

    @override
    def _call(self, method: str, args: tuple, kwargs: dict) -> list[Any]:
        return self._envs.call(method, *args, **kwargs)

    @override
    def _store_partial_outcomes(self, is_selected: np.ndarray) -> None:
        self._envs.truncate(is_selected)
        self.buffer.outcome[is_selected] = self._envs.buffer.outcome[is_selected]

    @override
    def _run_validated(self, event: str, operation: Any, *arguments: Any) -> None:
        operation(*arguments)  # the inner batch validates the results
        if event == "reset":
            self.buffer.active.fill(True)

    def _copy_inner_step(self, restart: np.ndarray) -> None:
        """Copy the inner step, and push its observations: to new stacks where `restart`."""
        inner = self._envs.buffer
        outer = self.buffer
        stacks = push_or_restart(outer.observation, inner.observation, restart)
        has_new_frame = restart | ~inner.skipped  # false for an agent that waits for its turn
        for stack, target in zip(stacks, outer.observation, strict=True):
            target[has_new_frame] = stack[has_new_frame]
        self._is_episode_start = restart
        for name in "action", "reward", "flags", "game_over", "has_turn", "outcome", "signals":
            getattr(outer, name)[:] = getattr(inner, name)
        if outer.mask is not None:
            outer.mask[:] = inner.mask


def _copy_arrays(sources: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> None:
    """Copy each of `sources` into the corresponding array of `targets`."""
    for source, target in zip(sources, targets, strict=True):
        target[:] = source
