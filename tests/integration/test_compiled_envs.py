"""Compiled envs with expensive resets, or with parameters that follow a curriculum."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from support import NO_NORMALIZATION, Spy, create_small_config

from policygrad import InputError, Trainer

ENV_COUNT = 32


class ExpensiveResetEnv:
    """Observes its random start value, computed in a loop, and its age. 10% of steps terminate."""

    observation_space = spaces.Box(0, 9, (2,))
    action_space = spaces.Discrete(2)
    episode_info = ("age",)

    def __init__(self, start_values):
        self.record_start = lambda start: jax.debug.callback(start_values.append, start)

    def reset(self, key):
        start = jax.lax.fori_loop(0, 3, lambda _, value: value + 1, jax.random.uniform(key))
        self.record_start(start)
        return (start, jnp.float32(0)), jnp.array([start, 0])

    def step(self, key, state, action):
        start, age = state
        age += 1
        terminated = jax.random.uniform(key) < 0.1
        info = {"age": age, "one": 1}
        return (start, age), jnp.array([start, age]), 1.0 * action, terminated, False, info


@pytest.fixture(scope="module")
def expensive_run():
    start_values = []
    spy = Spy()
    config = {"n_steps": 20, "n_envs": ENV_COUNT, **NO_NORMALIZATION}
    metrics = Trainer(spy, ExpensiveResetEnv(start_values), config=config).train(1)
    (rollout,) = spy.rollouts
    return SimpleNamespace(start_values=start_values, metrics=metrics, rollout=rollout)


def test_each_expensive_reset_is_computed_once_and_used(expensive_run):
    reset_count = len(expensive_run.start_values)
    assert reset_count == ENV_COUNT + expensive_run.metrics["episodes"] < 160
    assert len(set(map(float, expensive_run.start_values))) == reset_count


def test_only_finished_envs_are_reset(expensive_run):
    rollout = expensive_run.rollout
    start, age = np.moveaxis(rollout.observation[0], -1, 0)
    np.testing.assert_array_equal(age[1:] == 0, rollout.done[:-1])
    np.testing.assert_array_equal(start[1:] != start[:-1], rollout.done[:-1])


def test_episode_info_is_averaged_over_final_steps_only(expensive_run):
    rollout = expensive_run.rollout
    final_ages = rollout.observation[0][..., 1][rollout.done] + 1
    assert expensive_run.metrics["info/age"] == pytest.approx(final_ages.mean())
    assert expensive_run.metrics["info/one"] == 1


class ParameterizedBandit:
    """Its reward is `reward` × `repeats`, where the integer `repeats` is static."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)
    max_episode_steps = 1

    def __init__(self, traces):
        self.env_params = {"reward": 1.0, "repeats": 1}
        self.record_trace = lambda: traces.append(None)

    def reset(self, key):
        return jnp.zeros(()), 0

    def step(self, key, state, action):
        self.record_trace()
        reward = sum(self.env_params["reward"] for _ in range(self.env_params["repeats"]))
        return state, 0, reward, True, False, {"reward": reward}


@pytest.fixture(scope="module")
def bandit_run():
    """A trainer whose training and evaluation programs are compiled, its env, and its traces."""
    traces = []
    env = ParameterizedBandit(traces)
    trainer = Trainer("a2c", env, config=create_small_config("a2c"))
    trainer.train(1)
    assert trainer.evaluate(1)["mean_reward"] == 1
    return trainer, env, traces


def test_a_float_parameter_applies_from_the_next_update_without_tracing(bandit_run):
    trainer, _, traces = bandit_run
    trace_count = len(traces)
    rewards = []

    def increase_reward(metrics, trainer):
        rewards.append(metrics["info/reward"])
        trainer.set_env_params({"reward": len(rewards) + 1.0, "repeats": 1})

    trainer.set_env_params({"reward": 1.0, "repeats": 1})
    trainer.train(5 * 64, callbacks=[increase_reward])
    assert rewards == [1, 2, 3, 4, 5]
    assert len(traces) == trace_count


def test_a_float_parameter_can_be_modified_in_place_without_tracing(bandit_run):
    trainer, env, traces = bandit_run
    trace_count = len(traces)
    env.env_params["reward"] = 0.5
    assert trainer.train(1)["info/reward"] == trainer.evaluate(1)["mean_reward"] == 0.5
    assert len(traces) == trace_count


def test_parameters_of_another_structure_are_rejected(bandit_run):
    trainer, _, _ = bandit_run
    with pytest.raises(InputError, match="should have the parts"):
        trainer.set_env_params({"rewrad": 2.0, "repeats": 1})


def test_a_changed_static_parameter_takes_effect(bandit_run):
    trainer, env, _ = bandit_run
    env.env_params.update(reward=0.5, repeats=3)
    assert trainer.train(1)["info/reward"] == trainer.evaluate(1)["mean_reward"] == 1.5
