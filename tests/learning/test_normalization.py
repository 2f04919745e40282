"""Runs that learn only if observations and rewards are normalised well."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from integration.signal_tasks import (
    FAINT_SIGNALS,
    FINE_TUNING_CASES,
    ClassificationEnv,
    assert_served_labels,
    compute_sign_accuracy,
    train_on_constant_inputs,
    train_on_varying_inputs,
)
from support import ALGORITHMS

from policygrad import PolicygradWarning, Trainer

# Training stops at a perfect score, since a solved policy drifts.
STOP_WHEN_SOLVED = {"eval_every": 2000, "eval_episodes": 200, "target_score": 1}


class OutlierWrapper(gym.Wrapper):
    """Corrupts one observation and one reward."""

    step_count = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.step_count += 1
        if self.step_count == 250:
            observation = observation + 1e6
        if self.step_count == 300:
            reward = -1e6
        return observation, reward, *rest


def observe_board(label, rng):
    cells = rng.integers(3, size=(8, 8), dtype=np.uint8)
    cells[3, 4] = label
    return cells


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_learns_cartpole_despite_outliers(algorithm):
    trainer = Trainer(algorithm, lambda: OutlierWrapper(gym.make("CartPole-v1")))
    with pytest.warns(PolicygradWarning, match=r"is -?1e\+06"):
        assert trainer.train(30_000)["mean_length"] > 60


@pytest.mark.parametrize("name", FAINT_SIGNALS)
def test_a_faint_signal_is_learned_and_served(name, tmp_path):
    space, observe = FAINT_SIGNALS[name]
    trainer = Trainer("ppo", lambda: ClassificationEnv(space, observe), monitor=STOP_WHEN_SOLVED)
    assert trainer.train(4000)["eval_mean_reward"] == 1
    assert_served_labels(trainer, space, observe, 2, tmp_path)


def test_a_board_of_small_codes_is_learned_and_served(tmp_path):
    space = spaces.Box(0, 255, (8, 8), np.uint8)
    trainer = Trainer(
        "ppo", lambda: ClassificationEnv(space, observe_board, 3), monitor=STOP_WHEN_SOLVED
    )
    assert trainer.train(20_000)["eval_mean_reward"] == 1
    assert_served_labels(trainer, space, observe_board, 3, tmp_path)


@pytest.mark.parametrize("case_name", FINE_TUNING_CASES)
def test_an_input_that_was_constant_can_be_learned(case_name):
    trainer = train_on_constant_inputs(case_name)
    train_on_varying_inputs(trainer)
    trainer.set_env_params({"scale": 0.01, "target": np.int32(5)})
    trainer.train(60_000)
    assert compute_sign_accuracy(trainer, target=5) > 0.95
