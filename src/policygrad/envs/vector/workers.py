"""Envs that are stepped in worker processes.

Workers are new interpreters that run `worker.py`. A fork would deadlock once JAX has started, and
the spawn method of `multiprocessing` would run the user's script again.
"""

import contextlib
import mmap
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import IO, Any, override

import cloudpickle
import numpy as np

from policygrad.envs.factory import EnvFactory, serialize_registry
from policygrad.envs.vector import worker as worker_main
from policygrad.envs.vector.batch import EnvBatch, InfoTotals
from policygrad.envs.vector.errors import EnvCopyError, create_env_error
from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.errors import InputError
from policygrad.spaces import Spaces

# The seconds that workers get to close their envs: normally, and after an error or Ctrl-C.
CLOSE_TIMEOUT = 60
ABORT_TIMEOUT = 0.5


class WorkerEnvs(EnvBatch):
    """A batch whose envs are divided among worker processes, which share its step buffer.

    Any error stops all workers, after which the batch `is_broken`.
    """

    def __init__(
        self,
        batch_class: type[EnvBatch],
        name: str,
        spaces: Spaces,
        time_limit: int | None,
        factory: EnvFactory,
        n_envs: int,
        n_workers: int,
    ) -> None:
        """Start workers that create envs by `factory`, and step them as a `batch_class`."""
        size = n_envs * spaces.n_agents
        self.skips_steps = batch_class.skips_steps
        self.can_restart = batch_class.can_restart
        if os.name != "posix":
            raise InputError("n_workers needs Linux or macOS. Leave it out, or pass a vector env.")
        try:
            setup = cloudpickle.dumps((batch_class, name, spaces, time_limit, factory, size))
        except Exception as error:
            raise InputError(
                f"{name} cannot be sent to workers, since it cannot be pickled ({error}). Create "
                "files, locks and connections inside the function that makes the env."
            ) from error
        boundaries = [
            n_envs * index // n_workers * spaces.n_agents for index in range(n_workers + 1)
        ]
        self._workers: list[_Worker] = []
        self._finalizer = weakref.finalize(self, _stop_workers, self._workers, CLOSE_TIMEOUT)
        with _create_anonymous_file() as memory, self._stop_on_error():

            def allocate(byte_count: int) -> mmap.mmap:
                memory.truncate(byte_count)
                return mmap.mmap(memory.fileno(), byte_count)

            buffer = StepBuffer.from_spaces(spaces, size, allocate=allocate)
            super().__init__(name, spaces, time_limit, envs=(), is_owner=False, buffer=buffer)
            for start, stop in pairwise(boundaries):
                self._workers.append(_Worker(slice(start, stop), memory.fileno()))
            _pin_to_cores([worker.process.pid for worker in self._workers])
            registry = serialize_registry()
            try:
                self._request(lambda env_indices: (registry, setup, env_indices))
            except EnvCopyError as error:
                raise self._create_env_error(error, "__init__") from error.__cause__

    @property
    @override
    def is_broken(self) -> bool:
        return not self._finalizer.alive

    @override
    def take_info_totals(self) -> InfoTotals:
        return self._request_or_raise(lambda env_indices: ("take_info_totals",))

    @override
    def digest_shared_state(self) -> list[dict[str, int]]:
        return self._request_or_raise(lambda env_indices: ("digest_shared_state",))

    def run(self, job: Callable[..., Any], get_arguments: Callable[[slice], tuple]) -> list[Any]:
        """Run `job(batch, *arguments)` in each worker, on its own batch, and return the results.

        Args:
            job: A picklable function, such as one that collects a whole rollout.
            get_arguments: Returns the further arguments for the worker with the given slots.
        """
        return self._request_or_raise(
            lambda env_indices: ("run", job, *get_arguments(env_indices)), is_long_job=True
        )

    @override
    def close(self) -> None:
        self._finalizer()

    @override
    def _on_env_error(self) -> None:
        if self._finalizer.detach():
            _stop_workers(self._workers, ABORT_TIMEOUT)

    @override
    def _reset(self, seeds: Sequence[int] | None) -> None:
        self._request(lambda env_indices: ("_reset", seeds and seeds[env_indices]))

    @override
    def _restart(self, is_selected: np.ndarray) -> None:
        self._request(lambda env_indices: ("_restart", is_selected[env_indices]))

    @override
    def _reset_with_queues(self, queues: list[list[int]]) -> None:
        self._request(lambda env_indices: ("_reset_with_queues", queues[env_indices]))

    @override
    def _step(self, action: np.ndarray, active: np.ndarray | None) -> None:
        self.buffer.action[:] = action
        request = worker_main.STEP_ALL
        if active is not None:
            self.buffer.active[:] = active
            request = worker_main.STEP_ACTIVE
        try:
            for worker in self._workers:
                worker.send(request)
            for worker in self._workers:
                worker.receive(is_stepping=True)
        except BaseException:
            self._on_env_error()
            raise

    @override
    def _call(self, method: str, args: tuple, kwargs: dict) -> list[Any]:
        return self._request(lambda env_indices: ("_call", method, args, kwargs))

    @override
    def _store_partial_outcomes(self, is_selected: np.ndarray) -> None:
        self._request_or_raise(
            lambda env_indices: ("_store_partial_outcomes", is_selected[env_indices])
        )

    def _request(
        self, create_request: Callable[[slice], tuple], is_long_job: bool = False
    ) -> list[Any]:
        """Send each worker a (method, *arguments) request for its slots; join the replies."""
        requests = [create_request(worker.env_indices) for worker in self._workers]
        messages = list(map(worker_main.encode_message, requests))
        with self._stop_on_error():
            for worker, message in zip(self._workers, messages, strict=True):
                worker.send(message)
            # One worker's failure should not wait for the end of another's long job.
            order = _iterate_ready_workers(self._workers) if is_long_job else self._workers
            replies = {worker: worker.receive() or () for worker in order}
        return [result for worker in self._workers for result in replies[worker]]

    def _request_or_raise(
        self, create_request: Callable[[slice], tuple], is_long_job: bool = False
    ) -> list[Any]:
        """Like `_request`, but convert an `EnvCopyError` to an `EnvError`."""
        try:
            return self._request(create_request, is_long_job)
        except EnvCopyError as error:
            raise create_env_error(
                self.name, error.env_index, "in a batch", error.problem
            ) from error.__cause__

    @contextlib.contextmanager
    def _stop_on_error(self) -> Iterator[None]:
        """Stop the workers if the block raises, since requests and replies are then out of sync."""
        try:
            yield
        except BaseException:
            self._on_env_error()
            raise


class WorkerTracebackError(Exception):
    """The traceback of an error in a worker, as text."""


class _Worker:
    """The trainer's handle of one worker process, which steps the slots `env_indices`."""

    def __init__(self, env_indices: slice, memory_descriptor: int) -> None:
        self.env_indices = env_indices
        self.socket, worker_socket = socket.socketpair()
        with worker_socket:
            descriptors = worker_socket.fileno(), memory_descriptor
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker_main.__name__, *map(str, descriptors)],
                pass_fds=descriptors,
                stdin=subprocess.PIPE,  # closes when this process ends, however it ends
                process_group=0,  # Ctrl-C is for the trainer to handle
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )
        self._reader = worker_main.MessageReader(self.socket)

    def send(self, message: bytes) -> None:
        """Send `message`, or raise `EnvCopyError` if the process has exited."""
        try:
            self.socket.sendall(message)
        except OSError:
            raise self._create_exit_error() from None

    def receive(self, is_stepping: bool = False) -> Any:
        """Return the result of the last request, or raise the error that it caused."""
        try:
            if self._reader.receive_message_type(is_stepping) == worker_main.STEPPED:
                return None
            succeeded, reply = self._reader.unpickle()
        except EOFError, OSError, pickle.UnpicklingError:
            raise self._create_exit_error() from None
        if succeeded:
            return reply
        error, traceback = reply
        if isinstance(error, EnvCopyError) and error.env_index is not None:
            error = EnvCopyError(self.env_indices.start + error.env_index, error.problem)
        raise error from WorkerTracebackError(traceback)

    def wait(self, timeout: float) -> int:
        """Return the exit code, after killing the process if it outlasts `timeout` seconds."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.process.wait(timeout)
        os.killpg(self.process.pid, signal.SIGKILL)  # includes subprocesses of its envs
        return self.process.wait()

    def _create_exit_error(self) -> EnvCopyError:
        """Return the error for an unexpected exit of the process."""
        code = self.wait(ABORT_TIMEOUT)
        cause = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        index_range = f"{self.env_indices.start} to {self.env_indices.stop - 1}"
        return EnvCopyError(
            None, f"the worker of copies {index_range} {cause}. Run without n_workers to debug"
        )


def _iterate_ready_workers(workers: list[_Worker]) -> Iterator[_Worker]:
    """Yield each of `workers` as soon as its reply arrives."""
    with selectors.PollSelector() as selector:
        for worker in workers:
            selector.register(worker.socket, selectors.EVENT_READ, worker)
        while selector.get_map():
            for ready, _ in selector.select():
                yield selector.unregister(ready.fileobj).data


def _create_anonymous_file() -> IO[bytes]:
    """Return a file without a name, in memory if possible, for the shared step buffer."""
    if hasattr(os, "memfd_create"):  # conda-forge's Python lacks it, even on Linux
        return os.fdopen(os.memfd_create("policygrad-frames"), "r+b")
    return tempfile.TemporaryFile()


def _pin_to_cores(pids: list[int]) -> None:
    """Pin each process to its own core, if there are exactly as many cores as processes.

    Linux wakes a worker on the core of the process that woke it, so two workers may share a core
    while another is idle. With spare cores that does not happen, and pinning would make separate
    runs compete for the same cores.
    """
    if sys.platform != "linux":
        return
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) == len(pids):
        for pid, core in zip(pids, cores, strict=True):
            os.sched_setaffinity(pid, {core})


def _stop_workers(workers: list[_Worker], timeout: float) -> None:
    """Disconnect `workers`, and kill those that have not exited after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    for worker in workers:
        worker.socket.close()
    for worker in workers:
        worker.wait(max(deadline - time.monotonic(), 0))
        assert worker.process.stdin is not None
        worker.process.stdin.close()
