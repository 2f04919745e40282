"""A behaviour-cloned agent beside its teacher, and beside training from scratch."""

import runpy
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.envs.box2d.lunar_lander import heuristic

from policygrad import Trainer
from policygrad.evaluation.scores import compute_paired_difference

INVENTORY = runpy.run_path(Path(__file__).parent.parent / "examples" / "inventory.py")
SEEDS = range(100, 105)
EPISODE_COUNT = 50
MAX_STEPS = 400_000
# The env, its teacher, the steps of imitation, and the steps between evaluations.
TASKS = {
    "inventory": (INVENTORY["Inventory"], INVENTORY["base_stock"], 2_000, 1024),
    "LunarLander-v3": (
        "LunarLander-v3",
        partial(heuristic, gym.make("LunarLander-v3")),
        20_000,
        8192,
    ),
}


def train_until_better(trainer, teacher_scores, period, extra_period_count=0):
    """Train until the confidence interval of the lead over the teacher is above zero.

    Returns that step count, and the lowest score up to `extra_period_count` periods later.
    """
    means = []
    passed_at = np.inf
    while trainer.timesteps < min(passed_at + extra_period_count * period, MAX_STEPS):
        trainer.train(period)
        scores = trainer.evaluate(EPISODE_COUNT)
        means.append(scores["mean_reward"])
        if compute_paired_difference(scores["returns"], teacher_scores["returns"])["low"] > 0:
            passed_at = min(passed_at, trainer.timesteps)
    return passed_at, min(means)


def measure_task(name):
    """Print each seed's results on the task `name`, and their medians."""
    env, teacher, imitation_steps, period = TASKS[name]
    rows = []
    for seed in SEEDS:
        with Trainer("ppo", env, seed=seed) as student, Trainer("ppo", env, seed=seed) as control:
            student.imitate(teacher, imitation_steps)
            scores = student.evaluate(EPISODE_COUNT, rule=teacher)
            steps, lowest = train_until_better(student, scores["rule"], period, 8)
            control_steps, _ = train_until_better(control, scores["rule"], period)
        rows.append([scores["mean_reward"], lowest, imitation_steps + steps, control_steps])
        print(name, seed, rows[-1], flush=True)
    clone_score, _, steps, control_steps = np.median(rows, 0)
    minima = np.min(rows, 0)
    print(
        f"{name}: teacher {scores['rule']['mean_reward']:.0f}; "
        f"clone {clone_score:.0f} (lowest {minima[0]:.0f}); lowest in training {minima[1]:.0f}; "
        f"passes at {steps:,.0f} steps, and from scratch at {control_steps:,.0f}"
    )


if __name__ == "__main__":
    for task_name in sys.argv[1:] or TASKS:
        measure_task(task_name)
