"""Archiving the report of a study directory before a different study overwrites it."""

import itertools
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ValidationError

from policygrad.checkpoint.files import translate_write_errors, write_atomically

ARCHIVE_DIRECTORY = "earlier"
SCOPE_FILE = "report.json"
REPORT_TABLES = ("summary", "runs", "improvements", "curves", "aggregates", "profiles")
RESULT_NAMES = (
    *(f"{name}.csv" for name in REPORT_TABLES),
    "report.html",
    "figures",
    "best.yaml",
    "winner.yaml",
    "trials.csv",
    SCOPE_FILE,
)


class ReportScope(BaseModel):
    """What a report covers: the keys of its cells, baselines or trials, and its seeds."""

    keys: list[str]
    seeds: list[int]

    def includes(self, other: ReportScope) -> bool:
        """Return whether this scope has every key and every seed of `other`."""
        return set(other.keys) <= set(self.keys) and set(other.seeds) <= set(self.seeds)


def archive_results(directory: Path, keys: Iterable[str], seeds: Iterable[int]) -> list[str]:
    """Move the results in `directory` to `earlier/N`, unless `keys` and `seeds` cover them all.

    Args:
        directory: The study's directory.
        keys: The keys of the cells, baselines or trials of the report that will be written next.
        seeds: The seeds of that report.

    Returns:
        A list with one note that names the new location; empty if no file was moved.
    """
    scope = ReportScope(keys=list(keys), seeds=list(seeds))
    paths = [directory / name for name in RESULT_NAMES if (directory / name).exists()]
    notes = []
    if paths and not _is_superseded(directory, scope):
        candidates = (directory / ARCHIVE_DIRECTORY / str(index) for index in itertools.count(1))
        target = next(path for path in candidates if not path.exists())
        with translate_write_errors(target):
            target.mkdir(parents=True)
            for path in paths:
                path.rename(target / path.name)
        notes.append(f"The previous results of this directory are now in {target}.")
    write_atomically(directory / SCOPE_FILE, scope.model_dump_json().encode())
    return notes


def _is_superseded(directory: Path, scope: ReportScope) -> bool:
    """Return whether `scope` includes the scope of the report that is in `directory`."""
    try:
        previous = ReportScope.model_validate_json((directory / SCOPE_FILE).read_bytes())
    except OSError, ValidationError:
        return False
    return scope.includes(previous)
