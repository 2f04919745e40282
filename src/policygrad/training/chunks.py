"""A chunk: the consecutive updates that an executor returns from one call."""

import functools
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate
from operator import itemgetter
from typing import Any

import jax

from policygrad.networks.arrays import Array
from policygrad.training.state import State
from policygrad.training.status import UpdateReport
from policygrad.training.update_validation import COUNTERS

# These metrics come first, in this order.
LEADING_METRICS = (
    "current_reward",
    "mean_reward",
    "std_reward",
    "mean_length",
    "success_rate",
    "policy_loss",
    "value_loss",
    "entropy",
    "approx_kl",
)
# By default, a row is logged about every 1% of the steps so far, within these limits.
MIN_LOG_PERIOD = 1024
MAX_LOG_PERIOD = 16_384


class Chunk:
    """The accepted updates between two states.

    Keeping each state in between would slow every run. Updates repeat exactly on a CPU, so the few
    that a caller asks for are recomputed.

    Args:
        before: The state before the first update.
        after: The arrays after the last.
        reports: With one entry for each update.
        recompute: Returns the arrays of the state a number of steps after another.

    Attributes:
        state: The state after the last update, with its counters.
        status: The status of each update.
        timesteps: The step count after each update.
        evaluation: Further metrics of the last update.
        error: Why the update after the last was rejected, or None.
    """

    def __init__(
        self,
        before: State,
        after: State,
        reports: UpdateReport,
        recompute: Callable[[State, int], State],
    ) -> None:
        self.before = before
        self.status = reports.status
        self.timesteps = _accumulate_counts(before.timesteps, self.status.step_count)
        self.evaluation: dict[str, float] = {}
        self.error: Exception | None = None
        self._reports = reports
        self._recompute = recompute
        self._episodes = _accumulate_counts(before.episodes, self.status.episode_count)
        has_success = bool(self) and not math.isnan(reports.metrics["success_rate"][-1])
        names = _sort_metric_names(tuple(reports.metrics), has_success)
        self._columns: dict[str, list[float]] = {x: reports.metrics[x].tolist() for x in names}
        self._cached_state = before
        self.state = self._attach_counters(after, len(self) - 1) if self else before

    def __len__(self) -> int:
        return len(self.timesteps)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield each update's metrics, without `evaluation`."""
        updates = range(self.before.updates + 1, self.before.updates + len(self) + 1)
        columns = self.timesteps, self._episodes, updates, *self._columns.values()
        names = *COUNTERS, *self._columns
        return (dict(zip(names, row, strict=False)) for row in zip(*columns, strict=False))

    def get_metrics(self, index: int) -> dict[str, Any]:
        """Return the counters and metrics of the update at `index`."""
        metrics: dict[str, Any] = {
            "timesteps": self.timesteps[index],
            "episodes": self._episodes[index],
            "updates": self.before.updates + index + 1,
        }
        metrics |= {name: column[index] for name, column in self._columns.items()}
        return metrics | self.evaluation if index == len(self) - 1 else metrics

    def get_column(self, name: str) -> list[float]:
        """Return the metric `name` of each update, or an empty list if there is no such metric."""
        return self._columns.get(name, [])

    def get_state_after(self, index: int) -> State:
        """Return the state after the update at `index`; for -1, the state before the first."""
        if index == -1:
            return self.before
        if index == len(self) - 1:
            return self.state
        timesteps = self.timesteps[index]
        if self._cached_state.timesteps != timesteps:
            start = self._cached_state if self._cached_state.timesteps < timesteps else self.before
            arrays = self._recompute(start, timesteps - start.timesteps)
            self._cached_state = self._attach_counters(arrays, index)
        return self._cached_state

    def truncate_after(self, index: int) -> Chunk:
        """Return this chunk without the updates after the one at `index`."""
        if index == len(self) - 1:
            return self
        reports = jax.tree.map(itemgetter(slice(index + 1)), self._reports)
        return Chunk(self.before, self.get_state_after(index), reports, self._recompute)

    def add_evaluation(self, metrics: dict[str, float]) -> None:
        """Add the `metrics` of an evaluation to those of the last update."""
        self.evaluation = metrics
        self.state = replace(self.state, metrics={**self.state.metrics, **metrics})

    def select_logged_indices(self, period: int | None = None) -> list[int]:
        """Return the updates that pass a multiple of `period` steps, which by default grows."""
        indices: list[int] = []
        timesteps = self.before.timesteps
        while True:
            default = min(max(1 << (timesteps >> 7).bit_length(), MIN_LOG_PERIOD), MAX_LOG_PERIOD)
            spacing = period or default
            index = bisect_left(self.timesteps, timesteps - timesteps % spacing + spacing)
            if index == len(self):
                return indices
            indices.append(index)
            timesteps = self.timesteps[index]

    def _attach_counters(self, state: State, index: int) -> State:
        """Return the arrays of `state` with the counters and metrics of the update at `index`."""
        metrics = self.get_metrics(index)
        return State(
            parts=state.parts,
            envs=state.envs,
            timesteps=metrics["timesteps"],
            episodes=metrics["episodes"],
            updates=metrics["updates"],
            metrics=metrics,
        )


@functools.lru_cache(maxsize=64)
def _sort_metric_names(names: tuple[str, ...], has_success: bool) -> list[str]:
    """Return `names` in the order of a log's columns, with `success_rate` only if it is known."""
    shown = {name for name in names if has_success or name != "success_rate"}
    others = sorted(shown - set(LEADING_METRICS), key=lambda name: ("/" in name, name))
    return [name for name in LEADING_METRICS if name in shown] + others


def _accumulate_counts(start: int, counts: Array) -> list[int]:
    """Return the running totals of `counts`, from `start` on."""
    return list(accumulate(counts.tolist(), initial=start))[1:]
