"""Envs, algorithms and options that the tests of `compare` and `tune` share."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import gymnasium as gym
import jax
import numpy as np
import pytest
from support import Scripted, create_small_config

from policygrad import A2C, compare
from policygrad.study.reporting import report

ONE_UPDATE = {
    "total_timesteps": 64,
    "seeds": 1,
    "config": create_small_config("a2c"),
    "eval_episodes": 1,
}


class ConstantAction(A2C):
    """Sets its continuous action to its `vf_coef`, and prints each time that it is traced."""

    def update(self, config, agent, rollout, key):
        print("traced")

        def create_weights(array):
            is_output_bias = array.shape == (1,)
            return 0 * array + config.vf_coef if is_output_bias else 0 * array

        network = jax.tree.map(create_weights, agent.policy.network)
        network = replace(network, log_std=0 * network.log_std - 5)
        return agent._replace(policy=replace(agent.policy, network=network)), {}


def create_constant_env(reward):
    """Return an env with episodes of one step, which all have `reward`."""
    return Scripted(reward=lambda *_: reward, length=1)


def create_bandit_env():
    """Return an env with episodes of one step, whose reward is the action, 0 or 1."""
    return Scripted(reward=lambda xp, time, action: 1.0 * action, length=1)


def create_continuous_env(compute_reward):
    """Return an env with episodes of one step, whose reward is a function of a scalar action."""
    env = Scripted(reward=lambda xp, time, action: compute_reward(action[0]), length=1)
    env.action_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    return env


def get_scores(study):
    return [run["score"] for run in study.runs()]


def compare_in_thread(*arguments, **options):
    """Call `compare` on a thread executor, so that a host env needs no new process."""
    with ThreadPoolExecutor(1) as executor:
        return compare(*arguments, executor=executor, **options)


@contextlib.contextmanager
def skip_figures():
    """Write reports without their figures, which take seconds to draw."""
    with pytest.MonkeyPatch.context() as patch:
        for name in "draw_returns", "draw_diagnostics", "draw_aggregates":
            patch.setattr(report, name, lambda *_: {})
        yield
