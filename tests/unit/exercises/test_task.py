import pytest

from policygrad.exercises.task import enumerate_episodes


def test_the_probabilities_of_the_episodes_sum_to_one():
    assert sum(episode.probability for episode in enumerate_episodes()) == pytest.approx(1)
