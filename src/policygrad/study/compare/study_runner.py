"""Obtaining runs: reusing those in a study's directory, and training and saving the rest."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from policygrad.algorithms import get_algorithm_label
from policygrad.backend.placement import Placement
from policygrad.backend.threads import count_cores
from policygrad.envs.credentials import redact_arguments
from policygrad.errors import InputError
from policygrad.settings.hardware import HardwareSettings
from policygrad.settings.model import validate_integer
from policygrad.study.backends.cluster import connect_pool
from policygrad.study.backends.local import LocalPool
from policygrad.study.backends.pool import Job, Pool, check_picklable
from policygrad.study.compare.cell import Cell
from policygrad.study.compare.directory import StudyDirectory
from policygrad.study.compare.entries import Entry
from policygrad.study.compare.records import Run
from policygrad.study.compare.sources import StudyEnv
from policygrad.study.reporting.tables import escape_control_characters

MAX_JOBS = 1024


@dataclass(frozen=True)
class StudyBackend:
    """The validated options that say where a study's runs train, and where they are stored."""

    directory_path: str | os.PathLike[str] | None
    n_jobs: int
    device: str
    executor: Any
    shows_progress: bool

    @classmethod
    def from_options(
        cls,
        directory_path: str | os.PathLike[str] | None,
        n_jobs: int | None,
        device: str,
        executor: Any,
        shows_progress: bool,
    ) -> StudyBackend:
        """Validate the arguments of `compare` or `tune`.

        Args:
            directory_path: The study's directory, or None to store nothing.
            n_jobs: The number of concurrent local runs, or None for one for each core.
            device: "auto", "cpu" or "gpu".
            executor: A Dask address or client, a `concurrent.futures` executor, or None.
            shows_progress: Whether to print progress to standard error.

        Returns:
            The backend, which has not opened anything yet.

        Raises:
            InputError: A value is invalid, the local machine lacks `device`, or both `n_jobs` and
                `executor` are given.
        """
        hardware = HardwareSettings.from_options(device, 1)
        if executor is None:
            Placement.choose(hardware, is_gpu_faster=False)  # raises now if the GPU is missing
        elif n_jobs is not None:
            raise InputError(
                f"n_jobs is for local runs, and must be None with an executor; got {n_jobs!r}. "
                "Set the number of workers on the executor."
            )
        if n_jobs is None:
            n_jobs = count_cores()
        n_jobs = validate_integer("n_jobs", n_jobs, 1, MAX_JOBS)
        return cls(directory_path, n_jobs, hardware.device, executor, shows_progress)

    def log_progress(self, message: str) -> None:
        """Print `message` to standard error, if progress is shown."""
        if self.shows_progress:
            print(escape_control_characters(message), file=sys.stderr)

    @contextlib.contextmanager
    def open(self, cells: Sequence[Cell], envs: Mapping[str, StudyEnv]) -> Iterator[StudyRunner]:
        """Start the pool and lock the directory, and yield a runner for `cells` on `envs`."""
        is_remote = self.executor is not None
        for cell in cells:
            if is_remote or not cell.is_compiled:
                check_picklable(cell)
        with contextlib.ExitStack() as stack:
            pool: Pool
            if is_remote:
                pool = stack.enter_context(
                    connect_pool(self.executor, self.device, self.log_progress)
                )
            else:
                pool = LocalPool(self.n_jobs, self.device, self.log_progress)
                stack.callback(pool.close)
            directory = None
            if self.directory_path is not None:
                directory = StudyDirectory(self.directory_path, cells)
                stack.callback(directory.close)
            file_digests = {label: dict(env.file_digests) for label, env in envs.items()}
            yield StudyRunner(pool, directory, file_digests, self.log_progress)


@dataclass(frozen=True)
class StudyRunner:
    """Trains runs in a pool, unless the study's directory has them already.

    Attributes:
        pool: Where runs train.
        directory: Where runs are stored, if anywhere.
        file_digests: By env label, the digests of all files that its runs have read so far.
        log_progress: Reports one line of progress.
    """

    pool: Pool
    directory: StudyDirectory | None
    file_digests: Mapping[str, dict[str, str]]
    log_progress: Callable[[str], None]

    def run_cells(self, cells: Sequence[Cell], seeds: Sequence[int]) -> list[Entry]:
        """Return an entry for each of `cells`, with a run for each of `seeds`.

        Cells with equal keys share their runs.
        """
        runs: dict[tuple[str, int], Run] = {}
        jobs = []
        for cell in {cell.key: cell for cell in cells}.values():
            for seed in seeds:
                run = self.find_reusable_run(cell, seed)
                if run:
                    runs[cell.key, seed] = run
                else:
                    jobs.append(Job(cell, seed))
        if self.directory:
            for note in self.directory.notes:
                self.log_progress(note)
        if runs:
            self.log_progress(f"{len(runs)} runs are finished already.")
        for count, (cell, run) in enumerate(self.pool.run_jobs(jobs), 1):
            runs[cell.key, run.seed] = self.save_run(cell, run)
            self.log_progress(f"{count}/{len(jobs)} {cell.name}, seed {run.seed}: {run.outcome}")
        return [
            self._create_entry(cell, [runs[cell.key, seed] for seed in seeds]) for cell in cells
        ]

    def find_reusable_run(self, cell: Cell, seed: int) -> Run | None:
        """Return the stored run of `cell` with `seed`, or None if it has to be trained."""
        return self.directory.find_reusable_run(cell, seed) if self.directory else None

    def save_run(self, cell: Cell, run: Run) -> Run:
        """Store `run` of `cell` if there is a directory, and return it without its checkpoint."""
        if self.directory:
            # A process may read a file once for several runs, so each run depends on all so far.
            file_digests = self.file_digests[cell.env_label]
            file_digests.update(run.files)
            self.directory.write_settings(cell)
            self.directory.save_run(cell, run.model_copy(update={"files": dict(file_digests)}))
        return run.model_copy(update={"agent": None})

    def _create_entry(self, cell: Cell, runs: list[Run]) -> Entry:
        """Return the entry of `cell`, with its settings for the report and its checkpoints."""
        settings = {"algorithm": get_algorithm_label(cell.algorithm), **cell.config}
        settings |= dict.fromkeys(cell.parts.names, "custom")
        settings["env_kwargs"] = redact_arguments(cell.source.kwargs)
        settings |= cell.env_settings
        if cell.imitation_config:
            settings["imitate"] = f"{cell.imitation_config.total_timesteps:,} steps"
        checkpoints = {}
        for run in runs:
            if self.directory and not run.error:
                path = self.directory.find_checkpoint(cell, run.seed)
                if path:
                    checkpoints[run.seed] = path
        return Entry(cell.env_label, cell.label, runs, settings=settings, agents=checkpoints)
