"""Stable-Baselines3's default PPO on one env: `python sb3_default.py ENV SEED STEPS`.

It reads the seeds of the evaluation episodes from standard input, and prints its record as JSON.
"""

import json
import sys
import time
import warnings

import gymnasium as gym
import numpy as np
import suite
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger


def make_flat_env(name):
    """Return the env `name`, with a nested observation flattened."""
    env = suite.make_env(name)
    # MlpPolicy takes no Tuple or Dict. Flat, each of our envs holds the same numbers.
    is_nested = isinstance(env.observation_space, gym.spaces.Tuple | gym.spaces.Dict)
    return gym.wrappers.FlattenObservation(env) if is_nested else env


def evaluate_greedily(model, name, seeds):
    """Return the return of one greedy episode for each of `seeds`."""
    envs = [make_flat_env(name) for _ in seeds]
    observations = {index: envs[index].reset(seed=seed)[0] for index, seed in enumerate(seeds)}
    returns = np.zeros(len(seeds))
    while observations:
        actions, _ = model.predict(np.array(list(observations.values())), deterministic=True)
        for index, action in zip(list(observations), actions, strict=True):
            observations[index], reward, terminated, truncated, _ = envs[index].step(action)
            returns[index] += reward
            if terminated or truncated:
                del observations[index]
    return returns


if __name__ == "__main__":
    name = sys.argv[1]
    seed = int(sys.argv[2])
    steps = int(sys.argv[3])
    episode_seeds = json.load(sys.stdin)
    warnings.simplefilter("ignore", DeprecationWarning)  # dm_control gives several at each step
    # Its faster settings. Neither changes what it learns.
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    model = PPO("MlpPolicy", make_flat_env(name), seed=seed)
    model.set_logger(Logger(None, []))
    # On one thread this is its wall time on a quiet machine, whatever else is running.
    start = time.process_time()
    model.learn(steps)
    seconds = time.process_time() - start
    print(
        json.dumps(
            {"score": evaluate_greedily(model, name, episode_seeds).mean(), "seconds": seconds}
        )
    )
