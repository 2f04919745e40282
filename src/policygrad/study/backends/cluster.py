"""Training a study's runs on Dask or any other executor. Workers need no shared file system."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from typing import Any, override

import cloudpickle

from policygrad import __version__
from policygrad.backend.threads import count_cores
from policygrad.envs.factory import serialize_registry
from policygrad.errors import ClusterError, InputError
from policygrad.extras import import_extra
from policygrad.study.backends import remote
from policygrad.study.backends.pool import Pool
from policygrad.study.compare.cell import Cell
from policygrad.study.compare.records import Run

CONNECT_TIMEOUT_SECONDS = 5


@contextlib.contextmanager
def connect_pool(executor: Any, device: str, log_progress: Callable[[str], None]) -> Iterator[Pool]:
    """Yield a pool that submits runs to an executor. One that the user created stays open.

    Args:
        executor: A Dask scheduler's address, a Dask client, or a `concurrent.futures` executor.
        device: The device on which each worker trains: "auto", "cpu" or "gpu".
        log_progress: Reports one line of progress.

    Raises:
        InputError: `executor` is none of these.
        ClusterError: No scheduler answers at the address.
    """
    with contextlib.ExitStack() as stack:
        thread_count = 0
        if isinstance(executor, str):
            executor = stack.enter_context(_create_dask_client(executor))
        if hasattr(executor, "get_executor"):  # a Dask client
            thread_count = sum(executor.nthreads().values())
            if not thread_count:
                log_progress("The scheduler has no workers yet. Runs start once one joins.")
            executor = executor.get_executor(pure=False)
        if not isinstance(executor, Executor):
            raise InputError(
                "executor must be a Dask scheduler's address, a Dask client or a "
                f"concurrent.futures executor; got {executor!r:.80}."
            )
        pool = _ExecutorPool(executor, thread_count or count_cores(), device)
        stack.callback(pool.close)
        yield pool


class _ExecutorPool(Pool):
    """Sends each run to `executor` as bytes, and receives its result as JSON."""

    def __init__(self, executor: Executor, size: int, device: str) -> None:
        self.size = size
        self._executor = executor
        self._pending_futures: set[Future] = set()
        registry = serialize_registry()

        # Most executors use plain pickle, which cannot send lambdas or a script's classes.
        @functools.lru_cache(maxsize=1)  # the seeds of a cell are submitted one after another
        def serialize_job(cell: Cell) -> bytes:
            return cloudpickle.dumps((registry, cloudpickle.dumps(cell), device))

        self._serialize_job = serialize_job

    @override
    def submit(self, cell: Cell, seed: int) -> Future:
        job = self._serialize_job(cell)
        with _translate_shutdown_errors():
            future = self._executor.submit(remote.run_job, __version__, job, seed)
        self._pending_futures.add(future)
        return future

    @override
    def get_result(self, future: Future, seed: int) -> Run:
        self._pending_futures.discard(future)
        with _translate_shutdown_errors():
            error = future.exception()
            if isinstance(error, BrokenExecutor | CancelledError):
                raise error
        if error:
            return Run(seed=seed, error=f"{type(error).__name__}: {error}")
        return Run.model_validate_json(future.result())

    @override
    def close(self) -> None:
        for future in self._pending_futures:
            future.cancel()


@contextlib.contextmanager
def _translate_shutdown_errors() -> Iterator[None]:
    """Raise `ClusterError` in place of the exceptions of an executor that has stopped."""
    try:
        yield
    except (BrokenExecutor, CancelledError) as error:
        raise ClusterError(
            "The scheduler or executor stopped before the study had finished. If folder was "
            "given, repeat the call to resume from the finished runs."
        ) from error


def _create_dask_client(address: str) -> Any:
    """Connect to the Dask scheduler at `address`, without making it the default client."""
    distributed = import_extra("distributed", "dask")
    try:
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InputError(
            f"The scheduler address must be like tcp://HOST:8786; got {address!r:.80} ({error})."
        ) from None
    except OSError, RuntimeError:
        raise ClusterError(
            f"No Dask scheduler answered at {address} within {CONNECT_TIMEOUT_SECONDS} seconds. "
            "Start one with `dask scheduler`, and pass the address that it prints."
        ) from None
