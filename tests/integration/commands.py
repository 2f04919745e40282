"""Running the command line in this process."""

import contextlib
import io
import sys
from typing import NamedTuple
from unittest import mock

from policygrad.cli import main

# The settings of `support.create_small_config("a2c")`, for `train` and for `--set`.
SMALL_FLAGS = "--hidden-sizes 8 --n-envs 4 --n_steps=16"
SMALL_SETTINGS = "hidden_sizes=[8] n_envs=4 n_steps=16"


class Output(NamedTuple):
    stdout: str
    stderr: str


def run_command(line, expected_status=0):
    """Run `line`, which is split at spaces, assert its exit status, and return what it printed."""
    with (
        mock.patch.object(sys, "path", list(sys.path)),  # naming a file extends it
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        status = main(line.split())
    assert status == expected_status, stderr.getvalue()
    return Output(stdout.getvalue(), stderr.getvalue())
