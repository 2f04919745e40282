"""The gradient lab, against the closed form of Sutton and Barto's example 13.1."""

import io
import math

import numpy as np
import pytest
from integration.commands import run_command

from policygrad import Trainer, measure_gradients

CORRIDOR = "policygrad/ShortCorridor-v0"


def compute_corridor_return(right_probability):
    return -2 * (2 - right_probability) / (right_probability * (1 - right_probability))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A policy that goes right with probability 0.25."""
    config = {"hidden_sizes": [], "gamma": 1.0}
    trainer = Trainer("reinforce", CORRIDOR, preset="textbook", config=config)
    trainer.set_weights(
        {"policy/network/table": [[0, 0]], "policy/network/layers/0/bias": np.log([0.75, 0.25])}
    )
    path = tmp_path_factory.mktemp("lab") / "agent.safetensors"
    trainer.save(path)
    return path


@pytest.fixture(scope="module")
def report(checkpoint):
    options = {"batch_sizes": [1, 2, 8], "lambdas": [0], "n_batches": 1000}
    return measure_gradients(CORRIDOR, checkpoint, **options)


def get_value(report, column, estimator, episode_count):
    rows = {(row["estimator"], row["episodes"]): row for row in report.rows}
    return rows[estimator, episode_count][column]


def test_sampled_episodes_have_the_closed_form_return(checkpoint):
    scores = Trainer.from_checkpoint(checkpoint).evaluate(1500, deterministic=False)
    assert scores["mean_reward"] == pytest.approx(compute_corridor_return(0.25), rel=0.06)


def test_the_exact_return_and_gradient_equal_the_closed_form(report):
    slope = (compute_corridor_return(0.25001) - compute_corridor_return(0.24999)) / 2e-5
    logit_derivative = slope * 0.25 * 0.75
    assert report.exact_return == pytest.approx(compute_corridor_return(0.25), rel=1e-4)
    # Each of two logits has two parameters.
    assert report.gradient_norm == pytest.approx(2 * logit_derivative, rel=1e-3)


def test_only_the_biased_estimators_show_a_bias(report):
    # The expected gradient's bias is the error of the fitted Q, which may be too small to show.
    for row in report.rows:
        if row["estimator"] != "expected gradient":
            assert (row["bias"] < 1.6 * row["bias_error"]) == row["unbiased"], row


def test_the_expected_gradient_has_little_bias_and_a_low_variance(report):
    variances = {row["estimator"]: row["variance"] for row in report.rows if row["episodes"] == 8}
    assert get_value(report, "bias", "expected gradient", 8) < 0.1
    assert variances["expected gradient"] < variances["learned baseline"] / 2


def test_rewards_to_go_and_a_baseline_each_lower_the_variance(report):
    names = ["whole return", "reward-to-go", "learned baseline"]
    variances = [get_value(report, "variance", name, 8) for name in names]
    assert variances == sorted(variances, reverse=True)


def test_a_larger_batch_lowers_the_variance_and_the_angle(report):
    variances = [get_value(report, "variance", "reward-to-go", size) for size in (2, 8)]
    angles = [get_value(report, "angle", "reward-to-go", size) for size in (2, 8)]
    assert 2.5 < variances[0] / variances[1] < 6.5
    assert angles[1] < angles[0] < 90


def test_every_row_has_a_signal_to_noise_ratio(report):
    assert not any(math.isnan(row["signal_to_noise"]) for row in report.rows)


def test_the_mean_baseline_is_omitted_at_one_episode(report):
    assert [row["episodes"] for row in report.rows if row["estimator"] == "mean baseline"] == [2, 8]
    assert "omitted at one episode" in " ".join(str(report).split())


def test_the_report_can_be_printed_in_a_windows_code_page(report, monkeypatch):
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert b"GAE lambda=0" in str(report).encode("cp1252")


def test_the_command_estimates_the_true_gradient_of_a_gymnasium_env(tmp_path):
    output = run_command(
        "gradients CartPole-v1 --env-kwargs max_episode_steps=30 --n-batches 30 --hidden-sizes "
        f"--batch-sizes 4 --folder {tmp_path}"
    )
    text = " ".join(output.stdout.split())
    assert "learned baseline, no γᵗ no 4" in text
    assert "is itself estimated" in text
    assert {path.suffix for path in tmp_path.iterdir()} == {".csv", ".png", ".svg", ".pdf"}
