"""The two solvers of a linear recurrence."""

from dataclasses import replace

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import create_rollout

from policygrad.maths.layout import BatchLayout


@jax.jit
def solve_both_ways(rollout, gamma):
    return [
        (each.sum_backward(each.reward, gamma), each.sum_forward(each.reward, gamma) * each.real)
        for each in (rollout, replace(rollout, layout=BatchLayout(is_on_gpu=True)))
    ]


@given(st.integers(0, 2**32 - 1), st.floats(0, 1))
def test_parallel_scan_equals_the_sequential_loop(seed, gamma):
    rng = np.random.default_rng(seed)
    shape = (11, 3)
    ends = rng.random((2, *shape)) < 0.15
    lengths = rng.integers(12, size=3)
    in_turn, at_once = solve_both_ways(
        create_rollout(rng.normal(size=shape), *ends, lengths), gamma
    )
    np.testing.assert_allclose(at_once, in_turn, atol=1e-5)
