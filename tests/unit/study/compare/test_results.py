import numpy as np
import pytest
from unit.study.factories import create_entry

from policygrad import InputError
from policygrad.study.compare.entries import Entry
from policygrad.study.compare.records import Run
from policygrad.study.compare.results import Study


@pytest.fixture
def entry():
    """One run with training returns but no evaluations, and one failed run."""
    curve = {"timesteps": [10, 30], "seconds": [0, 2], "episodes": [5, 20], "mean_reward": [9, 7]}
    return Entry("env", "label", [Run(seed=0, score=1, curve=curve), Run(seed=1, error="lost")])


def test_a_curve_uses_no_later_point(entry):
    steps, estimate = entry.estimate_curve("mean_reward", np.array([5, 10, 29, 30]))
    assert steps.tolist() == [10, 29, 30]
    assert estimate.value.tolist() == [9, 9, 7]


def test_the_summary_counts_failed_runs_separately(entry):
    study = Study([entry], 30, 1)
    (row,) = study.summary()
    assert (row["seeds"], row["failed"]) == (1, 1)
    assert "1 (1 failed)" in str(study)
    assert "label on env, seed 1: lost" in str(study)


def test_the_cost_to_a_target_is_that_of_the_first_point_with_enough_episodes(entry):
    (row,) = Study([entry], 30, 1, {"env": 6}).summary()
    assert (row["steps_to_target"], row["seconds_to_target"]) == (30, 2)


def test_a_mean_over_few_episodes_does_not_reach_a_target(entry):
    (row,) = Study([entry], 30, 1, {"env": 8}).summary()
    assert row["reached"] == 0


def test_an_unknown_metric_gets_a_suggestion(entry):
    with pytest.raises(InputError, match="Did you mean 'episodes'"):
        Study([entry], 30, 1).curves(["epsiodes"])


@pytest.mark.parametrize(("seed_count", "has_note"), [(4, True), (5, False)])
def test_a_note_explains_missing_intervals(seed_count, has_note):
    study = Study([create_entry(range(seed_count))], 100, 1)
    assert ("An interval needs 5 finished seeds" in str(study)) == has_note


def test_equal_final_scores_are_ranked_by_training_average():
    slow = create_entry([9] * 5, label="slow", solved_at=80)
    fast = create_entry([9] * 5, label="fast", solved_at=20)
    (row,) = Study([slow, fast], 100, 1).improvements()
    assert (row["label"], row["probability"], row["sooner"]) == ("fast", 0.5, 1)


def test_with_many_labels_only_the_best_is_compared():
    entries = [create_entry([score], label=str(score)) for score in range(13)]
    rows = Study(entries, 100, 1).improvements()
    assert [row["label"] for row in rows] == ["12"] * 12


def test_printing_escapes_control_characters():
    study = Study([create_entry([1], label="\x1b[2J")], 100, 1)
    assert r"\x1b[2J" in str(study)
    assert "\x1b" not in str(study)
