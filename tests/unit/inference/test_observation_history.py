"""The history that `predict` and its siblings share."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from policygrad.inference.observation_history import ObservationHistory


@given(st.lists(st.integers(0, 2), min_size=1, max_size=30), st.integers(1, 10), st.booleans())
def test_methods_share_one_history_at_any_call_frequency(values, period, goes_first):
    history = ObservationHistory(3)
    padded = [values[0]] * 2 + values
    for step, value in enumerate(values):
        methods = ["predict", "other"][: 1 + (step % period == 0)]
        for method in methods[:: -1 if goes_first else 1]:
            (stack,) = history.add_observation(method, (np.array([value]),), 1, step == 0)
            assert stack[0].tolist() == padded[step : step + 3]
