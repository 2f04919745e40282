"""Train, evaluate and predict with every algorithm on every env in Gymnasium's families."""

import argparse
import multiprocessing
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym
import numpy as np

from policygrad import Trainer

# A few updates on small batches: this checks that each pairing runs, not that it learns.
BATCHES = {
    "reinforce": {"n_episodes": 2},
    "vpg": {"n_episodes": 2, "vf_steps": 1},
    "a2c": {"n_steps": 8},
    "ppo": {"n_steps": 8, "n_epochs": 2},
    "trpo": {"n_steps": 8, "vf_steps": 1},
    "epg": {"n_steps": 8, "replay_steps": 64, "replay_factor": 2},
}


def list_env_ids():
    """Yield the id of each classic control, toy text, Box2D and MuJoCo v5 env."""
    families = tuple(
        f"gymnasium.envs.{name}." for name in ("classic_control", "toy_text", "box2d", "mujoco")
    )
    for name, spec in gym.registry.items():
        if str(spec.entry_point).startswith(families) and (
            "mujoco" not in spec.entry_point or spec.version == 5
        ):
            yield name


def count_failures(name):
    """Run every algorithm on the env `name`, print any errors, and return their number."""
    warnings.simplefilter("ignore")
    # Whole episodes of a thousand rendered frames would take most of the time.
    kwargs = {"max_episode_steps": 30} if name.startswith("CarRacing") else {}
    env = gym.make(name)
    errors = []
    observation, info = env.reset(seed=0)
    for algorithm, batch in BATCHES.items():
        try:
            config = batch | {"n_envs": 2, "episode_cap": 500}
            with Trainer(algorithm, name, config=config, env_kwargs=kwargs) as trainer:
                for _ in range(3):
                    trainer.train(1)
                assert np.isfinite(trainer.evaluate(1)["mean_reward"])
                assert env.action_space.contains(
                    trainer.predict(observation, action_mask=info.get("action_mask"))
                )
        except Exception as error:
            errors.append(f"{algorithm}: {error!r}")
    print(f"{name}: {'; '.join(errors) or 'ok'}", flush=True)
    return len(errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(list_env_ids()))
    names = parser.parse_args().envs
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        failure_count = sum(pool.map(count_failures, names))
    print(
        f"{len(names) * len(BATCHES) - failure_count} of {len(names) * len(BATCHES)} pairings ran"
    )
    sys.exit(failure_count > 0)
