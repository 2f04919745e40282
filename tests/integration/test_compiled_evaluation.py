"""Evaluating a compiled env inside XLA."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import Scripted, create_small_config

from policygrad import EnvError, Trainer, as_gymnasium


class LongEpisodeEnv:
    """Its returns are sums of up to 3,000 large rewards, which float32 would round."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))
    max_episode_steps = 3000

    def reset(self, key):
        state = jax.random.normal(key, (1,))
        return state, state

    def step(self, key, state, action):
        terminated = jax.random.uniform(key) < 1e-3
        reward = 1000.1 + state[0] + action[0]
        return state, state, reward, terminated, False, {"success": state[0] > 0}


@pytest.fixture(scope="module")
def trainer():
    return Trainer("a2c", LongEpisodeEnv(), config=create_small_config("a2c"))


def test_the_scores_equal_those_of_the_gymnasium_form(trainer):
    compiled = trainer.evaluate(3)
    host = trainer.evaluate(3, env=as_gymnasium(LongEpisodeEnv()))
    assert compiled["returns"] == pytest.approx(host["returns"], rel=1e-7)
    assert compiled["lengths"] == host["lengths"]
    assert compiled["success_rate"] == host["success_rate"]


def test_more_episodes_start_with_the_same_ones(trainer):
    assert trainer.evaluate(300)["lengths"][:3] == trainer.evaluate(3)["lengths"]


def test_sampled_actions_give_other_returns(trainer):
    assert trainer.evaluate(3, deterministic=False)["returns"] != trainer.evaluate(3)["returns"]


def test_an_invalid_reward_is_reported_with_its_step():
    env = Scripted(reward=lambda xp, time, action: xp.where(time == 6, np.nan, 1), length=9)
    with pytest.raises(EnvError, match=r"copy 0\) failed at step 7: reward is nan"):
        Trainer("a2c", env).evaluate(2)
