"""Playing a compiled env inside XLA."""

import jax
import numpy as np
import pytest
from support import Scripted, create_network

from policygrad.collectors.compiled import CompiledPlayer, start_envs
from policygrad.envs.source import find_env
from policygrad.networks.distributions import Head
from policygrad.networks.models import Policy

KEY_DATA = np.arange(4, dtype=np.uint32).reshape(2, 2)


@pytest.fixture(scope="module")
def player():
    """A player of episodes of 20 steps, whose observation is the step count."""
    source = find_env(Scripted(lambda xp, time: time, length=20))
    network = create_network(source.spaces.observations.inputs, (), 2)
    return CompiledPlayer(
        source.create_simulator(), Policy(network, None, Head(((1, 2),), 0)), (None,)
    )


@pytest.fixture(scope="module")
def play_episodes(player):
    def play(quotas):
        return player.play_episodes(start_envs(player.simulator, KEY_DATA), None, quotas, 1, 64)

    return jax.jit(play)


def test_step_rollout_keeps_the_final_observation_and_then_resets(player):
    play = jax.jit(lambda: player.play_steps(start_envs(player.simulator, KEY_DATA), None, 21))
    _, _, rollout = play()
    assert rollout.observation[0][18:, 0, 0].tolist() == [18, 19, 0]
    assert rollout.next_observation[0][18:, 0, 0].tolist() == [19, 20, 1]
    assert rollout.terminated[18:, 0].tolist() == [False, True, False]


def test_each_env_plays_its_quota_of_episodes(play_episodes):
    _, rollout, has_overflowed = play_episodes(np.array([3, 1]))
    assert rollout.lengths.tolist() == [60, 20]
    assert not has_overflowed


def test_episodes_beyond_the_buffer_report_an_overflow(play_episodes):
    _, _, has_overflowed = play_episodes(np.array([4, 1]))
    assert has_overflowed
