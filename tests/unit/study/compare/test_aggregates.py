import pytest
from unit.study.factories import create_entry

from policygrad.study.compare.results import Study


@pytest.fixture(scope="module")
def study():
    """Normalised, its scores are 0, ½, ½, 1 and ½, ½, 1½, 1½ and 1, 1, 1, 1, from step 50 on."""
    entries = [
        create_entry([0, 10, 10, 20], env="a"),
        create_entry([1, 1, 3, 3], env="b"),
        create_entry([2, 2, 2, 2], env="c"),
        create_entry([5], env="a", label="only on one env"),
    ]
    return Study(entries, 100, 1, score_ranges={"b": (0, 2)})


def test_a_score_range_is_given_or_derived_from_the_scores(study):
    assert study.over_envs.ranges == {"a": (0, 20), "b": (0, 2), "c": (0, 2)}


def test_a_label_that_lacks_an_env_is_excluded(study):
    assert study.over_envs.labels == ["label"]


def test_the_statistics_equal_known_values(study):
    actual = {row["statistic"]: row["value"] for row in study.aggregates()}
    expected = {"iqm": 5 / 6, "mean": 5 / 6, "median": 1, "optimality_gap": 1 / 4}
    assert actual == pytest.approx(expected | {"training_average": 0.51 * 5 / 6})


def test_the_performance_profile_equals_known_values(study):
    fractions = {row["threshold"]: row["share"] for row in study.profiles()}
    actual = [fractions[threshold] for threshold in (0, 0.5, 0.52, 1)]
    assert actual == pytest.approx([1, 11 / 12, 7 / 12, 7 / 12])


def test_printing_includes_the_statistics(study):
    assert "optimality gap" in str(study)
