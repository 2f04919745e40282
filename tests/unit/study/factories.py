"""Cells and entries for tests that train nothing."""

from policygrad.study.compare.entries import Entry
from policygrad.study.compare.grid import PART_KEYS, create_cells
from policygrad.study.compare.records import Run
from policygrad.study.compare.sources import find_envs


def create_test_cells(algorithms="a2c", envs="CartPole-v1", config=None, vary=None, **parts):
    """Return the cells that `compare` would train for 100 steps."""
    return create_cells(
        algorithms,
        find_envs(envs, None, None),
        shared_config=config or {},
        vary=vary or {},
        preset=None,
        shared_parts=dict.fromkeys([*PART_KEYS, "imitate"]) | parts,
        total_timesteps=100,
        eval_episodes=1,
        eval_seed=None,
    )


def create_entry(scores, env="env", label="label", solved_at=50):
    """Return runs of 100 steps that jump from 0 to their score. A score of None is a failure."""
    runs = []
    for seed, score in enumerate(scores):
        curve = {"timesteps": [0, solved_at, 100], "eval_mean_reward": [0, score, score]}
        error = "failed" if score is None else None
        runs.append(Run(seed=seed, score=score, curve=curve, error=error))
    return Entry(env, label, runs)
