"""Invalid arguments of `compare`. With 10⁹ steps, a run that started would not end."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest

from policygrad import InputError, compare

ARGUMENTS = {"algorithms": ["ppo", "vpg"], "envs": "CartPole-v1", "total_timesteps": 10**9}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algorithms": ["ppo", "vgp"]}, "Did you mean 'vpg'"),
        ({"algorithms": ["ppo", "PPO"]}, "must be distinct; got 'ppo' twice"),
        ({"envs": ["CartPole-v1", "Acrobat-v1"]}, "Did you mean 'Acrobot-v1'"),
        ({"vary": {"gamma": [0.9, 2]}}, "ppo gamma=2 on CartPole-v1: gamma=2 is not allowed"),
        ({"vary": {"gamma": 0.9}}, "must be a non-empty list of values; got 0.9"),
        ({"vary": {"gamma": np.array(0.9)}}, "must be a non-empty list of values"),
        ({"vary": {"gamma": [0.9]}, "config": {"gamma": 1}}, "in both config and vary"),
        ({"config": {"cg_steps": 1}}, "belongs to TRPO"),
        ({"vary": {"n_envs": range(1, 10**9)}}, "cells; the limit is 1,000"),
        ({"baselines": {"rule": lambda _: 7}}, "'rule' returned an invalid action"),
        ({"baselines": {"ppo": lambda _: 0}}, "got 'ppo' for both"),
        ({"seeds": [1, 1]}, "seeds must be distinct; got 1 more than once"),
        ({"score_ranges": {"Cartpole": (0, 1)}}, "Did you mean 'CartPole-v1'"),
        ({"score_ranges": {"CartPole-v1": (1, 1)}}, r"must be \(low, high\)"),
        ({"eval_env": "Acrobot-v1"}, "does not fit this agent"),
        ({"eval_env": {"CartPol": "CartPole-v1"}}, "Unknown env label in eval_env"),
        ({"eval_env": "CartPole-v1", "eval_episodes": 0}, "requires eval_episodes"),
        ({"eval_env": gym.make("CartPole-v1")}, "Pass a function that creates it"),
        ({"executor": ProcessPoolExecutor}, "must be a Dask scheduler's address"),
        ({"executor": ThreadPoolExecutor(1), "n_jobs": 2}, "n_jobs is for local runs"),
    ],
)
def test_an_invalid_argument_is_rejected_before_anything_is_written(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        compare(**ARGUMENTS | changes, folder=tmp_path / "study")
    assert not (tmp_path / "study").exists()


def test_keep_agents_requires_a_directory():
    with pytest.raises(InputError, match="keep_agents=True requires folder"):
        compare(**ARGUMENTS, keep_agents=True)
