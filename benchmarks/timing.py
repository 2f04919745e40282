"""Timing and memory measurements that the benchmarks share."""

import resource
import statistics
import sys
import time


def get_peak_megabytes():
    """Return this process's peak resident memory."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


def measure_seconds(function, *arguments):
    """Return the wall time of `function(*arguments)`."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def measure_steps_per_second(trainer, step_count):
    """Train for at least `step_count` steps, and return the speed."""
    initial_timesteps = trainer.timesteps
    elapsed = measure_seconds(trainer.train, step_count)
    return (trainer.timesteps - initial_timesteps) / elapsed


def measure_interleaved(measurements, round_count):
    """Return each function's median result. They alternate, so that machine load affects all."""
    rounds = [[measure() for measure in measurements] for _ in range(round_count)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]
