"""Tracking the files that a run reads, so that a stored run is not reused after they change."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
from platformdirs import user_cache_path

from policygrad.fingerprint import LIBRARY_DIRECTORIES

# Paths with these prefixes are not the user's data.
IGNORED_PREFIXES = (
    *LIBRARY_DIRECTORIES,
    str(user_cache_path("policygrad")),
    "/proc/",
    "/sys/",
    "/dev/",
)
AUDITED_EVENTS = ("open", "os.listdir", "os.scandir", "sqlite3.connect")

_thread_state = threading.local()


class InputFiles:
    """The files and directory listings that were read, each with its digest at the first read."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}
        self._written_paths: set[str] = set()

    @property
    def digests(self) -> dict[str, str]:
        """The digests by path. A file that was also written, such as a log, is not an input.

        Paths under the working directory are relative to it, so that a copy of a project is
        checked against the copy's data.
        """
        prefix = os.path.join(os.getcwd(), "")
        paths = sorted(self._digests.keys() - self._written_paths)
        return {path.removeprefix(prefix): self._digests[path] for path in paths}

    def add(self, path: str, is_written: bool = False) -> None:
        """Record that `path` was read, or with `is_written` that it was written."""
        path = os.path.abspath(path)
        if is_written:
            self._written_paths.add(path)
        elif path not in self._digests and not path.startswith(_get_ignored_prefixes()):
            self._digests[path] = ""  # computing the digest opens the file, which calls `add` again
            self._digests[path] = compute_path_digest(path)


@contextlib.contextmanager
def track_input_files(initial_paths: Iterable[str] = ()) -> Iterator[InputFiles]:
    """Yield a record of `initial_paths` and of the files that this thread opens in the block."""
    _install_audit_hook()
    input_files = InputFiles()
    outer_input_files = getattr(_thread_state, "input_files", None)
    _thread_state.input_files = input_files
    try:
        for path in initial_paths:
            input_files.add(path)
        yield input_files
    finally:
        _thread_state.input_files = outer_input_files


def find_changed_file(digests: Mapping[str, str]) -> str | None:
    """Return the first path in `digests` whose digest is now different, or None."""
    for path, digest in digests.items():
        if compute_path_digest(path) != digest:
            return path
    return None


def compute_path_digest(path: str) -> str:
    """Return a digest of the contents of the file, or the listing of the directory, at `path`.

    It is empty for anything else, including a path that is unreadable or does not exist yet.
    """
    try:
        if os.path.isdir(path):
            return hashlib.sha256(repr(sorted(os.listdir(path))).encode()).hexdigest()[:16]
        status = os.stat(path)
        version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return _compute_file_digest(path, version) if os.path.isfile(path) else ""
    except OSError, ValueError:
        return ""


@functools.lru_cache(maxsize=2**16)
def _compute_file_digest(path: str, version: tuple[int, ...]) -> str:
    """Hash the file at `path`. `version` only serves as part of the cache key."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _get_ignored_prefixes() -> tuple[str, ...]:
    """Return `IGNORED_PREFIXES` and the directory of JAX's compilation cache, if it has one."""
    cache_directory = jax.config.values["jax_compilation_cache_dir"]
    if cache_directory:
        return (*IGNORED_PREFIXES, os.path.abspath(cache_directory))
    return IGNORED_PREFIXES


@functools.cache
def _install_audit_hook() -> None:
    """Install the audit hook once. Python cannot remove one, so it stays until the process ends."""
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Record a file access, if the current thread is inside `track_input_files`."""
    if event not in AUDITED_EVENTS:
        return
    input_files = getattr(_thread_state, "input_files", None)
    path = arguments[0] or "."
    if input_files is None or not isinstance(path, str | bytes | os.PathLike):
        return
    path = os.fsdecode(path)
    is_import = "importlib" in sys._getframe(1).f_code.co_filename
    if is_import and path.endswith(".pyc") and "__pycache__" in path:
        input_files.add(importlib.util.source_from_cache(path))
    elif event == "open":
        flags = arguments[2]
        input_files.add(path, is_written=bool(flags & (os.O_WRONLY | os.O_CREAT)))
    elif not is_import:
        input_files.add(path)
