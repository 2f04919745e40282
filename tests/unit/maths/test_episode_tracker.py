import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policygrad.maths.episode_tracker import (
    CONTINUES,
    ENDED,
    OUTCOME_WIDTH,
    PARTIAL,
    EpisodeTracker,
    Timeline,
    accumulate_in_numpy,
)

IS_SUMMED = np.array([True, False])
STEPS = st.lists(st.tuples(st.integers(-9, 9), st.booleans(), st.booleans()), min_size=1)


def track(rewards, is_step, done, outcomes=None, block_size=1000):
    """Return (return, length, info sum, final info) of each episode of one env."""
    rewards = np.array(rewards, float)
    outcome = np.zeros((len(rewards), OUTCOME_WIDTH))
    for row, values in (outcomes or {}).items():
        outcome[row] = values
    columns = [rewards, np.array(is_step), np.array(done), outcome, np.c_[rewards, rewards]]
    tracker = EpisodeTracker(np.zeros((1, 4)))
    episodes = []
    for start in range(0, len(rewards), block_size):
        timeline = Timeline(*(x[start : start + block_size, None] for x in columns))
        tracker, scores = tracker.update(timeline, IS_SUMMED, accumulate_in_numpy)
        table = np.dstack([scores.returns, scores.lengths, scores.info])
        episodes += map(tuple, table[scores.has_ended].tolist())
    return episodes


@given(STEPS, st.integers(1, 8))
def test_scores_equal_those_of_a_plain_loop_for_any_block_size(steps, block_size):
    expected = []
    episode = []
    for reward, is_step, done in steps:
        episode += [reward] * is_step
        if is_step and done:
            expected.append((sum(episode), len(episode), sum(episode), reward))
            episode = []
    rewards, is_step, done = np.array(steps).T
    is_step = is_step.astype(bool)
    assert track(rewards * is_step, is_step, is_step & (done > 0), None, block_size) == expected


def test_a_lost_life_ends_no_episode():
    outcomes = {0: (0, 0, 0, CONTINUES)}
    assert track([1, 2], [True, True], [True, True], outcomes) == [(3, 2, 3, 2)]


def test_an_episode_without_steps_has_its_reward():
    outcomes = {0: (0, 0, 0, ENDED)}
    assert track([5, 1], [False, True], [False, True], outcomes) == [(5, 0, 0, 0), (1, 1, 1, 1)]


@pytest.mark.parametrize(("length", "expected"), [(2, 50), (8, 50), (1, 2)])
def test_a_monitor_is_used_only_if_it_counted_every_step(length, expected):
    assert track([1, 1], [True, True], [False, True], {1: (50, length, 0, 0)})[0][0] == expected


def test_a_partial_game_without_a_monitor_has_no_score():
    assert track([9, 1], [True, True], [True, True], {0: (0, 0, 0, PARTIAL)}) == [(1, 1, 1, 1)]
