"""`current_reward` measures the current policy, without a bias toward short episodes."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import create_rollout

from policygrad.collectors.running_stats import RunningStats
from policygrad.settings.config import Config

ROWS_PER_BATCH = 64


@jax.jit
def observe_rollout(stats, rollout):
    stats = stats.update(rollout, Config(normalize_rewards=False)).stats
    metrics, episode_count = stats.compute_metrics(Config().tracked_info)
    return stats, metrics | {"episode_count": episode_count}


def compute_metrics_by_batch(done):
    """Return the metrics after each batch of steps with reward 1. `done` is [time, env]."""
    key_data = np.zeros(2, np.uint32)
    stats = RunningStats.create((None,), done.shape[1], key_data, Config().tracked_info)
    history = []
    for batch_done in np.split(done, len(done) // ROWS_PER_BATCH):
        stats, metrics = observe_rollout(
            stats, create_rollout(np.ones(batch_done.shape), batch_done)
        )
        history.append({name: float(value) for name, value in metrics.items()})
    return history


def test_envs_with_short_episodes_have_the_same_weight_as_others():
    time = np.arange(1, 1281)[:, None]
    history = compute_metrics_by_batch(time % np.repeat([10, 190], 4) == 0)
    assert history[1]["episode_count"] == 0  # only short episodes have ended
    assert [metrics["current_reward"] for metrics in history[2:]] == [100] * 18
    assert history[-1]["mean_reward"] < 25


def test_it_follows_a_change_within_two_episodes():
    time = np.arange(1, 1665)[:, None] + np.zeros(8)
    done = np.where(time <= 640, time % 20 == 0, (time - 640) % 500 == 0)
    metrics = compute_metrics_by_batch(done)[-1]
    assert metrics["current_reward"] == 500
    assert metrics["mean_reward"] == pytest.approx(96.8)


@given(st.integers(0, 2**32 - 1), st.sampled_from([0.02, 0.2, 1.0]))
def test_it_averages_the_same_number_of_latest_episodes_from_each_env(seed, done_probability):
    done = np.random.default_rng(seed).random((640, 8)) < done_probability
    lengths_by_env = [np.diff(np.r_[-1, np.flatnonzero(column)]) for column in done.T]
    # As many episodes as cover 4,096 steps, up to 16 and to the number that every env has.
    count = 1
    while count < 16 and sum(lengths[-count:].sum() for lengths in lengths_by_env) < 4096:
        count += 1
    count = min(count, *map(len, lengths_by_env))
    expected = np.mean([lengths[-count:] for lengths in lengths_by_env])
    assert compute_metrics_by_batch(done)[-1]["current_reward"] == pytest.approx(expected)
