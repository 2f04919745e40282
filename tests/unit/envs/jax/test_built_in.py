"""Which Gymnasium envs get a JAX implementation, and how their episodes start and end."""

from dataclasses import replace

import gymnasium as gym
import jax
import numpy as np
import pytest

from policygrad import InputError
from policygrad.envs.jax.built_in import CLASSIC_CONTROL
from policygrad.envs.source import find_env

SAMPLE_COUNT = 4000


@pytest.fixture(scope="module", params=[*CLASSIC_CONTROL, "FrozenLake-v1", "Taxi-v4"])
def started(request):
    """The Gymnasium env, its simulator, and the keys and episodes of `SAMPLE_COUNT` resets."""
    simulator = find_env(request.param).create_simulator()
    keys = jax.random.split(jax.random.key(0), SAMPLE_COUNT)
    return gym.make(request.param), simulator, keys, jax.jit(simulator.reset)(keys)


def test_the_initial_state_distribution_matches_gymnasium(started):
    env, _, _, episodes = started
    expected = np.array([env.reset(seed=seed)[0] for seed in range(SAMPLE_COUNT)], float)
    levels = [0, 0.1, 0.5, 0.9, 1]
    error = np.quantile(episodes.observation[0], levels, 0) - np.quantile(expected, levels, 0)
    assert (np.abs(error) <= 0.06 * np.ptp(expected, axis=0) + 1e-6).all()


def test_the_time_limit_matches_gymnasium(started):
    env, simulator, keys, episodes = started
    elapsed = env.spec.max_episode_steps - 1 - np.arange(SAMPLE_COUNT, dtype=np.int32) % 2
    action = np.zeros((SAMPLE_COUNT, 1), simulator.spaces.actions.dtype)
    _, transition = jax.jit(simulator.step_without_reset)(
        replace(episodes, elapsed=elapsed), action, keys
    )
    assert transition.truncated[:4].tolist() == [True, False, True, False]


def test_an_unmodified_id_is_compiled():
    assert find_env("CartPole-v1").compiled is not None


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (lambda: gym.make("CartPole-v1"), {}),
        ("CartPole-v1", {"compiled": False}),
        ("CartPole-v1", {"kwargs": {"sutton_barto_reward": True}}),
        ("CartPole-v1", {"kwargs": {"max_episode_steps": 20}}),
        ("CartPole-v1", {"wrappers": [gym.wrappers.FlattenObservation]}),
        ("Taxi-v4", {"kwargs": {"fickle_passenger": True}}),
        ("FrozenLake-v1", {"kwargs": {"map_name": None}}),
    ],
)
def test_a_modified_env_is_not_compiled(env, options):
    assert find_env(env, **options).compiled is None


@pytest.mark.parametrize(
    "change",
    [
        {"max_episode_steps": 100},
        {"kwargs": {"sutton_barto_reward": True}},
        {"entry_point": "gymnasium.envs.classic_control.acrobot:AcrobotEnv"},
    ],
)
def test_a_modified_registration_cannot_be_compiled(monkeypatch, change):
    monkeypatch.setitem(gym.registry, "CartPole-v1", replace(gym.spec("CartPole-v1"), **change))
    assert find_env("CartPole-v1").compiled is None
    with pytest.raises(InputError, match="no JAX implementation"):
        find_env("CartPole-v1", compiled=True)
