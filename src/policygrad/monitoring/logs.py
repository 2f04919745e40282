"""A run's metrics, as CSV and as TensorBoard events."""

import contextlib
import csv
import io
import json
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from policygrad.checkpoint.files import (
    append_whole,
    encode_csv,
    translate_write_errors,
    write_atomically,
)
from policygrad.checkpoint.run_directory import CSV_NAME, PENDING_NAME
from policygrad.envs.info_names import INFO_METRIC_PREFIX
from policygrad.envs.vector.batch import MAX_INFO_KEYS
from policygrad.errors import InputError, PolicygradWarning, StorageError
from policygrad.monitoring.events import EventFile, Row


def read_rows(directory: Path) -> list[dict[str, float]]:
    """Return the logged rows of the run in `directory`, without empty cells or a truncated last
    line.

    Raises:
        InputError: If the log cannot be read, or is malformed.
    """
    try:
        return _merge_pending_rows(_read_csv_rows(directory / CSV_NAME), directory)
    except OSError as error:
        raise InputError(
            f"Could not read {error.filename}: {error.strerror}. Close what has it open."
        ) from None


def _merge_pending_rows(rows: list[dict[str, float]], directory: Path) -> list[dict[str, float]]:
    """Return `rows`, continued by those that could not be written to the CSV file."""
    path = directory / PENDING_NAME
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):
            row = json.loads(line)
            while rows and rows[-1]["timesteps"] >= row["timesteps"]:
                rows.pop()  # from before a resume
            rows.append(row)
    return rows


def _read_csv_rows(path: Path) -> list[dict[str, float]]:
    """Return the rows of the CSV file at `path`, or none if it does not exist."""
    text = path.read_bytes().decode("utf-8-sig", "replace") if path.exists() else ""
    if "\n" in text:  # format 1 wrote a carriage return in a name as it was
        text = re.sub(r"\r(?!\r*\n)", r"\\r", text)
    reader = csv.DictReader(io.StringIO(text, newline=None), skipinitialspace=True)
    try:
        rows = [
            {name.strip(): _parse_number(cell) for name, cell in row.items() if cell.strip()}
            for row in reader
            if None not in row.values()  # as in a line with too few cells
        ]
        has_header = not text.strip() or "timesteps" in map(str.strip, reader.fieldnames or ())
        if has_header and all("timesteps" in row for row in rows if row):
            return [row for row in rows if row]
        problem = "timesteps are missing"
    except (ValueError, AttributeError, csv.Error) as error:
        problem = f"line {reader.line_num}: {error}"
    raise InputError(
        f"{path} is not as policygrad wrote it ({problem:.200}). It needs a header line, commas "
        "between cells and points in numbers. Restore it, or move it away to start a new log."
    )


class MetricsLog:
    """The logs in `directory`.

    Opening drops the rows after `timesteps`, which training will repeat.
    """

    def __init__(self, directory: Path, timesteps: int) -> None:
        self._directory = directory
        self.earlier_rows = [row for row in read_rows(directory) if row["timesteps"] <= timesteps]
        self.last_timesteps = self.earlier_rows[-1]["timesteps"] if self.earlier_rows else 0
        self._columns = dict.fromkeys(name for row in self.earlier_rows for name in row)
        self._is_stale = True  # whether the file needs more than new rows at its end
        self._has_warned = False
        self._write_csv([])
        self._events = EventFile(directory, self.earlier_rows, timesteps)

    def append(self, rows: Sequence[Row]) -> None:
        """Write `rows`, and any earlier ones that are pending."""
        rows = list(map(self._apply_size_limit, rows))
        self._write_csv(rows)
        if rows:
            self.last_timesteps = rows[-1]["timesteps"]
            self._events.append(rows)

    def _apply_size_limit(self, row: Row) -> Row:
        """Return `row` without the `info` columns beyond the limit, which holds across resumes."""
        if not row.keys() - self._columns.keys():
            return row
        free_count = MAX_INFO_KEYS - sum(
            name.startswith(INFO_METRIC_PREFIX) for name in self._columns
        )
        new = [name for name in row if name not in self._columns]
        excess = [name for name in new if name.startswith(INFO_METRIC_PREFIX)][max(free_count, 0) :]
        kept = [name for name in new if name not in excess]
        if kept:
            self._columns |= dict.fromkeys(kept)
            self._is_stale = True
        return {name: value for name, value in row.items() if name not in excess}

    def _write_csv(self, rows: Sequence[Row]) -> None:
        """Append `rows`, or rewrite the file if its columns have changed.

        If that fails, keep them pending.
        """
        path = self._directory / CSV_NAME
        pending_path = self._directory / PENDING_NAME
        try:
            if not self._is_stale and (not rows or path.exists()):
                if rows:
                    append_whole(path, encode_csv(self._get_cells(rows)))
                return
            append_whole(path, b"")  # fails at less cost than a rewrite would
            with translate_write_errors(path):
                earlier = _merge_pending_rows(_read_csv_rows(path), self._directory)
                kept = [row for row in earlier if row["timesteps"] <= self.last_timesteps]
                self._columns = {"timesteps": None} | self._columns
                write_atomically(
                    path, encode_csv([self._columns, *self._get_cells([*kept, *rows])])
                )
                pending_path.unlink(missing_ok=True)
            self._is_stale = False
        except StorageError as error:
            self._is_stale = True
            append_whole(pending_path, "".join(f"\n{json.dumps(row)}" for row in rows).encode())
            if not self._has_warned:
                self._has_warned = True
                message = f"{error} Until it can be, its rows wait in {PENDING_NAME}."
                warnings.warn(message, PolicygradWarning, stacklevel=1)

    def _get_cells(self, rows: Iterable[Row]) -> list[list[float | str]]:
        """Return `rows` as lists in the order of the columns."""
        return [[row.get(name, "") for name in self._columns] for row in rows]


def _parse_number(cell: str) -> float:
    """Return `cell` as an integer if it has only digits, or else as a float."""
    return int(cell) if cell.isdecimal() else float(cell)
