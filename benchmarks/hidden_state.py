"""Tasks that hide part of their state: greedy scores on seeds 100 to 104, by default settings."""

import argparse
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from timing import get_peak_megabytes

from policygrad import Trainer, compare
from policygrad.algorithms import ALGORITHMS

SEEDS = range(100, 105)
GRU = {"memory": "gru"}


def print_scores(algorithms, env, steps, **options):
    """Run a study, and print each entry's mean and per-seed scores."""
    study = compare(
        algorithms, env, total_timesteps=steps, seeds=SEEDS, eval_episodes=100, **options
    )
    for entry in study.entries:
        scores = ", ".join(f"{score:.4g}" for score in entry.scores)
        print(
            f"{entry.env}, {entry.label}, {steps:,.0f} steps: {entry.scores.mean():.4g} ({scores})"
        )
    print(*study.failures, sep="\n", end="", flush=True)


def hide_velocities(env_id, position_indices):
    """Return a named env factory whose observation holds only `position_indices`."""

    def make_env():
        env = gym.make(env_id)
        space = spaces.Box(-np.inf, np.inf, (len(position_indices),))
        return gym.wrappers.TransformObservation(env, lambda x: x[position_indices], space)

    return {f"{env_id} without velocities": make_env}


def score_cartpole():
    print_scores(
        "ppo", hide_velocities("CartPole-v1", [0, 2]), 1e5, vary={"memory": ["gru", "lstm", None]}
    )


def score_pendulum():
    print_scores(
        "ppo", hide_velocities("Pendulum-v1", [0, 1]), 5e5, vary={"memory": ["gru", "lstm"]}
    )


def score_repeat_first():
    print_scores("ppo", "popgym:popgym-RepeatFirstEasy-v0", 3e5, vary={"memory": ["gru", "lstm"]})


def score_minigrid():
    def make_env():
        from minigrid.wrappers import ImgObsWrapper

        return ImgObsWrapper(gym.make("MiniGrid-MemoryS7-v0"))

    print_scores("ppo", {"MiniGrid-MemoryS7-v0": make_env}, 3e5, config=GRU)


def score_recall():
    env = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "memory.py"))["Recall"]()
    print_scores(list(ALGORITHMS), env, 1e5, vary={"memory": ["gru", "lstm"]})


def compare_windows():
    vary = {"memory_window": [8, 128]}
    print_scores("ppo", hide_velocities("CartPole-v1", [0, 2]), 1e5, config=GRU, vary=vary)
    print_scores("ppo", "popgym:popgym-RepeatFirstEasy-v0", 3e5, config=GRU, vary=vary)


class RandomPendulum:
    """Pendulum-v1's equations, with a mass, length and side wind that each episode draws anew."""

    observation_space = spaces.Dict(
        sensors=spaces.Box(-8, 8, (3,)), physics=spaces.Box(-2, 2, (3,))
    )
    action_space = spaces.Box(-2, 2, (1,))
    max_episode_steps = 200

    def reset(self, key):
        low, high = jnp.array([[-np.pi, -1, 0.5, 0.6, -2], [np.pi, 1, 1.5, 1.4, 2]])
        state = jax.random.uniform(key, (5,), minval=low, maxval=high)
        return state, self.observe(state)

    def step(self, key, state, torque):
        angle, speed, mass, length, wind = state
        tilt = (angle + np.pi) % (2 * np.pi) - np.pi
        cost = tilt**2 + 0.1 * speed**2 + 0.001 * torque[0] ** 2
        push = 15 / length * jnp.sin(angle) + wind * jnp.cos(angle)
        speed = jnp.clip(speed + 0.05 * (push + 3 * torque[0] / (mass * length**2)), -8, 8)
        state = state.at[:2].set(jnp.array([angle + 0.05 * speed, speed]))
        return state, self.observe(state), -cost, False, False

    def observe(self, state):
        sensors = jnp.array([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])
        return {"sensors": sensors, "physics": state[2:]}


def compare_critic_inputs():
    variants = {
        "critic sees the sensors": {"policy_inputs": "sensors", "critic_inputs": "sensors"},
        "critic sees the physics too": {"policy_inputs": "sensors"},
        "both see everything": {},
    }
    for steps in 5e4, 3e5:
        variant = {k: {"algorithm": "ppo", "config": x} for k, x in variants.items()}
        print_scores(variant, RandomPendulum(), steps, eval_seed=0)


def print_peak_memory(algorithm, window):
    config = {"memory": "lstm"} | ({"n_steps": 1024, "memory_window": window} if window else {})
    trainer = Trainer(algorithm, "HalfCheetah-v5", config=config)  # 1,000 steps an episode
    trainer.train(32_000)
    print(f"{algorithm}, window {window or 'whole episodes'}: peak {get_peak_megabytes():.0f} MB")


def measure_peak_memory():
    """Run this suite alone: a peak never falls, and a new process inherits its parent's."""
    for arguments in ("reinforce", 0), ("vpg", 0), ("a2c", 32), ("a2c", 256), ("a2c", 1024):
        code = f"import hidden_state; hidden_state.print_peak_memory{arguments}"
        subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)


if __name__ == "__main__":
    suites = {
        "cartpole": score_cartpole,
        "pendulum": score_pendulum,
        "repeat_first": score_repeat_first,
        "minigrid": score_minigrid,
        "recall": score_recall,
        "windows": compare_windows,
        "privileged": compare_critic_inputs,
        "peaks": measure_peak_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=suites)
    for name in parser.parse_args().suites:
        suites[name]()
