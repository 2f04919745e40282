"""Permutations without a sort."""

import jax
import numpy as np

from policygrad.maths.shuffling import shuffle_into_grids


def test_any_two_indices_share_a_row_with_uniform_probability():
    grids = np.asarray(shuffle_into_grids(jax.random.key(1), 4000, 4, 8)).reshape(4000, 32)
    minibatch_of = grids.argsort(1) // 8
    together = (minibatch_of[:, :, None] == minibatch_of[:, None, :]).mean(0)
    assert np.abs(together[~np.eye(32, dtype=bool)] - 7 / 31).max() < 0.035
