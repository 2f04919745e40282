"""One run's speed on 1, 2, 4 and 8 cores, as far as the machine has them. It needs Linux."""

import os
import statistics
import subprocess
import sys
from dataclasses import replace

from timing import measure_steps_per_second
from workloads import ALL_WORKLOADS

CORE_COUNTS = [count for count in (1, 2, 4, 8) if count <= len(os.sched_getaffinity(0))]
# Batches in a round, and changes to the workload. Gymnasium envs get a worker for each core.
RUNS = {
    "4096-envs": (16, {}),
    "256x256": (12, {}),
    "cheetah": (2, {"n_envs": 64, "settings": {"n_epochs": 4, "batch_size": 2048}}),
}


def measure_speed(workload_name, core_count):
    """Restrict this process to `core_count` cores, and return its median steps a second."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    from speed_worker import create_trainer

    batch_count, changes = RUNS[workload_name]
    workload = replace(ALL_WORKLOADS[workload_name], **changes)
    step_count = batch_count * workload.steps_per_batch
    worker_count = 0 if workload.compiled or core_count == 1 else core_count
    with create_trainer(replace(workload, n_workers=worker_count)) as trainer:
        trainer.train(2 * workload.steps_per_batch)
        return statistics.median(measure_steps_per_second(trainer, step_count) for _ in range(3))


def print_table():
    """Measure each run on each core count, in a new process each time."""
    print(f"| Workload | {' | '.join(map(str, CORE_COUNTS))} | Gain |")
    print("|---" * (len(CORE_COUNTS) + 2) + "|")
    for name in RUNS:
        commands = ([sys.executable, __file__, name, str(count)] for count in CORE_COUNTS)
        speeds = [float(subprocess.check_output(command)) for command in commands]
        cells = " | ".join(f"{speed:,.0f}" for speed in speeds)
        print(f"| {name} | {cells} | {speeds[-1] / speeds[0]:.1f}× |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(measure_speed(sys.argv[1], int(sys.argv[2])))
    else:
        print_table()
