"""Greedy scores on Gymnasium's own envs, with default settings unless stated."""

import argparse
import copy
import statistics
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from timing import get_peak_megabytes

from policygrad import Trainer

BUDGETS = {"ppo": 1e5, "trpo": 1e5, "vpg": 3e5, "a2c": 5e5, "reinforce": 1e6}
PPO_AS_VPG = {
    "n_epochs": 1,
    "clip_eps": 1.0,
    "n_steps": 2048,
    "learning_rate": 3e-4,
    "gamma": 0.99,
    "gae_lambda": 1.0,
}


def print_scores(name, algorithm, env, steps, seeds, n_episodes=100, **options):
    """Train one agent for each seed, and print their greedy scores."""
    scores = []
    start = time.perf_counter()
    for seed in seeds:
        with Trainer(algorithm, env, seed=seed, **options) as trainer:
            trainer.train(steps)
            scores.append(trainer.evaluate(n_episodes)["mean_reward"])
    listed_scores = " ".join(f"{score:.4g}" for score in scores)
    print(
        f"{name}, {algorithm}, {steps:,.0f} steps: mean {statistics.fmean(scores):.4g} "
        f"({listed_scores}), "
        f"{time.perf_counter() - start:.0f} s",
        flush=True,
    )


def score_cartpole():
    print_scores(
        "CartPole-v1 configured as VPG", "ppo", "CartPole-v1", 1e5, range(42, 47), config=PPO_AS_VPG
    )
    for algorithm, steps in BUDGETS.items():
        print_scores("CartPole-v1", algorithm, "CartPole-v1", steps, range(10))


def score_inverted_pendulum():
    for algorithm, steps in BUDGETS.items():
        print_scores(
            "InvertedPendulum-v5", algorithm, "InvertedPendulum-v5", min(steps, 3e5), range(3), 10
        )


class Echo(gym.Env):
    """Observes a random member of a space. The reward is the action's similarity to it."""

    def __init__(self, space):
        self.observation_space = self.action_space = copy.deepcopy(space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.action_space.seed(seed)
        self.target = self.action_space.sample()
        return self.observe(), {}

    def observe(self):
        return self.target

    def step(self, action):
        return (
            self.observe(),
            compute_similarity(self.action_space, action, self.target),
            True,
            False,
            {},
        )


class Corner(Echo):
    """Shows a bright square in a noisy image. The reward is 1 for naming its corner."""

    def __init__(self):
        super().__init__(spaces.Discrete(4))
        self.observation_space = spaces.Box(0, 255, (16, 16, 3), np.uint8)

    def observe(self):
        image = self.np_random.integers(128, size=(16, 16, 3), dtype=np.uint8)
        image[self.target // 2 * 8 :, self.target % 2 * 8 :][:8, :8] += 127
        return image


def compute_similarity(space, action, target):
    """Return how closely `action` matches `target`, from 0 to 1."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return statistics.fmean(
            compute_similarity(space[key], action[key], target[key]) for key in keys
        )
    if isinstance(space, spaces.Box):
        return float(np.mean(1 - np.abs(action - target) / (space.high - space.low)))
    return float(np.mean(action == target))


def score_space_kinds():
    kinds = {
        "Box": spaces.Box(100, 200, (2, 2)),
        "Discrete": spaces.Discrete(5, start=-2),
        "MultiDiscrete": spaces.MultiDiscrete([[2, 3], [4, 2]]),
        "MultiBinary": spaces.MultiBinary((2, 3)),
        "Tuple": spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)]),
        "Dict": spaces.Dict(a=spaces.Box(0, 1), b=spaces.Dict(c=spaces.Discrete(3))),
    }
    for name, space in kinds.items():
        print_scores(f"Echo of {name}", "ppo", Echo, 4e4, [0], env_kwargs={"space": space})
    print_scores("Corner of an image", "ppo", Corner, 1.2e4, [0])


def score_taxi():
    print_scores("Taxi-v4, masked", "ppo", "Taxi-v4", 5e5, range(3))


def score_breakout():
    import gymnax  # needs a venv of its own, since it caps JAX and Gymnasium

    print_scores("Breakout-MinAtar", "ppo", gymnax.make("Breakout-MinAtar"), 1e6, [0])


def measure_pong():
    trainer = Trainer("ppo", "ALE/Pong-v5")
    start = time.perf_counter()
    steps = trainer.train(20_000)["timesteps"]
    speed = steps / (time.perf_counter() - start)
    peak = get_peak_megabytes()
    print(f"ALE/Pong-v5, ppo: {steps:,} steps at {speed:,.0f} steps/s, peak memory {peak:,.0f} MB")


if __name__ == "__main__":
    suites = {
        "cartpole": score_cartpole,
        "inverted_pendulum": score_inverted_pendulum,
        "space_kinds": score_space_kinds,
        "taxi": score_taxi,
        "breakout": score_breakout,
        "pong": measure_pong,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=suites)
    for name in parser.parse_args().suites:
        suites[name]()
