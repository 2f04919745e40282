"""The directory of one run."""

import contextlib
import importlib.metadata
import json
import os
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock

from policygrad import __version__
from policygrad.checkpoint.file_format import LATEST
from policygrad.checkpoint.files import PARTIAL_SUFFIX, translate_write_errors, write_atomically
from policygrad.errors import InputError
from policygrad.settings.files import encode_yaml, read_settings

FORMAT = 2
SETTINGS = "config.yaml"
VERSIONS = "versions.json"
LOCK = ".lock"
CSV_NAME = "metrics.csv"
EVENTS_NAME = "events.out.tfevents.policygrad"
# Rows wait here while the CSV file cannot be written, as when Excel on Windows has it open.
PENDING_NAME = "metrics-waiting.jsonl"
LIBRARIES = ("jax", "jaxlib", "optax", "numpy", "gymnasium")


class RunDirectory:
    """Holds the lock of the directory at `location` until it is closed, or the process dies.

    With `resume` it must hold a run, and otherwise it must be empty.
    """

    def __init__(self, location: str | os.PathLike[str], resume: bool) -> None:
        self.path = Path(location).expanduser().absolute()
        self._check(resume)
        self._lock = lock_directory(self.path)
        self._check(resume)  # again, now that no one else can change it

    @property
    def is_open(self) -> bool:
        """Whether this object holds the lock."""
        return self._lock.is_locked

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        """Write `settings` to `config.yaml` if they changed, and the versions file once."""
        with contextlib.suppress(InputError):  # the user's comments stay while it is still true
            if read_settings(self.path / SETTINGS) == settings:
                settings = {}
        if settings:
            write_atomically(self.path / SETTINGS, encode_yaml(settings))
        if not (self.path / VERSIONS).exists():
            versions = {
                "format": FORMAT,
                "policygrad": __version__,
                "python": platform.python_version(),
            }
            versions |= {name: importlib.metadata.version(name) for name in LIBRARIES}
            write_atomically(self.path / VERSIONS, json.dumps(versions, indent=2).encode() + b"\n")

    def close(self) -> None:
        """Release the lock."""
        self._lock.release()

    def _check(self, resume: bool) -> None:
        """Raise an `InputError` unless the directory's contents suit `resume`."""
        has_run = (self.path / LATEST).is_file()
        if resume and not has_run:
            raise InputError(f"There is no run to resume in {self.path}: it has no {LATEST}.")
        if has_run and not resume:
            raise InputError(
                f"{self.path} holds a run already. Choose another directory, or continue that run "
                "by `policygrad resume` or `Trainer.resume`."
            )
        if not resume and not is_empty(self.path):
            raise InputError(
                f"{self.path} is not an empty directory. Choose a new one for this run."
            )


def is_empty(directory: Path) -> bool:
    """Return whether `directory` is missing, or has only locks and temporary files."""
    ignored_suffixes = LOCK, PARTIAL_SUFFIX, ".DS_Store"
    return not directory.exists() or (
        directory.is_dir() and all(x.name.endswith(ignored_suffixes) for x in directory.iterdir())
    )


def lock_directory(directory: Path) -> filelock.BaseFileLock:
    """Create and lock `directory`, delete the temporary files of a crash, and return the lock.

    Raises:
        InputError: If another process holds it.
    """
    lock = filelock.FileLock(directory / LOCK, timeout=0, thread_local=False)
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another trainer is using {directory}. Wait for it, close it, or choose a new "
                "directory."
            ) from None
        for temporary in directory.glob(f".*{PARTIAL_SUFFIX}"):
            temporary.unlink()
    return lock
