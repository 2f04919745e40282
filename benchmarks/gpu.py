"""PPO on a GPU beside Rejax and Brax: `make bench-gpu`, or `python gpu.py --peers-python PYTHON`.

It also checks `device="auto"`, by timing both devices on work of several sizes.
"""

import argparse
import os
import sys
from dataclasses import replace
from functools import partial

import many_seeds
from libraries import compare_with_brax
from speed import compare_speeds
from timing import measure_interleaved, measure_steps_per_second
from workloads import GPU_WORKLOADS, OTHER_SHAPES, WORKLOADS


def check_automatic_device():
    """Print the speed on each device beside the device that `device="auto"` selects."""
    from speed_worker import create_trainer

    print("\n| Workload | CPU, steps/s | GPU, steps/s | auto chose |\n|---|---|---|---|")
    workloads = WORKLOADS | OTHER_SHAPES
    for name in "small", "wide", "256x256", "4096-envs", "cheetah", "gym-256x256", "gym-images":
        workload = workloads[name]
        cpu, gpu, auto = (
            create_trainer(replace(workload, device=x)) for x in ("cpu", "gpu", "auto")
        )
        step_count = 4 * workload.steps_per_batch
        for trainer in cpu, gpu:
            trainer.train(step_count)
        speeds = measure_interleaved(
            [partial(measure_steps_per_second, x, step_count) for x in (cpu, gpu)], 5
        )
        print(f"| {name} | {speeds[0]:,.0f} | {speeds[1]:,.0f} | {auto.device} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", help="the Python that has Rejax; omit to skip it")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=1024, help="to train at once")
    options = parser.parse_args()
    # The libraries' processes share the GPU, so none may reserve most of its memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    if jax.default_backend() != "gpu":
        sys.exit('JAX finds no GPU. Run: pip install ".[cuda]"')
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}\n")
    compare_speeds(GPU_WORKLOADS, options.peers_python, options.rounds)
    print(f"\n{options.seeds:,} seeds at once, from a cold start:")
    many_seeds.compare_times(options.peers_python, 1, options.seeds, "gpu")
    print("\nBrax's ant:")
    compare_with_brax(n_envs=4096, n_updates=32, device="gpu")
    check_automatic_device()
