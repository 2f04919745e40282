"""Training a study's runs on this machine.

All seeds of a cell with a compiled env share one program: a thread on each core calls it, or a GPU
runs many seeds at once. Host envs hold the GIL while they step, so their runs go to processes.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from typing import Any, override

import loky

from policygrad.backend.placement import find_devices
from policygrad.envs.factory import restore_registry, serialize_registry
from policygrad.study.backends.pool import Job, Pool
from policygrad.study.backends.remote import exit_with_parent
from policygrad.study.compare.cell import Cell
from policygrad.study.compare.records import Run
from policygrad.study.compare.run_training import SharedRunState, VmappedSeeds, train_single_run

# By device. Without these, each process would reserve most of a GPU's memory, or an unused context.
WORKER_ENVIRONMENT = {
    "cpu": {"JAX_PLATFORMS": "cpu"},
    "gpu": {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
}
WORKER_IDLE_TIMEOUT_SECONDS = 10


class LocalPool(Pool):
    """Trains up to `size` runs at once in threads or processes, or many seeds on a GPU."""

    def __init__(self, size: int, device: str, log_progress: Callable[[str], None]) -> None:
        self.size = size
        self._device = device
        self._log_progress = log_progress
        self._threads = ThreadPoolExecutor(size, thread_name_prefix="policygrad-study")
        # A loky executor with one process for each thread, so that a crash fails only one run.
        self._workers: dict[int, Any] = {}
        self._shared_state = SharedRunState()
        self._submit_lock = threading.Lock()  # keeps a process from starting after `close`
        self._registry = serialize_registry()

    @override
    def submit(self, cell: Cell, seed: int) -> Future:
        if cell.is_compiled:
            return self._threads.submit(train_single_run, cell, seed, "cpu", self._shared_state)
        return self._threads.submit(self._train_in_process, cell, seed)

    @override
    def close(self) -> None:
        with self._submit_lock:
            self._shared_state.is_cancelled = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in list(self._workers.values()):
            worker.shutdown(kill_workers=True)

    @override
    def run_jobs(self, jobs: Sequence[Job]) -> Iterator[tuple[Cell, Run]]:
        for cell in self._select_gpu_candidates(jobs):
            seeds = [job.seed for job in jobs if job.cell is cell]
            vmapped_seeds = VmappedSeeds(cell, seeds, self._device, self.size)
            placement = vmapped_seeds.spec.placement
            self._log_progress(f"{cell.name} trains on {placement}.")
            if placement.kind == "gpu":
                jobs = [job for job in jobs if job.cell is not cell]
                for run in vmapped_seeds.train_runs():
                    yield cell, run
        yield from super().run_jobs(jobs)

    def _select_gpu_candidates(self, jobs: Sequence[Job]) -> list[Cell]:
        """Return the cells whose seeds could train in one vmapped program on a local GPU."""
        cells = [
            cell
            for cell in dict.fromkeys(job.cell for job in jobs)
            if cell.source.compiled is not None and not cell.imitation_config
        ]
        if cells and self._device != "cpu" and find_devices("gpu"):
            return cells
        return []

    def _train_in_process(self, cell: Cell, seed: int) -> Run:
        """Train one run in the calling thread's worker process, and wait for it."""
        thread_id = threading.get_ident()
        device = "gpu" if self._device == "gpu" else "cpu"
        with self._submit_lock:
            if self._shared_state.is_cancelled:
                return Run(seed=seed, error="the study was cancelled")
            if thread_id not in self._workers:
                self._workers[thread_id] = self._create_worker(device)
            future = self._workers[thread_id].submit(train_single_run, cell, seed, device)
        try:
            return future.result()
        except BrokenExecutor:
            del self._workers[thread_id]
            return Run(seed=seed, error="its process died")

    def _create_worker(self, device: str) -> Executor:
        """Return an executor with one process, which is set up for `device`."""
        return loky.ProcessPoolExecutor(
            max_workers=1,
            timeout=WORKER_IDLE_TIMEOUT_SECONDS,
            initializer=_initialize_worker,
            initargs=(self._registry, os.getpid()),
            env=WORKER_ENVIRONMENT[device],
        )


def _initialize_worker(registry: list[bytes], parent_pid: int) -> None:
    """Tie a new worker process to its parent, and register the parent's Gymnasium envs in it."""
    exit_with_parent(parent_pid)
    restore_registry(registry)
