"""JAX's persistent compilation cache, which keeps compiled programs between processes."""

import contextlib
import functools
import os
import platform
from pathlib import Path

import filelock
import jax
import jaxlib
import platformdirs

# For each JAX option: JAX's default, and the value that replaces it.
LIMITS = {
    "jax_compilation_cache_max_size": (-1, 2**29),
    "jax_persistent_cache_min_compile_time_secs": (1.0, 0.05),
}


@functools.cache
def enable_compilation_cache() -> None:
    """Enable JAX's cache in the user's cache directory, unless the user has configured it."""
    options = jax.config.values
    if options["jax_compilation_cache_dir"] or not options["jax_enable_compilation_cache"]:
        return
    # JAX's own key covers the CPU's features. Whoever can write here can run code as the user.
    directory = (
        platformdirs.user_cache_path("policygrad") / f"{platform.machine()}-{jaxlib.__version__}"
    )
    with contextlib.suppress(OSError):  # without a writable home, compile every time
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            _delete_truncated_entries(directory)
            jax.config.update("jax_compilation_cache_dir", str(directory))
            for name, (default, limit) in LIMITS.items():
                if options[name] == default and name.upper() not in os.environ:
                    jax.config.update(name, limit)


def _delete_truncated_entries(directory: Path) -> None:
    """Delete the entries that a full disk has truncated, which JAX would never replace.

    Each entry is read only once: an index file lists the sizes of those that were verified.
    """
    from jax._src.compilation_cache import decompress_executable

    index_file = directory / "whole-entries.txt"
    with (
        contextlib.suppress(filelock.Timeout),
        filelock.FileLock(directory / ".lockfile", timeout=1),
    ):
        verified = set(index_file.read_bytes().splitlines()) if index_file.exists() else set()
        intact = set()
        names = set(os.listdir(directory))
        for entry in (directory / name for name in names if name.endswith("-cache")):
            line = f"{entry.name} {entry.stat().st_size}".encode()
            try:
                if line not in verified:
                    decompress_executable(entry.read_bytes())
                intact.add(line)
            except Exception:  # each codec raises its own type
                entry.unlink()
                continue
            # Without its access time, an entry makes every later write fail.
            if (access_time_name := entry.name.removesuffix("cache") + "atime") not in names:
                (directory / access_time_name).touch()
        if intact != verified:
            index_file.write_bytes(b"\n".join(intact))
