"""Reading the outcome of an episode from `info` and from the env's monitor wrapper.

A wrapper may terminate an episode at each lost life and let the game continue. The score is still
that of the whole game, so `GameMonitor` distinguishes such an end from the end of a game. An
outcome is a row of `episode_tracker`'s columns: return, length, success code and status.
"""

import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from policygrad.envs.layers import get_layers
from policygrad.errors import PolicygradWarning
from policygrad.maths.episode_tracker import CAPPED, FAILED, PARTIAL, SUCCEEDED, UNKNOWN_LENGTH

SUCCESS_KEYS = ("is_success", "success")
LIVES_KEY = "lives"
OUTCOME_KEYS = ("episode", LIVES_KEY, *SUCCESS_KEYS)
# The attributes with the current episode's return and length, by the class name of a monitor.
MONITOR_ATTRIBUTES = {
    "RecordEpisodeStatistics": ("episode_returns", "episode_lengths"),
    "VecMonitor": ("episode_returns", "episode_lengths"),
    "Monitor": ("rewards",),
}
NO_OUTCOME = (0.0, 0.0, 0, 0)


class MonitorTotals(NamedTuple):
    """The return and length that a monitor has counted. Zeros mean that there is no monitor."""

    episode_return: float = 0.0
    length: float = 0.0

    @classmethod
    def from_attributes(cls, *values: Any) -> MonitorTotals:
        """Return the totals from the `values` of a monitor's `MONITOR_ATTRIBUTES`."""
        if len(values) == 1:
            return cls(float(sum(values[0])), len(values[0]))
        return cls(*map(_to_float, values))

    @classmethod
    def from_info(cls, info: Mapping[str, Any]) -> MonitorTotals:
        """Return the totals that a monitor reported under "episode" in `info`, or zeros."""
        report = info.get("episode")
        if isinstance(report, Mapping) and "r" in report:
            return cls(_to_float(report["r"]), _to_float(report.get("l", UNKNOWN_LENGTH)))
        return cls()


def get_monitor_attributes(layer: Any) -> tuple[str, ...]:
    """Return the `MONITOR_ATTRIBUTES` of `layer`, which are empty unless it is a monitor."""
    for base in type(layer).__mro__:
        is_library_class = base.__module__.startswith(("gymnasium.", "stable_baselines3."))
        if is_library_class and base.__name__ in MONITOR_ATTRIBUTES:
            return MONITOR_ATTRIBUTES[base.__name__]
    return ()


def create_totals_reader(layers: list[Any], index: Any = ()) -> Callable[[], MonitorTotals]:
    """Return a function that reads the innermost monitor of `layers`, at `index` in a vector env.

    Without a monitor the result is the class `MonitorTotals` itself, which returns zeros.
    """
    for layer in reversed(layers):
        names = get_monitor_attributes(layer)
        if names:
            return lambda: MonitorTotals.from_attributes(
                *(np.asarray(getattr(layer, name))[index] for name in names)
            )
    return MonitorTotals


def read_success_code(info: Mapping[str, Any]) -> int:
    """Return SUCCEEDED or FAILED, or 0 if `info` has no success key."""
    flags = [bool(np.all(info[key])) for key in SUCCESS_KEYS if info.get(key) is not None]
    if not flags:
        return 0
    return SUCCEEDED if any(flags) else FAILED


@dataclass
class GameProgress:
    """The state of an env's game. It outlives a batch, since a user's env does.

    Attributes:
        is_in_progress: Whether a game has started and not ended.
        survives_reset: Whether a game has been observed to continue through a reset.
        is_monitored: Whether a monitor kept counting through that reset.
    """

    is_in_progress: bool = False
    survives_reset: bool = False
    is_monitored: bool = False


# By the id of an innermost env, for as long as that env lives, and then by the index of a copy.
_PROGRESS: dict[int, dict[int, GameProgress]] = {}


def get_game_progress(env: Any, index: int = 0) -> GameProgress:
    """Return the progress of `env`, or of the copy at `index` of a vector env."""
    base_env = get_layers(env)[-1]
    if id(base_env) not in _PROGRESS:
        _PROGRESS[id(base_env)] = defaultdict(GameProgress)
        weakref.finalize(base_env, _PROGRESS.pop, id(base_env))
    return _PROGRESS[id(base_env)][index]


class GameMonitor:
    """Tracks the games of one env copy, across episodes that end at a lost life.

    Attributes:
        may_continue: After `end_episode`, whether the game may go on, in which case the caller must
            pass the next reset to `is_game_continuing`.
    """

    def __init__(
        self, env_name: str, read_totals: Callable[[], MonitorTotals], progress: GameProgress
    ) -> None:
        self.may_continue = False
        self._env_name = env_name
        self._read_totals = read_totals
        self._progress = progress
        self._was_interrupted = False
        self._lives = 0.0
        self._has_lost_life = False
        self._is_unconfirmed = False
        self._restarts_at_lost_life = False
        self._earlier_lives = MonitorTotals()
        self._episode_totals = MonitorTotals()
        self._monitor_totals = MonitorTotals()

    def start_game(self, reset_info: Mapping[str, Any]) -> None:
        """Record a reset, with `reset_info`, that should have started a new game."""
        self.may_continue = False
        self._was_interrupted = self._progress.is_in_progress
        self._progress.is_in_progress = True
        self._earlier_lives = MonitorTotals()
        self._is_unconfirmed = False
        self._lives = 0.0
        if LIVES_KEY in reset_info:
            self.observe_lives(reset_info[LIVES_KEY])

    def observe_lives(self, value: Any) -> None:
        """Record `value`, the `info["lives"]` of a step or a reset. A non-scalar is ignored."""
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "iuf":
            return
        lives = _to_float(value)
        if self._is_unconfirmed and lives > self._lives:
            self._warn_of_restart()
        self._is_unconfirmed = False
        self._has_lost_life = 0 < lives < self._lives
        self._lives = lives

    def end_episode(
        self, info: Mapping[str, Any], terminated: bool, final_totals: MonitorTotals | None = None
    ) -> tuple[float, float, int, int]:
        """Return the outcome of the game so far, as if it had ended.

        Args:
            info: The `info` of the episode's last step.
            terminated: Whether that step terminated the episode.
            final_totals: The monitor's totals at that step, if a reset has cleared them since.
        """
        if not info and self._read_totals is MonitorTotals:  # most envs report nothing
            self._progress.is_in_progress = False
            return NO_OUTCOME
        report = MonitorTotals.from_info(info)
        self._monitor_totals = self._read_totals() if final_totals is None else final_totals
        is_monitor_complete = self._monitor_totals.length >= report.length
        self._episode_totals = self._monitor_totals if is_monitor_complete else report
        self._has_lost_life &= LIVES_KEY in info and not self._restarts_at_lost_life
        is_ended_by_wrapper = bool(self._monitor_totals.length) and not report.length
        self.may_continue = terminated and (self._has_lost_life or is_ended_by_wrapper)
        self._progress.is_in_progress = self.may_continue
        is_partial = self._was_interrupted and self._progress.survives_reset
        is_unknown = is_partial and not self._progress.is_monitored
        totals = MonitorTotals() if is_unknown else self._add_earlier_lives()
        return *totals, read_success_code(info), PARTIAL if is_partial else 0

    def truncate_episode(self) -> tuple[float, float, int, int]:
        """Return the outcome of a game that is truncated at `episode_cap`."""
        self._episode_totals = self._read_totals()
        return *self._add_earlier_lives(), 0, CAPPED

    def is_game_continuing(self, reset_info: Mapping[str, Any]) -> bool:
        """Return whether the game continued through the reset that gave `reset_info`."""
        self.may_continue = False
        is_still_counting = 0 < self._monitor_totals.length <= self._read_totals().length
        continues = is_still_counting
        if self._has_lost_life:
            # A reset without `lives` in its info leaves this to the next step.
            self._is_unconfirmed = True
            if LIVES_KEY in reset_info:
                self.observe_lives(reset_info[LIVES_KEY])
            continues = not self._restarts_at_lost_life
        self._progress.is_in_progress = continues
        self._progress.survives_reset |= continues
        self._progress.is_monitored |= is_still_counting
        if not continues:
            self.start_game(reset_info)
        elif not is_still_counting:
            self._earlier_lives = self._add_earlier_lives()
        return continues

    def _add_earlier_lives(self) -> MonitorTotals:
        """Return the totals of the last episode plus those of the game's earlier lives."""
        earlier = self._earlier_lives
        episode_return = earlier.episode_return + self._episode_totals.episode_return
        return MonitorTotals(episode_return, earlier.length + self._episode_totals.length)

    def _warn_of_restart(self) -> None:
        """Record, and warn, that this env starts a new game whenever a life is lost."""
        self._restarts_at_lost_life = True
        warnings.warn(
            f"{self._env_name} terminated at a lost life and then started a new game, so its "
            "scores are of one life. To score whole games, let its reset continue the game.",
            PolicygradWarning,
            stacklevel=1,
        )


def _to_float(value: Any) -> float:
    """Return a number, or an array of one element, as a float."""
    return float(np.asarray(value).item())
