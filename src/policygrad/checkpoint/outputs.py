"""A file that the user names as an output replaces only an earlier one of its kind."""

import os
import re
from pathlib import Path

from policygrad.checkpoint.file_format import BEST, LATEST
from policygrad.checkpoint.run_directory import (
    CSV_NAME,
    EVENTS_NAME,
    LOCK,
    PENDING_NAME,
    SETTINGS,
    VERSIONS,
)
from policygrad.errors import InputError

RUN_FILES = (LATEST, BEST, SETTINGS, VERSIONS, LOCK, CSV_NAME, PENDING_NAME, EVENTS_NAME)
CHECKPOINT = "a checkpoint"
GIF = "a GIF"
ONNX = "an ONNX model"
SCORES = "a table of scores"
FIGURE = "a figure"
VIDEO = "an MP4 video"
JAX_EXPORT = "an exported JAX function"
SIGNATURES = {
    VIDEO: rb".{4}ftyp",
    JAX_EXPORT: rb"[\x04-\xff]\x00{3}",  # a FlatBuffer begins with the offset of its table
    CHECKPOINT: rb'.{8}\{.*"policygrad"',
    GIF: rb"GIF8",
    ONNX: rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]",
    SCORES: rb"env,actions,seed,",
    FIGURE: rb"\x89PNG|%PDF|<",
}


def check_output(
    location: str | os.PathLike[str], kind: str, run_directory: Path | None = None
) -> None:
    """Check that writing a file of `kind` to `location` would destroy nothing else.

    A trainer may replace the checkpoints in its `run_directory`.

    Raises:
        InputError: If the file belongs to a run, or exists and is of another kind.
    """
    path = Path(location).expanduser().resolve()
    is_checkpoint_name = path.suffix.lower() == ".safetensors"
    if is_checkpoint_name and kind != CHECKPOINT:
        raise InputError(f"{location} is the name of a checkpoint. Choose another for {kind}.")
    is_in_run_directory = (
        is_checkpoint_name and run_directory is not None and run_directory.resolve() == path.parent
    )
    if (
        path.name.lower() in RUN_FILES
        and (path.parent / VERSIONS).exists()
        and not is_in_run_directory
    ):
        raise InputError(f"{location} belongs to the run in that directory. Choose another name.")
    if not path.is_file():
        return
    try:
        with path.open("rb") as file:
            header = file.read(256)
    except OSError:
        return  # the write will report the error
    is_damaged_checkpoint = is_checkpoint_name and header[8:9] != b"{"
    if header and not (re.match(SIGNATURES[kind], header, re.DOTALL) or is_damaged_checkpoint):
        raise InputError(
            f"{location} exists and is not {kind} of policygrad's, so writing there would destroy "
            "it. Choose another name, or delete it first."
        )
