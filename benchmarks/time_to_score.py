"""Default EPG's time to a score, beside Stable-Baselines3's PPO and sbx's SAC and CrossQ.

The score is default PPO's mean after 300,000 steps, from the runs of `sample_efficiency.py`. Times
are CPU seconds of training on one core, with compilation. A peer stops at twice EPG's time, which
decides whether EPG takes at most half as long.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
from suite import HELD_OUT_FOR_EPG, make_env

EPISODE_COUNT = 10
MAX_EPG_STEPS = 100_000
# Every library is evaluated after each so many seconds of training.
EVALUATION_SECONDS = 10
RESULTS = Path(__file__).parent.parent / "results" / "sample-efficiency"


def prepare_epg(env, seed):
    """Return a function that trains briefly and returns the steps so far, and one that scores."""
    from policygrad import Trainer

    trainer = Trainer("epg", partial(make_env, env), seed=seed)
    return (
        lambda: trainer.train(1024)["timesteps"],
        lambda: trainer.evaluate(EPISODE_COUNT)["mean_reward"],
    )


def prepare_peer(library, env, seed):
    """Return the same functions for a peer with its default settings."""
    import torch
    from sb3_default import evaluate_greedily, make_flat_env

    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    if library == "SB3 PPO":
        from stable_baselines3 import PPO

        model = PPO("MlpPolicy", make_flat_env(env), seed=seed)
    else:
        import sbx

        model = getattr(sbx, library.split()[1])("MlpPolicy", make_flat_env(env), seed=seed)
    return (
        lambda: model.learn(64, reset_num_timesteps=False).num_timesteps,
        lambda: evaluate_greedily(model, env, range(EPISODE_COUNT)).mean(),
    )


def measure_time_to_score(library, env, seed, target, max_seconds):
    """Return the seconds after which `library` first scores `target`, or None if it does not."""
    is_epg = library == "EPG"
    train, evaluate = prepare_epg(env, seed) if is_epg else prepare_peer(library, env, seed)
    seconds = 0.0
    evaluated_at = 0.0
    is_over = False
    while not is_over:
        start = time.process_time()
        step_count = train()
        seconds += time.process_time() - start
        is_over = seconds >= max_seconds or (is_epg and step_count >= MAX_EPG_STEPS)
        if is_over or seconds >= evaluated_at + EVALUATION_SECONDS:
            evaluated_at = seconds
            if evaluate() >= target:
                return seconds
    return None


def run_in_process(python, *arguments):
    """Return `measure_time_to_score` of `arguments`, from a new process of `python`."""
    command = [python, "-W", "ignore", __file__, "--measure", json.dumps(arguments)]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment).stdout
    return json.loads(output.splitlines()[-1])


def format_row(env, seed, peers_python, results_directory):
    """Return the table row of `env`."""
    paths = list(results_directory.glob(f"ppo-{env.replace('/', '-')}-300000-*.json"))
    target = sum(json.loads(path.read_text())[-1][1] for path in paths) / len(paths)
    seconds = run_in_process(sys.executable, "EPG", env, seed, target, 1e9)
    if seconds is None:
        return f"| {env} | {target:.4g} | not in {MAX_EPG_STEPS:,} steps | |"
    is_continuous = isinstance(make_env(env).action_space, gym.spaces.Box)
    cells = []
    for peer in ["SB3 PPO", "sbx SAC", "sbx CrossQ"] if is_continuous else ["SB3 PPO"]:
        peer_seconds = run_in_process(peers_python, peer, env, seed, target, 2 * seconds)
        text = f"over {2 * seconds:.0f}" if peer_seconds is None else f"{peer_seconds:.0f}"
        cells.append(f"{peer} {text} s")
    return f"| {env} | {target:.4g} | {seconds:.0f} s | {'; '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", help="the Python that has the peers")
    parser.add_argument("--envs", nargs="+", default=HELD_OUT_FOR_EPG)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--results-directory", type=Path, default=RESULTS)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if options.measure:
        print(json.dumps(measure_time_to_score(*json.loads(options.measure))))
    else:
        print("| Env | Score | EPG | Peers |\n|---|---|---|---|")
        for name in options.envs:
            row = format_row(name, options.seed, options.peers_python, options.results_directory)
            print(row, flush=True)
