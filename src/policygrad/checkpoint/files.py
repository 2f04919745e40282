"""Writing files so that a crash or a full disk leaves the earlier version whole."""

import contextlib
import csv
import io
import os
import secrets
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from policygrad.errors import PolicygradWarning, StorageError

PARTIAL_SUFFIX = ".partial"
# Seconds between attempts to replace a file. Windows refuses while any process has it open.
REPLACE_DELAYS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32)


class FileInUseError(StorageError):
    """The new content was written, but could not replace the existing file."""


@contextlib.contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise an `OSError` in the block as a `StorageError` that names `path`."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        hint = " What it held before is intact." if path.is_file() else ""
        raise StorageError(f"Could not write {path}: {error.strerror or error}.{hint}") from error


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace the file at `path` by `data`, through a temporary file.

    Raises:
        StorageError: If that fails. The earlier file is then intact.
    """
    target = Path(path).expanduser().resolve()
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    with translate_write_errors(Path(path)):
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            _replace_with_retries(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)


def write_with_fallback(path: Path, data: bytes) -> None:
    """Write `data` to `path` atomically, or to a `.pending` file while `path` is in use."""
    fallback = path.with_stem(f"{path.stem}.pending")
    try:
        write_atomically(path, data)
    except FileInUseError:
        if not fallback.exists():
            warnings.warn(
                f"{path} is open in another program, so its newer version is in {fallback.name} "
                "until a later write succeeds.",
                PolicygradWarning,
                stacklevel=1,
            )
        write_atomically(fallback, data)
    else:
        with contextlib.suppress(PermissionError):
            fallback.unlink(missing_ok=True)


def _replace_with_retries(source: Path, target: Path) -> None:
    """Rename `source` to `target`, and retry for a moment while permission is denied."""
    for delay in (0, *REPLACE_DELAYS):
        time.sleep(delay)
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
    raise FileInUseError(
        f"Could not write {target}: permission denied; another program may have it open. What it "
        "held before is intact."
    )


def append_whole(path: Path, data: bytes) -> None:
    """Append all of `data` to `path`, or none of it.

    Raises:
        StorageError: If that fails.
    """
    with translate_write_errors(path), path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(size)
            raise


def encode_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    """Return `rows` as UTF-8 CSV, in which no cell is a spreadsheet formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [_escape_formula(cell) for cell in row] for row in rows
    )
    return text.getvalue().encode(errors="replace")


def _escape_formula(cell: Any) -> Any:
    """Return `cell` after an apostrophe if a spreadsheet would run it as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
