"""The running statistics, on data with offsets, outliers and shifts."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policygrad.networks.scaling import subtract_origins
from policygrad.normalization.normalizers import (
    RIDGE,
    Decorrelator,
    RewardScale,
    Standardizer,
    create_normalizer,
)
from policygrad.spaces.inputs import Input

update_standardizer = jax.jit(Standardizer.update)
update_decorrelator = jax.jit(Decorrelator.update)


def subtract_origin(statistics, values):
    return subtract_origins((statistics,), (np.asarray(values, float),))[0]


def fit_standardizer(batches):
    """Return a function that standardises by the statistics of `batches`, each [step, feature]."""
    statistics = Standardizer.create_identity(batches[0].shape[1:]).initialize_from(batches[0][:8])
    for batch in batches:
        is_real = np.ones(len(batch), bool)
        statistics, _ = update_standardizer(statistics, subtract_origin(statistics, batch), is_real)
        statistics = jax.device_get(statistics)
    return lambda values: statistics(subtract_origin(statistics, values))


def sample_batches(seed, batch_count):
    return list(np.random.default_rng(seed).normal(size=(batch_count, 1024, 2)))


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 1.7e9]), st.integers(-25, 25))
def test_the_statistics_are_those_of_all_the_data_at_any_offset_and_scale(seed, offset, exponent):
    batches = [(batch + offset) * 10.0**exponent for batch in sample_batches(seed, 3)]
    data = np.concat(batches)
    expected = (data - data.mean(0)) / data.std(0)
    np.testing.assert_allclose(fit_standardizer(batches)(data), expected, atol=0.02)


@given(
    st.integers(0, 5), st.integers(0, 1023), st.sampled_from([-1e4, 1e6, 3e38]), st.integers(1, 40)
)
def test_a_burst_of_outliers_barely_changes_the_statistics(batch_index, row, value, length):
    batches = sample_batches(0, 6)
    expected = fit_standardizer(batches)([1, 1])
    batches[batch_index][max(row, 8) :][:length, 1] = value
    np.testing.assert_allclose(fit_standardizer(batches)([1, 1]), expected, atol=0.02)


@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (0.001, 0), (1, 1e4)])
def test_the_statistics_follow_a_lasting_change(factor, shift):
    changed = [batch * factor + shift for batch in sample_batches(1, 20)]
    standardized = fit_standardizer([*sample_batches(0, 10), *changed])(changed[-1])
    assert standardized.mean() == pytest.approx(0, abs=0.1)
    assert standardized.std() == pytest.approx(1, abs=0.1)


def test_recurring_large_values_keep_their_order():
    batches = [0.01 * batch for batch in sample_batches(0, 10)]
    for batch in batches:
        batch[19::20] = [100, 200]
    lower, higher = fit_standardizer(batches)([[100, 100], [200, 200]])[:, 1]
    assert 1 < lower < higher < 10


@pytest.mark.parametrize("period", [5, 50])
def test_a_sentinel_for_missing_data_stays_out_of_the_statistics(period):
    batches = sample_batches(0, 10)
    for batch in batches:
        batch[3::period] = -9999
    assert fit_standardizer(batches)([[-9999, 1]])[0] == pytest.approx([-10, 1], abs=0.05)


def test_a_feature_that_has_never_varied_gives_zero():
    batches = sample_batches(0, 2)
    for batch in batches:
        batch[:, 1] = 9.81
    assert fit_standardizer(batches)([[0, 9.81], [0, 9.8], [0, -3]])[:, 1].tolist() == [0, 0, 0]


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 1e6]))
def test_whitening_uses_the_correlations_of_all_the_data(seed, offset):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(4, 4)) * [1, 0, 100, 0.01]  # the second feature never varies
    batches = [
        (rng.normal(index, 1 + index, size=(300, 4)) @ mixing + offset).reshape(-1, 2, 2)
        for index in range(3)
    ]
    statistics = Decorrelator.create_identity((2, 2)).initialize_from(batches[0][:8])
    for batch in batches:
        padded = subtract_origin(statistics, np.concat([batch, np.full((5, 2, 2), np.nan)]))
        statistics, _ = update_decorrelator(statistics, padded, np.arange(305) < 300)
        statistics = jax.device_get(statistics)
    data = np.concat(batches)
    z = ((data - data.mean(0)) / np.maximum(data.std(0), 1e-6)).reshape(-1, 4) * [1, 0, 1, 1]
    lower = np.linalg.cholesky(z.T @ z / len(z) + RIDGE * np.eye(4))
    actual = statistics(subtract_origin(statistics, data)).reshape(-1, 4)
    np.testing.assert_allclose(actual, np.linalg.solve(lower, z.T).T, atol=0.02)


def test_a_board_of_small_codes_is_amplified_by_a_power_of_two():
    image = Input("image", (8, 8, 1), "uint8", height_axis=-3, pixel_range=(0, 255))
    boards = np.random.default_rng(0).integers(3, size=(64, *image.shape), dtype=np.uint8)
    (gain,) = create_normalizer((image,), is_enabled=True)
    gain, _ = jax.jit(type(gain).update)(gain, boards, np.ones(64, bool))
    np.testing.assert_array_equal(jax.device_get(gain)(boards), 32 * boards)


@jax.jit
def scale_rewards(scale, rewards):
    """Return the updated scale and the scaled rewards for γ = 0, where Gₜ is the reward."""
    is_real = np.ones(rewards.shape, bool)
    scale, rewards, _ = scale.clip_outliers(rewards, is_real)
    scale = scale.update((rewards / scale.unit) ** 2, is_real)
    return scale, rewards / scale.scale


def test_a_rare_large_reward_soon_has_its_full_weight():
    ordinary = np.ones(50, np.float32)
    with_prize = np.r_[ordinary[1:], np.float32(5000)]
    scale = RewardScale.create_identity()
    weights = []
    for _ in range(10):
        scale, _ = scale_rewards(scale, ordinary)
        scale, scaled = scale_rewards(scale, with_prize)
        weights.append(float(scaled[-1] / scaled[0]))
    assert weights[:2] == pytest.approx([4, 16], rel=1e-4)
    assert weights[5:] == pytest.approx([5000] * 5, rel=1e-4)


@pytest.mark.parametrize("factor", [1000, 1e-3])
def test_the_reward_scale_follows_a_lasting_change(factor):
    scale = RewardScale.create_identity()
    rewards = np.where(np.arange(20 * 1024) < 4000, 1, factor).astype(np.float32)
    for batch in np.split(rewards, 20):
        scale, scaled = scale_rewards(scale, batch)
    assert scaled[0] == pytest.approx(1, rel=0.2)
