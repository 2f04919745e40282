"""Running statistics that scale observations and rewards to a magnitude of about 1.

`networks/scaling.py` applies the observation statistics, and this module updates them. In every
method, `is_real` has the leading axes of the data, and is false on padding.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np

from policygrad.maths.arrays import align, compute_masked_mean, select
from policygrad.networks.arrays import Array, Observation, pytree
from policygrad.networks.scaling import (
    CLIP,
    ChannelGain,
    Normalizer,
    Scaling,
    Whitening,
    find_real_rows,
)
from policygrad.spaces.inputs import Input

# An observation this many standard deviations from the mean is an outlier.
OUTLIER_STDS = 30
# In the first batch the standard deviation is only a guess, so the limit is wider, and it applies
# only while at most this fraction of the steps exceeds it.
FIRST_OUTLIER_STDS = 1000
FIRST_OUTLIER_FRACTION = 0.1
# Values rarer than this would be beyond `CLIP` even if the statistics included them, so excluding
# them loses nothing. If they are more frequent for `MIN_DRIFT_STEPS` steps and three batches, the
# distribution has shifted, and the statistics include them.
OUTLIER_FRACTION = 0.01
MIN_DRIFT_STEPS = 3072
# A single repeated outlier, such as a code for missing data, is excluded up to this frequency.
SENTINEL_FRACTION = 0.75
# After this many steps the weights depend on the statistics; see `normalization/compensation.py`.
MIN_TRAINED_STEPS = 3072
# A shift that begins later than that is accepted only if this fraction of the steps is clipped.
MAJORITY_FRACTION = 0.5
# The statistics restart once the data has been this many times smaller for half of their history.
SHRINK_FACTOR = 200
# The origin moves to the mean once they are this many standard deviations apart.
MAX_MEAN_STDS = 64
# A reward over `OUTLIER_REWARD_FACTOR` times the usual magnitude is clipped, for learning, to
# `CLIPPED_REWARD_FACTOR` times it, which becomes the new usual magnitude. So a single wrong reward
# has little effect, and a magnitude that recurs soon gets its full weight.
OUTLIER_REWARD_FACTOR = 50
CLIPPED_REWARD_FACTOR = 4
# An image channel's peak is the level that it exceeds in at most this fraction of the steps.
PEAK_FRACTION = 0.02
# A feature with a lower standard deviation counts as constant.
MIN_STD = 1e-35
# Added to each variance before whitening, so that nothing is amplified over 32 times.
RIDGE = 1e-3


class _Moments(NamedTuple):
    """The mean and standard deviation of each feature over `n_values` values."""

    mean: Array
    std: Array
    n_values: Array


class _OutlierReport(NamedTuple):
    """How a batch compares with the statistics. All but `is_kept` have one value per feature.

    Attributes:
        is_kept: Which values of the batch the statistics include.
        n_kept: The number of those.
        n_outliers: The number of outliers.
        lowest: The lowest outlier.
        highest: The highest outlier.
        drift_steps: The new value of `Standardizer.drift_steps`, before any reset.
        has_shifted: Whether outliers have been frequent for long enough to be included.
    """

    is_kept: Array
    n_kept: Array
    n_outliers: jax.Array
    lowest: jax.Array
    highest: jax.Array
    drift_steps: Array
    has_shifted: jax.Array


@pytree
class Standardizer(Scaling):
    """Computes (x − mean) / std for each feature, over all its past values except outliers.

    A feature that has never varied gives 0, since no weight has been trained on a change of it.

    Attributes:
        std: The standard deviation.
        count: The number of values that the statistics represent.
        drift_steps: For how many steps outliers have been frequent.
        last_outlier: The highest outlier of the last batch that had any.
        low_variance_steps: For how many steps the feature has stayed within std / `SHRINK_FACTOR`
            of `low_variance_mean`.
        low_variance_mean: The batch mean at the start of that low-variance period.
    """

    std: Array
    count: Array
    drift_steps: Array
    last_outlier: Array
    low_variance_steps: Array
    low_variance_mean: Array

    @classmethod
    def create_identity(cls, shape: tuple[int, ...]) -> Standardizer:
        """Return statistics for features of `shape`, with mean 0, std 1 and no history."""
        zeros = np.zeros(shape, np.float32)
        ones = np.ones(shape, np.float32)
        return cls(
            origin=zeros,
            mean=zeros,
            inverse_std=ones,
            std=ones,
            count=zeros,
            drift_steps=zeros,
            last_outlier=zeros,
            low_variance_steps=zeros,
            low_variance_mean=zeros,
        )

    def initialize_from(self, observations: np.ndarray) -> Standardizer:
        """Return a robust guess from the first `observations`, unless there is a history already.

        The first `update` replaces the guess.
        """
        if self.count.any():
            return self
        median = np.median(observations.astype(float), axis=0)
        median_deviation = np.median(np.abs(observations - median), axis=0)
        origin = median.astype(np.float32)
        mean = (median - origin).astype(np.float32)
        std = np.maximum(1.5 * median_deviation, 1).astype(np.float32)
        return replace(self, origin=origin, mean=mean, std=std, inverse_std=1 / std)

    def compute_outlier_distances(self, x: Array) -> jax.Array:
        """Return the distance of `x` from the mean, scaled so that outliers are above 1."""
        limit_stds = jnp.where(self.count > 0, OUTLIER_STDS, FIRST_OUTLIER_STDS)
        return jnp.where(self.std > 0, jnp.abs(x - self.mean) / limit_stds / self.std, 0)

    def update(self, x: Array, is_real: Array) -> tuple[Standardizer, jax.Array]:
        """Merge a batch into the statistics.

        Args:
            x: The batch, measured from `origin`.
            is_real: False on padding.

        Returns:
            The new statistics, and for each feature the greatest outlier distance of a value that
            was excluded, or 0.
        """
        axes = tuple(range(is_real.ndim))
        n_steps = is_real.sum()
        outliers = self._find_outliers(x, is_real, n_steps)
        batch = _compute_moments(x, outliers.is_kept, outliers.n_kept, axes)

        # Choose the weight of the history. It is reduced after a shift, and 0 after a restart.
        tolerance = self.std / SHRINK_FACTOR
        is_low_variance = (batch.std > 0) & (batch.std < tolerance)
        is_low_variance &= jnp.abs(batch.mean - self.low_variance_mean) < tolerance
        low_variance_steps = jnp.where(is_low_variance, self.low_variance_steps + n_steps, 0)
        old_count = jnp.where(outliers.has_shifted, jnp.minimum(self.count, n_steps), self.count)
        old_count = jnp.where(_should_restart(low_variance_steps, self.count), 0, old_count)
        # A long constant history would shrink the std of a feature that starts to vary.
        starts_varying = (self.std == 0) & ((batch.std > 0) | (batch.mean != self.mean))
        old_count = jnp.where(starts_varying, jnp.minimum(old_count, MIN_TRAINED_STEPS), old_count)
        merged = _merge_moments(_Moments(self.mean, self.std, old_count), batch)

        # Move a large offset into the origin, which is subtracted before rounding to float32.
        has_large_offset = jnp.abs(merged.mean) > MAX_MEAN_STDS * merged.std
        origin = jnp.where(has_large_offset, self.origin + merged.mean, self.origin)
        origin_shift = origin - self.origin
        has_outliers = outliers.n_outliers > 0
        updated = Standardizer(
            origin=origin,
            mean=merged.mean - origin_shift,
            inverse_std=jnp.where(merged.std > MIN_STD, 1 / merged.std, 0),
            std=merged.std,
            count=merged.n_values,
            drift_steps=jnp.where(outliers.has_shifted, 0, jnp.maximum(outliers.drift_steps, 0)),
            last_outlier=(
                jnp.where(has_outliers, outliers.highest, self.last_outlier) - origin_shift
            ),
            low_variance_steps=jnp.where(old_count > 0, low_variance_steps, 0),
            low_variance_mean=jnp.where(is_low_variance, self.low_variance_mean, batch.mean)
            - origin_shift,
            presence_index=self.presence_index,
        )
        # A feature that is constant except for rare values has no std, and so reports no outliers.
        has_excluded_values = has_outliers & ~outliers.has_shifted & (merged.std > 0)
        max_distance = jnp.maximum(
            self.compute_outlier_distances(outliers.lowest),
            self.compute_outlier_distances(outliers.highest),
        )
        return updated, jnp.where(has_excluded_values, max_distance, 0)

    def _find_outliers(self, x: Array, is_real: Array, n_steps: Array) -> _OutlierReport:
        """Find the outliers of a batch, and decide whether the distribution has shifted to them."""
        axes = tuple(range(is_real.ndim))
        is_real = align(is_real, x.ndim)
        distances = jnp.where(is_real, self.compute_outlier_distances(x), 0)
        n_outliers = (distances > 1).sum(axes, dtype=jnp.float32)
        lowest, highest = _compute_extremes(x, distances > 1, axes)
        # Outliers of a single value, such as a code for missing data, lose nothing by the clip.
        is_sentinel = (lowest == highest) & ((self.count == 0) | (highest == self.last_outlier))
        fraction = n_outliers / n_steps
        fraction = jnp.where(is_sentinel & (fraction < SENTINEL_FRACTION), 0, fraction)

        # Trained weights have no meaning for a mostly clipped batch, so all of it is outliers.
        is_trained = self.count > MIN_TRAINED_STEPS + MIN_DRIFT_STEPS
        needs_majority = is_trained & ~is_sentinel
        n_clipped = (distances > CLIP / OUTLIER_STDS).sum(axes, dtype=jnp.float32)
        is_mostly_clipped = needs_majority & (n_clipped > MAJORITY_FRACTION * n_steps)
        fraction = jnp.where(needs_majority, is_mostly_clipped, fraction)

        # From −1/3 without outliers, through 0 at `OUTLIER_FRACTION`, to 1 at four times that.
        evidence = (jnp.minimum(fraction / OUTLIER_FRACTION, 4) - 1) / 3
        drift_steps = self.drift_steps + evidence * jnp.minimum(n_steps, MIN_DRIFT_STEPS / 3)
        has_shifted = jnp.where(
            self.count > 0, drift_steps > MIN_DRIFT_STEPS - 1, fraction > FIRST_OUTLIER_FRACTION
        )
        n_excluded = jnp.where(has_shifted, 0, jnp.where(is_mostly_clipped, n_steps, n_outliers))
        return _OutlierReport(
            n_kept=n_steps - n_excluded,
            is_kept=is_real & (has_shifted | ((distances <= 1) & ~is_mostly_clipped)),
            n_outliers=n_outliers,
            lowest=lowest,
            highest=highest,
            drift_steps=drift_steps,
            has_shifted=has_shifted,
        )


@pytree
class Decorrelator(Standardizer, Whitening):
    """Standardises the features, and then whitens them by a Cholesky factor of their correlation.

    Each output is the standardised residual of a feature, given the features before it. In a grid
    of object codes, a key and a ball differ by far less than a wall and a floor do. Whitening gives
    such a difference the same magnitude as any other.

    Attributes:
        correlation: The correlation matrix of the flattened features.
    """

    correlation: Array

    @override
    @classmethod
    def create_identity(cls, shape: tuple[int, ...]) -> Decorrelator:
        identity = np.eye(math.prod(shape), dtype=np.float32)
        standardizer = Standardizer.create_identity(shape)
        return cls(**vars(standardizer), correlation=identity, whitening=identity)

    @override
    def update(self, x: Array, is_real: Array) -> tuple[Decorrelator, jax.Array]:
        standardizer, distances = super().update(x, is_real)
        origin_shift = standardizer.origin - self.origin
        size = len(self.whitening)
        z = jnp.where(align(is_real, x.ndim), standardizer(x - origin_shift), 0).reshape(-1, size)
        batch_weight = jnp.minimum(is_real.sum() / jnp.maximum(standardizer.count, 1), 1).ravel()

        def to_weighted_units(values: Array) -> jax.Array:
            """Convert a statistic of the history to the new units, with the history's weight."""
            history_factor = jnp.sqrt(1 - batch_weight)
            return history_factor * jnp.clip(values * standardizer.inverse_std, -1e6, 1e6).ravel()

        old_offset = self.mean - origin_shift - standardizer.mean
        old_std = to_weighted_units(self.std)
        old_mean = to_weighted_units(old_offset)
        z *= jnp.sqrt(batch_weight / is_real.sum())
        history = jnp.outer(old_std, old_std) * self.correlation + jnp.outer(old_mean, old_mean)
        correlation = history + z.T @ z
        identity = jnp.eye(size, dtype=jnp.float32)
        lower = jnp.linalg.cholesky(correlation + RIDGE * identity)
        whitening = jax.lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True).T
        updated = Decorrelator(**vars(standardizer), correlation=correlation, whitening=whitening)
        return updated, distances


@pytree
class ImageGain(ChannelGain):
    """Amplifies image channels that use little of their range, such as a board of 0 to 2 in bytes.

    The gain is a power of two that puts a channel's peak between a quarter and half of the range.
    It never rises, and the dtype stays the same.
    """

    @classmethod
    def create_identity(cls, image: Input) -> ImageGain:
        """Return gains for `image` that are not yet measured, and so change nothing."""
        return cls(np.zeros(image.channel_shape, np.float32), image)

    def initialize_from(self, observations: np.ndarray) -> ImageGain:
        """Return `self`, since the gain needs no guess from the first `observations`."""
        return self

    def update(self, x: Array, is_real: Array) -> tuple[ImageGain, jax.Array]:
        """Return the gains after the batch `x` where `is_real`, and an outlier distance of 0."""
        low, high = self.image.pixel_range
        height_axis = self.image.height_axis
        peaks = x.max((height_axis, height_axis + 1), keepdims=True).astype(jnp.float32) - low
        # The gain doubles for each of these levels that a channel's peak stays under.
        exponents = np.arange(2, 9 if self.image.dtype == "uint8" else 32)
        levels = (high - low) / 2.0**exponents
        is_under_level = compute_masked_mean(peaks[..., None] > levels, is_real) <= PEAK_FRACTION
        gain = (1 << is_under_level.sum(-1)).astype(jnp.float32)
        gain = jnp.where(self.gain > 0, jnp.minimum(self.gain, gain), gain)
        return replace(self, gain=gain), jnp.zeros(())


def create_normalizer(
    inputs: tuple[Input, ...], is_enabled: bool, decorrelates: bool = False
) -> Normalizer:
    """Create the initial statistics of an observation.

    Args:
        inputs: The description of each array of the observation.
        is_enabled: Whether to normalise at all.
        decorrelates: Whether numeric arrays are also whitened.

    Returns:
        For each input, its statistics, or None if it is left unchanged.
    """

    def create_statistics(description: Input) -> Standardizer | ImageGain | None:
        if description.kind == "number":
            statistics_class = Decorrelator if decorrelates else Standardizer
            statistics = statistics_class.create_identity(description.shape)
            return replace(statistics, presence_index=description.presence_index)
        if description.kind != "image":
            return None
        low, high = description.pixel_range
        is_binary = description.dtype == "uint8" and high - low <= 1
        return None if is_binary else ImageGain.create_identity(description)

    return tuple(create_statistics(description) if is_enabled else None for description in inputs)


def initialize_statistics(statistics: Any, observation: Sequence[Array], index: int) -> Any:
    """Return any `statistics` with a first guess from array `index` of the batch `observation`."""
    if statistics is None:
        return None
    values = observation[index]
    values = values[find_real_rows(statistics, observation, np.ones(len(values), bool))]
    return statistics.initialize_from(values) if len(values) else statistics


def update_statistics(
    statistics: Any, observation: Observation, index: int, is_real: Array
) -> tuple[Any, jax.Array]:
    """Return `update` of `statistics` with array `index` of `observation` where `is_real`."""
    real_rows = find_real_rows(statistics, observation, is_real)
    updated, distances = statistics.update(observation[index], real_rows)
    if real_rows is is_real:
        return updated, distances
    # A set may be empty throughout a batch.
    has_rows = jnp.any(real_rows)
    return select(has_rows, (updated, distances), (statistics, jnp.zeros_like(distances)))


@pytree
class RewardScale:
    """The root mean square of all rewards-to-go so far, by which rewards are divided.

    So the critic's targets have a magnitude near 1, wherever in an episode the rewards occur. A
    standard deviation would be zero when every step has the same reward.

    Attributes:
        rms: The root mean square; 0 until there is a nonzero reward.
        count: The number of steps that it represents.
        max_magnitude: The greatest absolute reward so far, after clipping outliers.
        low_magnitude_steps: For how many steps the rewards-to-go have been `SHRINK_FACTOR` times
            smaller.
    """

    rms: Array
    count: Array
    max_magnitude: Array
    low_magnitude_steps: Array

    @classmethod
    def create_identity(cls) -> RewardScale:
        """Return a scale without history, which leaves rewards unchanged."""
        zero = np.zeros((), np.float32)
        return cls(rms=zero, count=zero, max_magnitude=zero, low_magnitude_steps=zero)

    @property
    def scale(self) -> Array:
        """The divisor of rewards: `rms`, or 1 while that is 0."""
        return self.rms.__array_namespace__().where(self.rms > 0, self.rms, 1.0)

    @property
    def unit(self) -> jax.Array:
        """The usual magnitude. Rewards are squared in this unit, so that no square overflows."""
        magnitude = jnp.maximum(self.rms, self.max_magnitude)
        return jnp.where(magnitude > 0, magnitude, 1)

    def compute_outlier_distances(self, reward: Array, is_real: Array) -> jax.Array:
        """Return the magnitude of `reward` where `is_real`, scaled so that outliers are above 1."""
        magnitude = jnp.where(is_real, jnp.abs(reward), 0)
        # Without a history, a batch is measured against the largest of its typical rewards.
        is_typical = magnitude <= 10 * compute_masked_mean(magnitude, magnitude > 0)
        largest_typical = jnp.where(is_typical, magnitude, 0).max()
        usual = jnp.where(self.max_magnitude > 0, self.unit, 20 * largest_typical)
        return jnp.where(usual > 0, magnitude / usual / OUTLIER_REWARD_FACTOR, 0)

    def clip_outliers(
        self, reward: Array, is_real: Array
    ) -> tuple[RewardScale, jax.Array, jax.Array]:
        """Clip the outliers among a batch of rewards.

        Args:
            reward: The raw rewards.
            is_real: False on padding.

        Returns:
            The scale with its new `max_magnitude`, the clipped rewards, and the top outlier
            distance.
        """
        distances = self.compute_outlier_distances(reward, is_real)
        at_limit = reward / jnp.minimum(distances, 1e38)
        clipped = at_limit * (CLIPPED_REWARD_FACTOR / OUTLIER_REWARD_FACTOR)
        reward = jnp.where(distances > 1, clipped, reward)
        largest = jnp.maximum(self.max_magnitude, jnp.where(is_real, jnp.abs(reward), 0).max())
        return replace(self, max_magnitude=largest), reward, distances.max()

    def update(self, added_squares: Array, is_real: Array) -> RewardScale:
        """Merge a batch into the root mean square.

        Args:
            added_squares: How much each step's reward raises the sum of all (Gₜ / unit)².
            is_real: False on padding.

        Returns:
            The new scale.
        """
        old_mean_square = (self.rms / self.unit) ** 2
        batch_mean_square = compute_masked_mean(added_squares, is_real)
        is_small = batch_mean_square != 0
        is_small &= jnp.abs(batch_mean_square) < old_mean_square / SHRINK_FACTOR**2
        n_steps = is_real.sum()
        small_steps = jnp.where(is_small, self.low_magnitude_steps + n_steps, 0)
        restarts = _should_restart(small_steps, self.count) & (batch_mean_square > 0)
        count = jnp.where(restarts, 0, self.count) + n_steps
        batch_weight = n_steps / count
        mean_square = (1 - batch_weight) * old_mean_square + batch_weight * batch_mean_square
        return RewardScale(
            rms=self.unit * jnp.sqrt(jnp.maximum(mean_square, 0)),
            count=count,
            max_magnitude=self.max_magnitude,
            low_magnitude_steps=jnp.where(restarts, 0, small_steps),
        )


def _should_restart(low_variance_steps: Array, count: Array) -> Array:
    """Return whether the data has been far smaller for over half of a history of `count` steps."""
    return low_variance_steps > jnp.maximum(count / 2, MIN_DRIFT_STEPS)


def _compute_extremes(x: Array, mask: Array, axes: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """Return the minimum and maximum of `x` where `mask`; 3e38 and −3e38 if it is all false."""
    return jnp.min(x, axes, where=mask, initial=3e38), jnp.max(x, axes, where=mask, initial=-3e38)


def _compute_moments(x: Array, is_kept: Array, n_kept: Array, axes: tuple[int, ...]) -> _Moments:
    """Return the moments of `x` where `is_kept`. They are exact if all those values are equal."""
    low, high = _compute_extremes(x, is_kept, axes)
    center = low / 2 + high / 2
    half_range = jnp.where(high > low, high / 2 - low / 2, 1)
    z = jnp.where(is_kept, (x - center) / half_range, 0)  # within ±1, so that no square overflows
    squares = z * z
    mean = z.sum(axes) / jnp.maximum(n_kept, 1)
    mean_square = squares.sum(axes) / jnp.maximum(n_kept, 1)
    return _Moments(
        mean=center + half_range * mean,
        std=half_range * jnp.sqrt(jnp.maximum(mean_square - mean**2, 0)),
        n_values=n_kept,
    )


def _merge_moments(old: _Moments, new: _Moments) -> _Moments:
    """Return the moments of the union of two samples, by Chan, Golub and LeVeque's formula."""
    count = old.n_values + new.n_values
    weight = new.n_values / jnp.maximum(count, 1)
    mean_difference = new.mean - old.mean
    # The variance is the sum of the squares of these terms.
    terms = (
        jnp.sqrt(1 - weight) * old.std,
        jnp.sqrt(weight) * new.std,
        jnp.sqrt(weight - weight**2) * mean_difference,
    )
    unit = jnp.maximum(jnp.maximum(terms[0], terms[1]), jnp.abs(terms[2]))  # so none overflows
    std = jnp.where(unit > 0, unit * jnp.sqrt(sum((term / unit) ** 2 for term in terms)), 0)
    mean = jnp.where(old.n_values > 0, old.mean + weight * mean_difference, new.mean)
    return _Moments(mean, std, count)
