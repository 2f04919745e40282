"""Statistics of a study across its envs, on min-max normalised scores."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from policygrad.study.compare import statistics
from policygrad.study.compare.entries import Entry
from policygrad.study.compare.statistics import Estimate

# The normalised scores at which a performance profile is computed.
PROFILE_THRESHOLDS = np.linspace(0, 1, 51)
# The curve across envs uses every n-th point of the per-env curves.
CURVE_STRIDE = 4


def _compute_pooled_iqm(scores_by_env: Sequence[np.ndarray]) -> np.ndarray:
    """Return the interquartile mean of all runs on all envs."""
    return statistics.compute_interquartile_mean(np.concat(scores_by_env, axis=-1))


def _compute_mean(scores_by_env: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mean of the envs' mean scores."""
    return np.mean([scores.mean(-1) for scores in scores_by_env], axis=0)


def _compute_median(scores_by_env: Sequence[np.ndarray]) -> np.ndarray:
    """Return the median of the envs' mean scores."""
    return np.median([scores.mean(-1) for scores in scores_by_env], axis=0)


def _compute_optimality_gap(scores_by_env: Sequence[np.ndarray]) -> np.ndarray:
    """Return how far the mean score is below 1, with every score capped at 1."""
    return 1 - _compute_mean([np.minimum(scores, 1) for scores in scores_by_env])


STATISTICS = {
    "iqm": _compute_pooled_iqm,
    "mean": _compute_mean,
    "median": _compute_median,
    "optimality_gap": _compute_optimality_gap,
}


class Aggregates:
    """Statistics across envs, for the labels that have scores on every env.

    Args:
        entries: All entries of the study.
        steps: The timesteps at which curves are sampled.
        score_ranges: By env, the scores that are normalised to 0 and 1. The range of any other env
            is derived from its scores.

    Attributes:
        labels: The labels that have scores on every env.
        ranges: By env, the scores that are normalised to 0 and 1. Empty if `labels` is.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        steps: np.ndarray,
        score_ranges: Mapping[str, tuple[float, float]],
    ) -> None:
        self._steps = steps
        envs = dict.fromkeys(entry.env for entry in entries)
        scored = [
            entry for entry in entries if len(entry.scores) and entry.get_scores_at(steps).size
        ]
        self._entries_by_label: dict[str, list[Entry]] = {}
        for label in dict.fromkeys(entry.label for entry in scored):
            label_entries = [entry for entry in scored if entry.label == label]
            if len(label_entries) == len(envs):
                self._entries_by_label[label] = label_entries
        self.labels = list(self._entries_by_label)
        self.ranges: dict[str, tuple[float, float]] = {}
        if self.labels:
            for env in envs:
                env_entries = [entry for entry in scored if entry.env == env]
                self.ranges[env] = score_ranges.get(env) or self._compute_score_range(env_entries)

    @cached_property
    def estimates(self) -> dict[str, dict[str, Estimate]]:
        """By label: each of `STATISTICS` of the final scores, and `training_average`."""
        estimates = {}
        for label in self.labels:
            final_scores = self._get_final_scores(label)
            by_statistic = {
                name: statistics.estimate_stratified(final_scores, statistic)
                for name, statistic in STATISTICS.items()
            }
            averages = [curve.mean(0) for curve in self._get_score_curves(label)]
            by_statistic["training_average"] = statistics.estimate_stratified(
                averages, _compute_pooled_iqm
            )
            estimates[label] = by_statistic
        return estimates

    @cached_property
    def profiles(self) -> dict[str, Estimate]:
        """By label: the fraction of runs that end at or above each of `PROFILE_THRESHOLDS`.

        All envs have equal weight.
        """
        profiles = {}
        thresholds = PROFILE_THRESHOLDS[:, None]
        for label in self.labels:
            has_reached = [scores >= thresholds for scores in self._get_final_scores(label)]
            profiles[label] = statistics.estimate_stratified(has_reached, _compute_mean)
        return profiles

    def estimate_curve(self, label: str) -> tuple[np.ndarray, Estimate]:
        """Return timesteps, and at each the interquartile mean of `label`'s normalised scores."""
        # The stride counts back from the end, so that the last point is included.
        indices = np.arange(len(self._steps))[::-CURVE_STRIDE][::-1]
        curves = [curve[indices] for curve in self._get_score_curves(label)]
        return self._steps[indices], statistics.estimate_stratified(curves, _compute_pooled_iqm)

    def _get_final_scores(self, label: str) -> list[np.ndarray]:
        """Return the normalised final scores of `label` on each env."""
        entries = self._entries_by_label[label]
        return [self._normalize_scores(entry.env, entry.scores) for entry in entries]

    def _get_score_curves(self, label: str) -> list[np.ndarray]:
        """Return the normalised scores of `label` on each env, as [step, run]."""
        return [
            self._normalize_scores(entry.env, entry.get_scores_at(self._steps))
            for entry in self._entries_by_label[label]
        ]

    def _normalize_scores(self, env: str, scores: np.ndarray) -> np.ndarray:
        """Map the score range of `env` to [0, 1]."""
        low, high = self.ranges[env]
        return (scores - low) / (high - low or 1)

    def _compute_score_range(self, entries: Sequence[Entry]) -> tuple[float, float]:
        """Return the mean untrained score, or the worst final score if lower; and the best one."""
        final_scores = np.concat([entry.scores for entry in entries])
        steps = np.r_[0, self._steps]
        initial_scores = [entry.get_scores_at(steps)[0] for entry in entries if not entry.is_rule]
        initial_mean = np.concat(initial_scores).mean() if initial_scores else np.inf
        return float(min(initial_mean, final_scores.min())), float(final_scores.max())
