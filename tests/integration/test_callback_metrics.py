"""Metrics that a callback adds with `Trainer.log`."""

import numpy as np
import pytest
from support import COLLECTORS, Scripted, create_small_config

from policygrad import InputError, Trainer
from policygrad.monitoring.logs import read_rows


def create_trainer(collector="compiled", **options):
    return Trainer(
        "a2c", Scripted(length=2).get_env(collector), config=create_small_config("a2c"), **options
    )


@pytest.mark.parametrize("collector", COLLECTORS)
def test_a_metric_reaches_later_callbacks_and_the_row_of_its_update(collector, tmp_path):
    observed = []

    def log_every_fifth(metrics, trainer):
        if metrics["updates"] % 5 == 0:
            trainer.log({"custom": np.array([metrics["updates"]])})

    def record_value(metrics, trainer):
        if "custom" in metrics:
            observed.append(metrics["custom"])

    with create_trainer(collector, run_dir=tmp_path) as trainer:
        trainer.train(64 * 20, callbacks=[log_every_fifth, record_value])
    logged = {row["updates"]: row["custom"] for row in read_rows(tmp_path) if "custom" in row}
    assert logged == {5: 5, 10: 10, 15: 15, 20: 20}
    assert observed == [5, 10, 15, 20]


@pytest.fixture(scope="module")
def trainer():
    return create_trainer()


@pytest.mark.parametrize(
    ("values", "message"), [({"entropy": 1}, "my_entropy"), ({"x": "1"}, "one number")]
)
def test_a_built_in_name_or_a_value_that_is_no_number_is_rejected(values, message, trainer):
    with pytest.raises(InputError, match=message):
        trainer.train(1, callbacks=[lambda metrics, trainer: trainer.log(values)])


def test_logging_outside_a_callback_is_rejected(trainer):
    with pytest.raises(InputError, match="from a callback"):
        trainer.log({"late": 1})
