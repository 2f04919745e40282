"""The defaults and presets reach a score, on several seeds and at any scale."""

import runpy

import gymnasium as gym
import numpy as np
import pytest
from support import (
    ALGORITHMS,
    EXAMPLES,
    Scripted,
)

from policygrad import (
    Trainer,
    compare,
    tuned_presets,
)

pytestmark = pytest.mark.optimized
# Steps, and a training return on CartPole that they reach. A random policy earns 22.
THRESHOLDS = {
    "reinforce": (80_000, 80),
    "vpg": (60_000, 200),
    "a2c": (50_000, 200),
    "ppo": (40_000, 180),
    "trpo": (40_000, 180),
    "epg": (60_000, 250),
}
Recall, LeakySum = map(runpy.run_path(str(EXAMPLES / "memory.py")).get, ("Recall", "LeakySum"))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_learns_cartpole_on_every_seed(algorithm):
    steps, threshold = THRESHOLDS[algorithm]
    (entry,) = compare(
        algorithm, "CartPole-v1", total_timesteps=steps, seeds=3, eval_episodes=0
    ).entries
    assert len(entry.scores) == 3
    assert min(run.curve["mean_reward"][-1] for run in entry.runs) > threshold


@pytest.mark.parametrize(
    ("algorithm", "steps", "config"),
    [
        ("ppo", 80_000, {}),
        ("ppo", 80_000, {"action_distribution": "squashed"}),
        ("ppo", 80_000, {"action_distribution": "beta", "layer_norm": True}),
        ("epg", 25_000, {}),
    ],
)
def test_continuous_actions_are_learned_on_every_seed(algorithm, steps, config):
    options = {"total_timesteps": steps, "seeds": 3, "eval_episodes": 0, "config": config}
    (entry,) = compare(algorithm, "Pendulum-v1", **options).entries
    assert len(entry.scores) == 3
    assert min(entry.scores) > -700  # a random policy earns -1200


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_learning_is_robust_to_reward_and_observation_units(algorithm):
    def measure_length(factor, shift):
        def make():
            env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda x: x * factor)
            space = gym.spaces.Box(-np.inf, np.inf, (4,))
            return gym.wrappers.TransformObservation(env, lambda x: x + shift, space)

        metrics = Trainer(algorithm, make).train(THRESHOLDS[algorithm][0] // 3)
        assert metrics["mean_reward"] == pytest.approx(factor * metrics["mean_length"], rel=1e-3)
        return metrics["mean_length"]

    plain, *others = (measure_length(*x) for x in ((1, 0), (1000, 0), (0.001, 0), (1, 1000)))
    assert plain > 60
    assert min(others) > 0.75 * plain


def test_tuned_ppo_solves_continuous_mountain_car():
    env = "MountainCarContinuous-v0"
    trainer = Trainer("ppo", env, preset="tuned")
    trainer.train(tuned_presets()["ppo"][env]["total_timesteps"])
    assert trainer.evaluate()["mean_reward"] > 88


@pytest.mark.parametrize(
    ("algorithm", "config"),
    [
        ("reinforce", {}),
        ("vpg", {"baseline": "mean", "average": "episodes", "discount_gradient": True}),
    ],
)
def test_textbook_presets_learn_on_every_seed(algorithm, config):
    options = {"total_timesteps": 300_000, "seeds": 5, "eval_episodes": 0}
    (entry,) = compare(
        algorithm, "CartPole-v1", preset="textbook", config=config, **options
    ).entries
    assert min(entry.scores) > 120


@pytest.mark.parametrize("algorithm", ["a2c", "ppo", "trpo"])
def test_thousands_of_envs_keep_a_solved_task(algorithm):
    trainer = Trainer(algorithm, "CartPole-v1", config={"n_envs": 2048})
    trainer.train(2e6)
    for _ in range(4):
        trainer.train(5e5)
        assert trainer.evaluate(10)["mean_reward"] > 400


def test_reinforce_keeps_a_solved_task():
    env = Scripted(reward=lambda xp, time, action: 2 - abs(action[0] - 0.5), length=1)
    env.action_space = type(env.observation_space)(-2, 2, (1,))
    trainer = Trainer("reinforce", env)
    seen = []
    trainer.train(60_000, callbacks=[lambda metrics, _: seen.append(metrics["mean_reward"])])
    assert min(seen[len(seen) // 2 :]) > 1.9


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_recalls_a_cue_after_ten_steps(algorithm):
    memory = "lstm" if algorithm in ("reinforce", "trpo") else "gru"
    config = {"memory": memory, "memory_size": 16, "hidden_sizes": [16]}
    trainer = Trainer(algorithm, Recall(), config=config)
    trainer.train(300_000, callbacks=[lambda metrics, _: not metrics["mean_reward"] > 0.95])
    assert trainer.evaluate(50)["mean_reward"] == 1
