"""The two kinds of batch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policygrad import Config, InputError, Needs
from policygrad.collectors.batch_spec import EpisodeBatchSpec, StepBatchSpec, create_batch_spec
from policygrad.collectors.memory_budget import MemoryBudget

pytestmark = pytest.mark.quick


def create_spec(n_envs=4, n_agents=1, **needs):
    return create_batch_spec(Needs(**needs), Config(n_envs=n_envs), 100, n_agents, MemoryBudget(64))


@pytest.mark.parametrize(
    ("needs", "expected"),
    [
        ({"n_steps": 8, "n_episodes": 3}, StepBatchSpec),
        ({"n_steps": 8, "group_size": 2}, EpisodeBatchSpec),
        ({"n_episodes": 3}, EpisodeBatchSpec),
        ({"steps_per_batch": 50}, EpisodeBatchSpec),
    ],
)
def test_first_size_in_needs_decides_the_kind(needs, expected):
    assert type(create_spec(**needs)) is expected


@given(st.integers(1, 50), st.integers(1, 9), st.integers(1, 3))
def test_quotas_are_even_and_cover_the_episodes_in_whole_games(episode_count, n_envs, n_agents):
    spec = create_spec(n_envs, n_agents, n_episodes=episode_count)
    quotas = spec.compute_quotas(np.array(episode_count))
    assert episode_count <= quotas.sum() < episode_count + n_agents
    assert np.ptp(quotas) <= 1
    assert not np.ptp(quotas.reshape(n_envs, n_agents), axis=1).any()


def test_episode_count_aims_for_steps_per_batch():
    spec = create_spec(steps_per_batch=1000)
    assert spec.compute_next_episode_count(np.array(200), np.array(4)) == 20


def test_group_size_must_divide_the_envs():
    with pytest.raises(InputError, match="n_envs=4 does not split into groups of 3"):
        create_spec(group_size=3)
