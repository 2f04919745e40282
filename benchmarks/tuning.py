"""What the tuner finds, and its trials a minute beside the RL Zoo's tuner."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

from policygrad import tune
from policygrad.backend.threads import count_cores

STEPS = 50_000
OUR_TRIALS = 40
ZOO_TRIALS = 6


def tune_held_out_envs(options):
    """Print what `tune` finds on two envs, and how long it takes."""
    for env, steps in ("MountainCar-v0", 300_000), ("LunarLander-v3", 200_000):
        start = time.perf_counter()
        result = tune("ppo", env, total_timesteps=steps)
        print(f"{result}\n{time.perf_counter() - start:.0f} s\n", flush=True)


def measure_trials_per_minute(commands, n_trials):
    """Run `commands` in parallel from an empty compilation cache, and return the trial rate."""
    with tempfile.TemporaryDirectory() as directory:
        variables = os.environ | {"XDG_CACHE_HOME": directory, "OMP_NUM_THREADS": "1"}
        start = time.perf_counter()
        quiet = subprocess.DEVNULL
        processes = [
            subprocess.Popen(x, cwd=directory, env=variables, stdout=quiet, stderr=quiet)
            for x in commands
        ]
        if any(process.wait() for process in processes):
            sys.exit(f"This failed: {' '.join(commands[0])}")
        return 60 * n_trials / (time.perf_counter() - start)


def compare_trial_rates(options):
    """The Zoo gets a process on each core, which is faster than its own threads."""
    zoo = f"-m rl_zoo3.train --algo ppo --env CartPole-v1 -n {STEPS} -optimize --n-trials "
    zoo += f"{ZOO_TRIALS} --sampler tpe --pruner median --n-evaluations 3 --n-startup-trials 3"
    python = os.path.abspath(options.peers_python)
    commands = [[python, *zoo.split(), "--seed", str(n)] for n in range(count_cores())]
    peer_rate = measure_trials_per_minute(commands, ZOO_TRIALS * count_cores())
    print(f"RL Zoo: {peer_rate:.1f} trials a minute", flush=True)
    for compiled in True, False:
        call = f"'ppo', 'CartPole-v1', total_timesteps={STEPS}, n_trials={OUR_TRIALS}, {compiled=}"
        command = [sys.executable, "-c", f"import policygrad; policygrad.tune({call})"]
        our_rate = measure_trials_per_minute([command], OUR_TRIALS)
        print(
            f"{compiled=}: {our_rate:.1f} trials a minute, {our_rate / peer_rate:.1f}×", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    suites = {"finds": tune_held_out_envs, "speed": compare_trial_rates}
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--peers-python", default=".venv-peers/bin/python")
    options = parser.parse_args()
    suites[options.suite](options)
