"""Robust statistics over seeds, with bootstrap confidence intervals (Agarwal et al., 2021)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

# With fewer seeds, a bootstrap interval is far too narrow.
MIN_SEEDS = 5
N_RESAMPLES = 2000
CONFIDENCE_PERCENT = 95


class Estimate(NamedTuple):
    """A statistic and its 95% confidence interval, as scalars or as arrays of one shape.

    `low` and `high` are NaN if there are fewer than `MIN_SEEDS` seeds.
    """

    value: Any
    low: Any
    high: Any


def compute_interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Return the mean of `scores` along the last axis, without the lowest and highest quarter."""
    count = scores.shape[-1]
    return np.sort(scores, -1)[..., count // 4 : count - count // 4].mean(-1)


def estimate(
    scores: np.ndarray,
    statistic: Callable[[np.ndarray], np.ndarray] = compute_interquartile_mean,
) -> Estimate:
    """Compute a statistic over seeds, with a percentile bootstrap interval.

    Args:
        scores: An array whose last axis is the seeds.
        statistic: A function that reduces the last axis.

    Returns:
        The estimate, with the shape of the leading axes of `scores`. Without seeds it is NaN.
    """
    *leading_shape, seed_count = scores.shape
    if seed_count == 0:
        return _create_point_estimate(np.full(leading_shape, np.nan)[()])
    if seed_count < MIN_SEEDS:
        return _create_point_estimate(statistic(scores))
    indices = np.random.default_rng(0).integers(seed_count, size=(N_RESAMPLES, seed_count))
    resampled = np.array([statistic(row[indices]) for row in scores.reshape(-1, seed_count)])
    low, high = _compute_interval(resampled.reshape(*leading_shape, N_RESAMPLES))
    return Estimate(statistic(scores), low, high)


def estimate_stratified(
    scores_by_env: Sequence[np.ndarray], statistic: Callable[[Sequence[np.ndarray]], np.ndarray]
) -> Estimate:
    """Compute a statistic over several envs, with a bootstrap that resamples within each env.

    Args:
        scores_by_env: One array for each env. The last axis is the seeds, and may differ in length.
        statistic: A function that reduces such a list over envs and seeds.

    Returns:
        The estimate, with the shape of the arrays' leading axes.
    """
    value = statistic(scores_by_env)
    seed_counts = [scores.shape[-1] for scores in scores_by_env]
    if min(seed_counts) < MIN_SEEDS:
        return _create_point_estimate(value)
    rng = np.random.default_rng(0)
    indices_by_env = [rng.integers(count, size=(N_RESAMPLES, count)) for count in seed_counts]
    resampled = []
    for element in np.ndindex(np.shape(value)):
        pairs = zip(scores_by_env, indices_by_env, strict=True)
        resampled.append(statistic([scores[element][indices] for scores, indices in pairs]))
    low, high = _compute_interval(np.reshape(resampled, (*np.shape(value), N_RESAMPLES)))
    return Estimate(value, low, high)


def estimate_improvement_probability(scores: np.ndarray, other_scores: np.ndarray) -> Estimate:
    """Return the probability that one of `scores` exceeds one of `other_scores`.

    A tie counts as half. The bootstrap resamples the two arrays independently.
    """
    wins = (np.sign(scores[:, None] - other_scores) + 1) / 2
    if min(wins.shape) < MIN_SEEDS:
        return Estimate(wins.mean() if wins.size else np.nan, np.nan, np.nan)
    rng = np.random.default_rng(0)
    row_weights = _sample_bootstrap_weights(rng, len(scores))
    column_weights = _sample_bootstrap_weights(rng, len(other_scores))
    low, high = _compute_interval((row_weights @ wins * column_weights).sum(1))
    return Estimate(wins.mean(), low, high)


def _sample_bootstrap_weights(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return the weight of each of `count` seeds in each resample, as [resample, seed]."""
    return rng.multinomial(count, np.full(count, 1 / count), N_RESAMPLES) / count


def _create_point_estimate(value: np.ndarray) -> Estimate:
    """Return `value` with an interval of NaN in its shape."""
    return Estimate(value, value * np.nan, value * np.nan)


def _compute_interval(resampled: np.ndarray) -> np.ndarray:
    """Return the lower and upper confidence bounds along the last axis of `resampled`."""
    percentiles = [50 - CONFIDENCE_PERCENT / 2, 50 + CONFIDENCE_PERCENT / 2]
    return np.percentile(resampled, percentiles, axis=-1)
