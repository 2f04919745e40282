"""Playing whole episodes on envs that the host steps, for training and for evaluation."""

import warnings
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from policygrad.envs.vector.batch import EnvBatch
from policygrad.errors import PolicygradWarning
from policygrad.maths.episode_tracker import CAPPED, STATUS


class EpisodePlayer:
    """Plays a quota of episodes back to back on each env.

    Args:
        envs: The envs.
        cap: The length at which an episode is truncated, if the env has no time limit.
        whole_games: If true, a lost life does not count as an episode.
    """

    def __init__(self, envs: EnvBatch, cap: int, whole_games: bool = False) -> None:
        self.envs = envs
        self._whole_games = whole_games
        self._episode_cap = cap
        self._has_warned = False
        self._cap = cap if envs.time_limit is None else np.inf
        self._needs_reset = False

    def reset(self, seeds: list[int] | None) -> None:
        """Start a new episode in every env, with one of `seeds` each, or unseeded with None."""
        self.envs.reset(seeds)
        self._needs_reset = False

    def queue_seeds(self, seeds: list[int]) -> None:
        """Start the episodes of `seeds`; those beyond the number of envs follow as envs finish."""
        self.envs.queue_episodes(seeds)
        self._needs_reset = False

    def play(self, quotas: np.ndarray, act: Callable[[], np.ndarray]) -> Iterator[np.ndarray]:
        """Play each env's number in `quotas` with the policy `act`.

        After each step, yield the active envs.
        """
        envs = self.envs
        step_buffer = envs.buffer
        remaining = quotas.copy()
        while remaining.any():
            if self._needs_reset:
                self.reset(None)
            self._needs_reset = not envs.can_idle
            step_buffer.active[:] = active = remaining > 0
            active_count = np.count_nonzero(active)
            step_count = 0
            deadlines = np.full(envs.size, self._cap, float)
            first_deadline = self._cap
            while active_count:
                envs.step(act(), None if active_count == envs.size else active)
                step_count += 1
                if step_count < first_deadline and not step_buffer.has_flags:
                    yield active
                    continue
                is_capped = (
                    active & ~step_buffer.skipped & ~step_buffer.done & (step_count >= deadlines)
                )
                if is_capped.any():
                    envs.truncate(is_capped)
                    self._needs_reset = True
                if not self._has_warned and CAPPED in step_buffer.outcome[:, STATUS]:
                    self._has_warned = True
                    warn_of_cap(envs.name, self._episode_cap)
                yield active
                is_finished = active & step_buffer.get_finished_envs(self._whole_games)
                remaining -= is_finished
                deadlines += step_buffer.skipped
                deadlines[is_finished] = step_count + self._cap
                # An env that was truncated waits, in mid-episode, for the next reset of all.
                step_buffer.active[:] = active = active & (remaining > 0) & ~is_capped
                first_deadline = deadlines.min(where=active, initial=np.inf)
                active_count = np.count_nonzero(active)


def warn_of_unseen_keys(env_name: str, missing: Iterable[str], present: Iterable[str]) -> None:
    """Warn that the `info` of `env_name` had the `present` keys but not the `missing` ones."""
    warnings.warn(
        f"{env_name} gave no number under info[{min(missing)!r}] in a whole episode, so it counts "
        f"as 0. Its numbers were {list(present)!s:.200}; if one of those is meant, correct "
        "info_sums or "
        "info_finals.",
        PolicygradWarning,
        stacklevel=1,
    )


def warn_of_cap(env_name: str, cap: int) -> None:
    """Warn that an episode of `env_name` was truncated after `cap` steps."""
    warnings.warn(
        f"{env_name} has no time limit, and an episode was truncated at episode_cap={cap:,} steps. "
        "Give the env a time limit, or change episode_cap.",
        PolicygradWarning,
        stacklevel=1,
    )
