"""The interface of the pools that train a study's runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, as_completed
from typing import NamedTuple

import cloudpickle

from policygrad.errors import InputError
from policygrad.study.compare.cell import Cell
from policygrad.study.compare.records import Run


class Job(NamedTuple):
    """One run to train."""

    cell: Cell
    seed: int


class Pool(ABC):
    """Trains runs concurrently.

    Attributes:
        size: About how many runs it trains at once.
    """

    size: int

    @abstractmethod
    def submit(self, cell: Cell, seed: int) -> Future:
        """Schedule the run of `cell` with `seed`, and return a future for `get_result`."""

    @abstractmethod
    def close(self) -> None:
        """Cancel the runs that have not ended."""

    def get_result(self, future: Future, seed: int) -> Run:
        """Wait for `future`, which was submitted with `seed`, and return its run."""
        return future.result()

    def run_jobs(self, jobs: Sequence[Job]) -> Iterator[tuple[Cell, Run]]:
        """Submit all `jobs`, and yield the cell and the run of each as it ends."""
        job_by_future = {self.submit(job.cell, job.seed): job for job in jobs}
        for future in as_completed(job_by_future):
            job = job_by_future[future]
            yield job.cell, self.get_result(future, job.seed)


def check_picklable(cell: Cell) -> None:
    """Raise `InputError` if `cell` cannot be pickled, as running it in another process requires."""
    try:
        cloudpickle.dumps(cell)
    except Exception as error:
        raise InputError(
            f"{cell.name} cannot be pickled for another process ({error}). Create files, locks "
            "and connections inside the function that creates the env."
        ) from error
