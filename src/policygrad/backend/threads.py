"""Calling several compiled programs at once."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import loky


def count_cores() -> int:
    """Return the cores that this process may use, by its affinity and any container quota."""
    return loky.cpu_count()


class ThreadPool:
    """Divides calls among threads.

    XLA runs one thread's calls in order, and different threads' at once.
    """

    def __init__(self) -> None:
        self._compiled_keys: set[Any] = set()
        self._count = count_cores()

    def run(self, program_key: Any, *calls: Callable[[], Any]) -> list[Any]:
        """Return the results of `calls`.

        They run sequentially the first time that `program_key` is seen.
        """
        count = min(self._count, len(calls))
        if program_key not in self._compiled_keys or count == 1:
            # A compilation fills the cores by itself, and two at once take 200 MB more.
            self._compiled_keys.add(program_key)
            return _call_sequentially(calls)
        bounds = [len(calls) * index // count for index in range(count + 1)]
        local_calls, *other_calls = (calls[start:stop] for start, stop in pairwise(bounds))
        futures = [
            _get_thread(index).submit(_call_sequentially, thread_calls)
            for index, thread_calls in enumerate(other_calls)
        ]
        results = _call_sequentially(local_calls)
        return results + [result for future in futures for result in future.result()]


def _call_sequentially(calls: Any) -> list[Any]:
    """Return the results of `calls`, made in order."""
    return [call() for call in calls]


@functools.cache
def _get_thread(index: int) -> ThreadPoolExecutor:
    """Return the process-wide thread with this `index`."""
    return ThreadPoolExecutor(1, thread_name_prefix=f"policygrad-{index}")
