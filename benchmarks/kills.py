"""Kill a run that checkpoints often at random moments, resume it each time, and compare the end."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from policygrad import Trainer
from policygrad.monitoring.logs import read_rows

COMMAND = [sys.executable, "-m", "policygrad"]


def start_and_kill(arguments, directory, rng):
    """Start a command, and kill it between its first write and half a second into training."""
    latest = directory / "latest.safetensors"
    modification_time = latest.exists() and latest.stat().st_mtime_ns
    remaining_writes = rng.choice([1, 2, 2, 2, 2])
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL) as process:
        while remaining_writes:
            assert process.poll() is None, "the run failed or finished before it could be killed"
            if latest.exists() and latest.stat().st_mtime_ns != modification_time:
                modification_time = latest.stat().st_mtime_ns
                remaining_writes -= 1
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.5) * rng.random())
        process.kill()


def read_run(directory):
    """Return the bytes of a run's latest and best weights, and its log without times."""
    weights = [
        Trainer.from_checkpoint(directory / f"{name}.safetensors").weights
        for name in ("latest", "best")
    ]
    rows = [repr({**row, "seconds": 0}) for row in read_rows(directory)]
    return [
        {name: x.tobytes() for name, x in named_weights.items()} for named_weights in weights
    ], rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kill_count = parser.parse_args().kills
    rng = random.Random(0)
    steps = 40_000 * kill_count
    train = f"train a2c CartPole-v1 --checkpoint-every 1024 --total-timesteps {steps} --run-dir"
    with tempfile.TemporaryDirectory() as root:
        uninterrupted = Path(root, "whole")
        killed = Path(root, "killed")
        interrupted_writes = 0
        for index in range(kill_count):
            start_and_kill(["resume", killed] if index else [*train.split(), killed], killed, rng)
            interrupted_writes += any(killed.glob(".*.partial"))
        for arguments in ["resume", killed], [*train.split(), uninterrupted]:
            subprocess.run([*COMMAND, *arguments], check=True, capture_output=True)
        weights, rows = read_run(uninterrupted)
        other_weights, other_rows = read_run(killed)
    print(f"{kill_count} kills, {interrupted_writes} of them inside a write, and each was resumed.")
    print(f"Same weights, bit for bit: {weights == other_weights}. Same log: {rows == other_rows}.")
    sys.exit(weights != other_weights or rows != other_rows)
