"""Benchmarking an env's steps, to choose the number of worker processes."""

import contextlib
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from policygrad.envs.source import EnvSource
from policygrad.envs.vector.batch import EnvBatch, LateMaskError

BENCHMARK_STEPS = 200
BENCHMARK_SECONDS = 0.25
# The minimum work that justifies a round trip to a worker: for one step, and for a rollout.
MIN_STEP_WORK_SECONDS = 6e-5
MIN_ROLLOUT_WORK_SECONDS = 3e-3
MAX_WORKERS_PER_CORE = 8


class StepCost(NamedTuple):
    """The measured cost of one step of one env.

    Attributes:
        seconds: The mean duration of a step.
        cpu_fraction: The fraction of that time spent on the CPU, and not waiting for I/O.
    """

    seconds: float
    cpu_fraction: float = 1.0

    def choose_worker_count(self, n_envs: int, n_cores: int, n_steps: int | None) -> int:
        """Return the best number of workers, or 0 if the envs are faster in this process.

        Args:
            n_envs: The number of envs.
            n_cores: The number of CPU cores.
            n_steps: The length of a rollout that workers collect on their own, or None if they need
                a request for each step.
        """
        min_work_seconds = MIN_ROLLOUT_WORK_SECONDS / n_steps if n_steps else MIN_STEP_WORK_SECONDS
        workers_per_core = min(round(1 / max(self.cpu_fraction, 0.01)), MAX_WORKERS_PER_CORE) or 1
        useful_workers = int(n_envs * self.seconds / min_work_seconds)
        max_workers = min(n_envs, n_cores * workers_per_core, useful_workers)
        if max_workers <= 1:
            return 0
        # The worker with the most envs limits the speed, so use no more workers than that needs.
        envs_per_worker = math.ceil(n_envs / max_workers)
        return math.ceil(n_envs / envs_per_worker)


def play_random_steps(envs: EnvBatch, n_steps: int, max_seconds: float) -> Iterator[float]:
    """Reset `envs` with fixed seeds, take random steps, and yield the duration of each in seconds.

    It stops after `n_steps` steps or `max_seconds`, whichever comes first.
    """
    envs.reset(list(range(envs.size)))
    rng = np.random.default_rng(0)
    deadline = time.perf_counter() + max_seconds
    for _ in range(n_steps):
        action = envs.spaces.actions.sample_uniform(rng, envs.size, envs.buffer.mask)
        start = time.perf_counter()
        envs.step(action)
        yield time.perf_counter() - start
        if start > deadline:
            return


def measure_step_cost(source: EnvSource) -> StepCost:
    """Return the cost of a step, measured with random actions on a new copy of `source`."""
    import resource  # Windows has neither this module nor workers

    def count_voluntary_switches() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw

    try:
        with contextlib.closing(source.open_batch(1)) as envs:
            steps = play_random_steps(envs, BENCHMARK_STEPS, BENCHMARK_SECONDS)
            first_duration = next(steps)  # the first step may compile or load something
            start_switch_count = count_voluntary_switches()
            start_cpu_seconds = time.process_time()
            durations = list(steps)
            switch_count = count_voluntary_switches() - start_switch_count
            cpu_seconds = time.process_time() - start_cpu_seconds
    except LateMaskError:
        return measure_step_cost(source.with_late_masks())
    if not durations:
        return StepCost(first_duration)
    total_seconds = sum(durations)
    # Without voluntary context switches, time off the CPU comes from other processes, not from I/O.
    if switch_count < len(durations) / 2:
        total_seconds = min(total_seconds, cpu_seconds)
    return StepCost(total_seconds / len(durations), min(cpu_seconds / total_seconds, 1))
