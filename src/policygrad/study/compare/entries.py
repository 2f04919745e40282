"""The runs of one label on one env, and their statistics over seeds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from policygrad.study.compare import statistics
from policygrad.study.compare.records import EVALUATION_METRIC, Run
from policygrad.study.compare.statistics import Estimate

# A run's score along its curve is the first of these metrics that it has.
SCORE_METRICS = (EVALUATION_METRIC, "current_reward", "mean_reward")
# A mean training return over fewer episodes is too noisy to count as reaching a target.
MIN_EPISODES_FOR_TARGET = 8


@dataclass(frozen=True)
class Entry:
    """The runs of one label on one env.

    Attributes:
        env: The env's label.
        label: The label of the algorithm with its varied settings, or of the baseline.
        runs: One run for each seed, including those that failed.
        is_rule: Whether this is a baseline, whose runs have scores but no curves.
        settings: The resolved settings, as the report shows them.
        agents: The paths of the saved checkpoints, by seed.
    """

    env: str
    label: str
    runs: list[Run]
    is_rule: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    agents: Mapping[int, Path] = field(default_factory=dict)

    @cached_property
    def finished_runs(self) -> list[Run]:
        """The runs that did not fail."""
        return [run for run in self.runs if run.error is None]

    @cached_property
    def scores(self) -> np.ndarray:
        """The final score of each run that has one."""
        return np.array([run.score for run in self.finished_runs if run.score is not None])

    @cached_property
    def score(self) -> Estimate:
        """The interquartile mean of `scores`, with its confidence interval."""
        return statistics.estimate(self.scores)

    def get_values_at(self, metric: str | None, steps: np.ndarray) -> np.ndarray:
        """Sample a metric of each finished run.

        Args:
            metric: The metric's name, or None for the score.
            steps: The timesteps at which to sample it.

        Returns:
            The values as [step, run]; NaN before a run's first value.
        """
        table = np.full((len(steps), len(self.finished_runs)), np.nan)
        for run_index, run in enumerate(self.finished_runs):
            timesteps, values = _get_curve_points(run, metric)
            is_known = ~np.isnan(values)
            if is_known.any():
                values = np.interp(timesteps, timesteps[is_known], values[is_known], left=np.nan)
            # Take the latest value at or before each step, so that large batches get no head start.
            point_counts = np.searchsorted(timesteps, steps, side="right")
            table[:, run_index] = np.r_[np.nan, values][point_counts]
        return table

    def estimate_curve(self, metric: str | None, steps: np.ndarray) -> tuple[np.ndarray, Estimate]:
        """Estimate the interquartile mean of a metric over the finished runs.

        Args:
            metric: The metric's name, or None for the score.
            steps: The timesteps at which to sample it.

        Returns:
            Those of `steps` at which every run has a value, and the estimate at each.
        """
        cache_key = (metric, steps.tobytes())
        if cache_key not in self._curve_cache:
            table = self.get_values_at(metric, steps)
            is_complete = ~np.isnan(table).any(1) & bool(self.finished_runs)
            estimate = statistics.estimate(table[is_complete])
            self._curve_cache[cache_key] = (steps[is_complete], estimate)
        return self._curve_cache[cache_key]

    def get_scores_at(self, steps: np.ndarray) -> np.ndarray:
        """Return the scores at `steps` as [step, run], for the runs that have any.

        A run's first score also fills the steps before it. A baseline's score is constant.
        """
        if self.is_rule:
            return np.tile(self.scores, (len(steps), 1))
        table = self.get_values_at(None, steps)
        table = table[:, ~np.isnan(table).all(0)]
        first_scores = table[np.isnan(table).argmin(0), np.arange(table.shape[1])]
        return np.where(np.isnan(table), first_scores, table)

    def get_costs_to_target(self, target: float) -> np.ndarray:
        """Return [run, (steps, seconds)] until the score first reached `target`; else infinity."""
        costs = np.full((len(self.finished_runs), 2), np.inf)
        for run_index, run in enumerate(self.finished_runs):
            timesteps, scores = _get_curve_points(run, None)
            has_reached = scores >= target
            if EVALUATION_METRIC not in run.curve:
                _, episode_counts = _get_curve_points(run, "episodes")
                has_reached &= episode_counts >= MIN_EPISODES_FOR_TARGET
            if has_reached.any():
                _, seconds = _get_curve_points(run, "seconds")
                first_index = has_reached.argmax()
                costs[run_index] = (timesteps[first_index], seconds[first_index])
        return costs

    @cached_property
    def _curve_cache(self) -> dict[tuple[str | None, bytes], tuple[np.ndarray, Estimate]]:
        """The curves estimated so far. Not a field, so `dataclasses.replace` does not copy it."""
        return {}


def _get_curve_points(run: Run, metric: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the timesteps of `run`, and `metric` or with None the score; NaN where missing."""
    metric = metric or next((name for name in SCORE_METRICS if name in run.curve), "")
    timesteps = np.array(run.curve["timesteps"], float)
    return timesteps, np.array(run.curve.get(metric, np.nan * timesteps), float)
