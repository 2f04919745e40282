"""Means, columns and minibatches of a batch."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import create_rollout

from policygrad.maths.layout import BatchLayout

pytestmark = pytest.mark.quick


@jax.jit
def compute_mean_and_squares(rollout):
    batch = replace(rollout, layout=BatchLayout(block_size=4)).batch(x=rollout.reward)
    return batch.mean(lambda steps: steps.x), batch.map(lambda steps: steps.x**2)


@jax.jit
def shuffle_episodes(rollout):
    minibatches = rollout.batch().shuffled(jax.random.key(0), 2, 64)
    return minibatches.length, jnp.stack(
        [minibatches.get(index % minibatches.length).rows for index in range(6)]
    )


@pytest.mark.parametrize(
    ("n_steps", "batch_size"), [(65, 64), (1, 64), (7, 1), (100, 7), (128, 32)]
)
def test_shuffled_has_each_step_once_per_epoch(n_steps, batch_size):
    minibatches = create_rollout([0] * n_steps).batch().shuffled(jax.random.key(0), 3, batch_size)
    rows = np.array([minibatches.get(index).rows for index in range(minibatches.length)])
    assert rows.shape[1] <= batch_size
    assert (rows >= 0).any(1).all()
    for epoch in rows.reshape(3, -1):
        assert sorted(epoch[epoch >= 0]) == list(range(n_steps))


@given(st.integers(1, 200), st.integers(1, 300))
def test_sample_has_distinct_steps_and_nearly_the_requested_size(n_steps, size):
    rows = np.asarray(create_rollout([0] * n_steps).batch().sample(jax.random.key(0), size).rows)
    real = rows[rows >= 0]
    assert len(set(real)) == len(real) <= size
    assert len(real) == n_steps if size >= n_steps else len(rows) > size // 2


@given(st.lists(st.integers(0, 9), min_size=3, max_size=3).filter(any))
def test_mean_and_map_ignore_padding(lengths):
    real = np.arange(9)[:, None] < lengths
    values = np.where(real, np.arange(27.0).reshape(9, 3), np.nan)
    values[0, 0] = 0.0
    mean, squares = compute_mean_and_squares(create_rollout(values, lengths=lengths))
    assert mean == pytest.approx(values[real].mean(), rel=1e-5, abs=1e-6)
    np.testing.assert_array_equal(squares.reshape(9, 3), np.where(real, values**2, 0))


@given(st.lists(st.integers(0, 60), min_size=3, max_size=3).filter(any))
def test_padded_batch_fills_the_minimum_number_of_minibatches(lengths):
    length, rows = shuffle_episodes(create_rollout(np.zeros((60, 3)), lengths=lengths))
    assert length == 2 * -(-sum(lengths) // 64)
    rows = np.asarray(rows)[:length]
    real = np.flatnonzero(np.arange(60)[:, None] < lengths)
    assert (rows >= 0).any(1).all()
    for epoch in rows.reshape(2, -1):
        assert sorted(epoch[epoch >= 0]) == real.tolist()


@pytest.mark.parametrize("lengths", [None, [12, 0, 5]])
def test_shuffled_keeps_recurrent_windows_whole(lengths):
    rollout = replace(
        create_rollout(np.zeros((12, 3)), lengths=lengths), layout=BatchLayout(window=4)
    )
    minibatches = rollout.batch(place=jnp.arange(36).reshape(3, 12).T).shuffled(
        jax.random.key(0), 2, 8
    )

    @jax.jit
    def mark_positions(index):
        return minibatches.get(index).sum_blocks(
            lambda x, share: jnp.zeros(36).at[x.place].add(share)
        )

    seen = np.array([mark_positions(i) > 0 for i in range(int(minibatches.length))])
    real = np.asarray(rollout.real).T.ravel()
    assert (seen.sum(0) == 2 * real).all()
    assert 1 <= seen.sum(1).min() <= seen.sum(1).max() <= 8
    assert all((row == np.repeat(row[::4], 4) & real).all() for row in seen)
