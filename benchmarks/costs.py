"""The cost of features other than training itself. Run each suite in a separate process."""

import argparse
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
from synthetic_envs import make_env
from timing import (
    get_peak_megabytes,
    measure_interleaved,
    measure_seconds,
    measure_steps_per_second,
)

from policygrad import Trainer
from policygrad.algorithms import ALGORITHMS

WIDE = {"n_envs": 256, "n_steps": 32, "n_epochs": 1, "batch_size": 2048, "target_kl": None}
COMMAND = [sys.executable, "-m", "policygrad"]
SERVING_SCRIPT = """
import sys, policygrad
policygrad.load_policy(sys.argv[1]).predict([0.0] * 11)
assert "jax" not in sys.modules
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def measure_speeds(trainers, step_count, round_count):
    """Return each trainer's median steps a second, after a warm-up."""
    for trainer in trainers:
        trainer.train(1)
    measurements = [partial(measure_steps_per_second, trainer, step_count) for trainer in trainers]
    return measure_interleaved(measurements, round_count)


def measure_memory():
    """Print the resident memory of a long run."""
    with tempfile.TemporaryDirectory() as directory:
        trainer = Trainer("ppo", "CartPole-v1", config=WIDE, run_dir=directory)
        for total in 10**7, 10**8:
            speed = measure_steps_per_second(trainer, total - trainer.timesteps)
            current = psutil.Process().memory_info().rss / 1e6
            peak = get_peak_megabytes()
            print(f"{total:,} steps at {speed:,.0f}/s: {current:.0f} MB, peak {peak:.0f} MB")


def measure_logging():
    """Print how much a run directory slows training."""
    for name, algorithm, options, step_count in [
        ("compiled, wide", "ppo", {"config": WIDE}, 10**6),
        ("compiled", "a2c", {}, 400_000),
        ("Gymnasium", "a2c", {"compiled": False}, 40_000),
    ]:
        with tempfile.TemporaryDirectory() as directory:
            trainers = [
                Trainer(algorithm, "CartPole-v1", run_dir=run_dir, **options)
                for run_dir in (None, directory)
            ]
            baseline, logged = measure_speeds(trainers, step_count, 9)
        cost = 1 - logged / baseline
        print(f"{algorithm}, {name}: {baseline:,.0f} steps/s; a run directory costs {cost:.1%}")


def measure_callbacks():
    """Print how much a callback slows training."""
    callbacks = {
        "reads metrics": lambda metrics, trainer: metrics["mean_reward"] != 0,
        "reads the weights": lambda metrics, trainer: bool(trainer.weights),
    }
    callback_lists = [[], *([callback] for callback in callbacks.values())]
    for algorithm, config in ("a2c", {"n_steps": 5}), ("a2c", {}), ("ppo", {}):
        options = {"config": config, "monitor": {"health_checks": False}}
        trainers = [
            Trainer(algorithm, "CartPole-v1", callbacks=callback_list, **options)
            for callback_list in callback_lists
        ]
        baseline, *speeds = measure_speeds(trainers, 130_000, 9)
        print(f"{algorithm} {config}: {baseline:,.0f} steps/s")
        for name, speed in zip(callbacks, speeds, strict=True):
            print(f"  a callback that {name} costs {1 - speed / baseline:.1%}")


def load_frozen_trainer(path, algorithm, **config):
    """Return a trainer with the weights at `path` and a learning rate of 0."""
    config |= {"learning_rate": 0.0}
    return Trainer.from_checkpoint(path, weights_only=True, algorithm=algorithm, config=config)


def measure_whole_episodes():
    """Compare whole-episode batches with fixed-length ones of about 4,000 steps."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "agent.safetensors")
        trainer = Trainer("vpg", "CartPole-v1")
        for stage, step_count in ("early", 0), ("middle", 50_000), ("late", 250_000):
            trainer.train(step_count)
            trainer.save(path)
            length = trainer.evaluate(50, deterministic=False)["mean_length"]
            trainers = (
                load_frozen_trainer(path, "vpg", n_steps=500),
                load_frozen_trainer(path, "vpg", steps_per_batch=4000),
                load_frozen_trainer(path, "reinforce", n_episodes=8 * max(1, round(500 / length))),
            )
            fixed, vpg, reinforce = measure_speeds(trainers, 100_000, 3)
            print(
                f"{stage} (episodes of {length:.0f}): fixed-length VPG {fixed:,.0f} steps/s, "
                f"VPG {vpg / fixed:.0%} of that, REINFORCE {reinforce / fixed:.0%}"
            )


class DelayedSteps(gym.Wrapper):
    """Sleeps for 5 ms in each step."""

    def step(self, action):
        time.sleep(0.005)
        return super().step(action)


def measure_workers():
    """Print the speed-up from worker processes."""
    options = {"wrappers": [DelayedSteps], "config": {"n_steps": 32}}
    trainers = [Trainer("ppo", "CartPole-v1", n_workers=count, **options) for count in (0, 8)]
    serial, parallel = measure_speeds(trainers, 512, 3)
    print(f"An env that sleeps 5 ms: 8 workers give {parallel / serial:.2f}×")
    trainers = [Trainer("ppo", "HalfCheetah-v5", n_workers=count) for count in (0, 2)]
    serial, parallel = measure_speeds(trainers, 16_000, 3)
    print(f"HalfCheetah-v5: {serial:,.0f} steps/s, and 2 workers give {parallel / serial:.2f}×")


def measure_call_seconds(function, call_count):
    """Return the seconds for one call of `function`: the best of five rounds, after a warm-up."""
    function()
    return min(timeit.repeat(function, number=call_count, repeat=5)) / call_count


def measure_calls():
    """Print the latency of `predict`, `save`, `from_checkpoint` and `evaluate`."""
    print("| Agent | predict, 1 | predict, 1,000 | save | load |\n|---|---|---|---|---|")
    for name, width in [
        ("CartPole-v1", 64),
        ("Hopper-v5", 64),
        ("Hopper-v5", 256),
        ("dict", 64),
        ("images", 64),
    ]:
        trainer = Trainer("ppo", partial(make_env, name), config={"hidden_sizes": [width] * 2})
        env = make_env(name)
        observation = env.reset(seed=0)[0]
        batch = gym.vector.utils.batch_space(env.observation_space, 1000).sample()
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "agent.safetensors")
            calls = (
                partial(trainer.predict, batch),
                partial(trainer.save, path),
                partial(Trainer.from_checkpoint, path),
            )
            cells = " | ".join(f"{measure_call_seconds(call, 1) * 1e3:.3g} ms" for call in calls)
        latency = measure_call_seconds(partial(trainer.predict, observation), 200)
        print(f"| {name}, {width}×{width} | {latency * 1e6:.0f} µs | {cells} |")
    trainer = Trainer("ppo", "Pendulum-v1")
    for episode_count in 10, 100:
        elapsed = measure_call_seconds(partial(trainer.evaluate, episode_count), 1)
        speed = 200 * episode_count / elapsed
        print(f"evaluate, {episode_count} episodes of Pendulum-v1: {speed:,.0f} steps/s")


def measure_serving():
    """Print the time and memory from a process's start to its first action by `load_policy`."""
    with tempfile.TemporaryDirectory() as directory:
        for width in 64, 256:
            path = f"{directory}/{width}.safetensors"
            Trainer("ppo", "Hopper-v5", config={"hidden_sizes": [width] * 2}).save(path)
            run = partial(subprocess.check_output, [sys.executable, "-c", SERVING_SCRIPT, path])
            duration = statistics.median(measure_seconds(run) for _ in range(9))
            print(f"{width}×{width}: {duration:.2f} s, {int(run()) / 1000:.0f} MB")


def measure_commands():
    """Print the wall time of each command, with a warm compilation cache."""
    with tempfile.TemporaryDirectory() as directory:
        run = partial(subprocess.run, cwd=directory, check=True, capture_output=True)
        train = "train ppo CartPole-v1 --total-timesteps"
        run([*COMMAND, *f"{train} 1".split()])
        for line in (
            "--help",
            f"{train} 1e5 --run-dir r",
            "resume r",
            "eval r",
            "play r --gif r.gif",
            "plot r",
            "export r",
            "check CartPole-v1",
        ):
            print(f"policygrad {line}: {measure_seconds(run, [*COMMAND, *line.split()]):.2f} s")


def measure_interruption():
    """Print the time from Ctrl-C to the end of the process."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs inherit SIG_IGN
    with tempfile.TemporaryDirectory() as directory:
        # A random width forces a compilation, during which the first signal arrives.
        for flags, delay in (
            (f"--hidden-sizes {np.random.randint(65, 999)}", 3),
            ("", 4),
            ("--compiled false", 5),
        ):
            command = [*COMMAND, *f"train ppo CartPole-v1 --total-timesteps 1e9 {flags}".split()]
            with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE) as process:
                process.stderr.readline()
                time.sleep(delay)
                process.send_signal(signal.SIGINT)
                elapsed = measure_seconds(process.communicate)
            print(f"Ctrl-C with {flags or 'defaults'}: {elapsed:.2f} s")


def measure_scaling():
    """Time every algorithm on both collectors, at a usual batch and at ten times as many envs."""
    print("| Algorithm | compiled | compiled, 10× | Gymnasium | Gymnasium, 10× |")
    print("|---|---|---|---|---|")
    usual = {
        "vpg": {"steps_per_batch": 4000},
        "ppo": {"n_steps": 256},
        "trpo": {"n_steps": 256, "vf_steps": 20, "vf_batch_size": 2**24},
    }
    tenfold = {"reinforce": {"n_episodes": 160}, "vpg": {"steps_per_batch": 40_000}}
    for algorithm in ALGORITHMS:
        speeds = []
        for compiled in True, False:
            for overrides in {}, {"n_envs": 80, **tenfold.get(algorithm, {})}:
                config = usual.get(algorithm, {}) | overrides
                trainer = Trainer(algorithm, "Pendulum-v1", config=config, compiled=compiled)
                speeds += measure_speeds([trainer], 100_000 if compiled else 20_000, 3)
        print(f"| {algorithm} | {' | '.join(f'{speed:,.0f}' for speed in speeds)} |", flush=True)


def measure_second_run(algorithm, n_envs):
    """Return a repeated run's speed, since a whole-episode batch recompiles as it grows."""
    for _ in range(2):
        trainer = Trainer(algorithm, "CartPole-v1", config={"n_envs": n_envs})
        speed = measure_steps_per_second(trainer, 1_500_000)
    return speed


def measure_many_envs():
    """Compare each algorithm's speed on 8 and on 2,048 envs."""
    print("| Algorithm | 8 envs | 2,048 envs | Ratio |\n|---|---|---|---|")
    for algorithm in ALGORITHMS:
        few = measure_second_run(algorithm, 8)
        many = measure_second_run(algorithm, 2048)
        print(f"| {algorithm.upper()} | {few:,.0f} | {many:,.0f} | {many / few:.1f}× |", flush=True)


SUITES = {
    "memory": measure_memory,
    "logging": measure_logging,
    "callbacks": measure_callbacks,
    "whole_episodes": measure_whole_episodes,
    "workers": measure_workers,
    "calls": measure_calls,
    "serving": measure_serving,
    "commands": measure_commands,
    "interruption": measure_interruption,
    "scaling": measure_scaling,
    "many_envs": measure_many_envs,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    SUITES[parser.parse_args().suite]()
