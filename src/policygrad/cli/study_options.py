"""What the `compare` and `tune` commands share."""

import argparse
import contextlib
import sys
from collections.abc import Iterator


def add_backend_options(parser: argparse.ArgumentParser, default_directory: str) -> None:
    """Add `--n-jobs`, `--scheduler`, and `--folder` with `default_directory`, to `parser`."""
    parser.add_argument(
        "--n-jobs", type=int, metavar="N", help="concurrent runs (default: one for each CPU core)"
    )
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="run on a Dask cluster, as in tcp://HOST:8786"
    )
    parser.add_argument(
        "--folder",
        default=default_directory,
        help=f"directory for the runs and the report (default: {default_directory})",
    )


@contextlib.contextmanager
def print_resume_hint_on_interrupt() -> Iterator[None]:
    """If a signal interrupts the block, print how to resume and raise the exception again."""
    try:
        yield
    except KeyboardInterrupt, SystemExit:
        print("Stopped. Repeat the command to resume from the finished runs.", file=sys.stderr)
        raise
