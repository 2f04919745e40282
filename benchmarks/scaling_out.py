"""One run on two CPU devices and in two processes, and a study on Dask, beside one process."""

import os
import socket
import statistics
import subprocess
import sys

from timing import measure_seconds, measure_steps_per_second
from workloads import ALL_WORKLOADS

BATCHES = {"small": 10, "4096-envs": 2, "cheetah": 5}


def run_rank(name, n_devices, port, n_processes, rank):
    """Train as one process of a group, and print its speed."""
    from speed_worker import create_trainer

    from policygrad import join_processes

    if int(n_processes) > 1:
        join_processes(port, int(n_processes), int(rank))
    workload = ALL_WORKLOADS[name]
    trainer = create_trainer(workload, n_devices=n_devices)
    batch = workload.steps_per_batch
    trainer.train(2 * batch)
    print(
        "speed",
        statistics.median(
            measure_steps_per_second(trainer, BATCHES[name] * batch) for _ in range(3)
        ),
    )


def measure_speed(name, n_devices, n_processes):
    """Start a process group, and return the speed of its slowest process."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [sys.executable, __file__, name, "all", str(port), str(n_processes)]
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": str(n_devices)}
    processes = [
        subprocess.Popen([*command, str(rank)], env=variables, stdout=subprocess.PIPE, text=True)
        for rank in range(n_processes)
    ]
    return min(float(x.communicate()[0].rpartition("speed")[2]) for x in processes)


def compare_study_backends():
    """Print the time of eight runs in the local pool and on Dask."""
    from distributed import LocalCluster

    from policygrad import compare

    def run_study(executor):
        study = compare(
            "ppo", "CartPole-v1", total_timesteps=50_000, seeds=8, compiled=False, executor=executor
        )
        assert not study.failures

    compare("ppo", "CartPole-v1", total_timesteps=1, seeds=1, compiled=False)  # fills the cache
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        times = [
            measure_seconds(run_study, executor) for executor in (None, cluster.scheduler_address)
        ]
    print(f"8 runs: {times[0]:.1f} s in the local pool, {times[1]:.1f} s on two Dask workers")


if __name__ == "__main__":
    if sys.argv[1:]:
        run_rank(*sys.argv[1:])
    else:
        print("| Workload | One device | Two devices | Two processes |\n|---|---|---|---|")
        for name in BATCHES:
            speeds = [measure_speed(name, *counts) for counts in ((1, 1), (2, 1), (1, 2))]
            print(f"| {name} | {' | '.join(f'{x:,.0f}' for x in speeds)} |", flush=True)
        compare_study_backends()
