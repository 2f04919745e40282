"""Training continues after an input that was constant starts to vary."""

import pytest
from integration.signal_tasks import (
    FINE_TUNING_CASES,
    compute_sign_accuracy,
    train_on_constant_inputs,
    train_on_varying_inputs,
)


@pytest.mark.parametrize("case_name", FINE_TUNING_CASES)
@pytest.mark.default_cases("three programs")
def test_the_policy_keeps_its_accuracy(case_name):
    trainer = train_on_constant_inputs(case_name)
    assert compute_sign_accuracy(trainer, target=0) == 1
    train_on_varying_inputs(trainer)
    assert compute_sign_accuracy(trainer, target=0) == 1
