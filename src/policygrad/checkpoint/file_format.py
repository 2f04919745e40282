"""A checkpoint's bytes: safetensors, with one JSON document in its metadata.

A deployed policy reads them too, so this module needs only NumPy and safetensors.
"""

import contextlib
import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from policygrad.checkpoint.stored_spaces import load_space, store_space
from policygrad.errors import InputError
from policygrad.spaces import Spaces
from policygrad.spaces.entities import EntitySettings

FORMAT = 3
METADATA_KEY = "policygrad"
CHECKSUM_KEY = "crc32"
MAX_METADATA_CHARACTERS = 2**22
LATEST = "latest.safetensors"
BEST = "best.safetensors"
Tensors = dict[str, np.ndarray]


class CheckpointFile(NamedTuple):
    """A checkpoint's `path`, its JSON `document`, and its `tensors` by name."""

    path: Path
    document: Any
    tensors: Tensors


def locate_checkpoint(location: str | os.PathLike[str], best: bool = False) -> Path:
    """Return the file `location`, or if it is a run directory, its latest or `best` checkpoint."""
    path = Path(location).expanduser()
    return path / (BEST if best else LATEST) if path.is_dir() else path


def serialize_file(create_document: Callable[[int], str], tensors: Mapping[str, Any]) -> bytes:
    """Return a file with `tensors`, and the JSON that `create_document` gives for their checksum.

    Raises:
        InputError: If the JSON is too long to be read again.
    """
    arrays = {name: np.asarray(x, order="C") for name, x in tensors.items()}
    checksum = 0
    for name in sorted(arrays):
        checksum = _update_checksum(checksum, arrays[name])
    text = create_document(checksum)
    if len(text) > MAX_METADATA_CHARACTERS:
        raise InputError(
            "This checkpoint would not load: shorten the names in the env's spaces and info."
        )
    headers = [(name, arrays[name].dtype.name, arrays[name].shape) for name in sorted(arrays)]
    return safetensors.numpy.save(
        arrays, {METADATA_KEY: text, CHECKSUM_KEY: _compute_header_checksum(text, headers)}
    )


def read_file(
    location: str | os.PathLike[str], prefixes: tuple[str, ...] = ("",)
) -> CheckpointFile:
    """Return the verified checkpoint at `location`, with the tensors whose names have one of
    `prefixes`.

    Raises:
        InputError: If it is missing, damaged, or of a newer format.
    """
    path = Path(location).expanduser()
    if not path.is_file():
        raise InputError(f"There is no checkpoint at {path}.")
    tensors = {}
    headers = []
    checksum = 0
    try:
        with safetensors.safe_open(path, "numpy") as file:
            entries = file.metadata() or {}
            document = _parse_document(path, entries.get(METADATA_KEY))
            for name in sorted(file.keys()):
                array = file.get_tensor(name)
                headers.append((name, array.dtype.name, array.shape))
                checksum = _update_checksum(checksum, array)
                if name.startswith(prefixes):
                    tensors[name] = array
    except OSError as error:
        raise InputError(f"Could not read {path}: {error}.") from None
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(
            f"{path} is truncated, or is not a policygrad checkpoint ({error}). Copy it again, or "
            "choose a file that `Trainer.save` or a run directory wrote."
        ) from None
    text = entries.pop(METADATA_KEY)
    # Format 1 has no checksum here, and nor has a file whose JSON someone has edited on purpose.
    has_checksum = entries if document["format"] > 1 else CHECKSUM_KEY in entries
    if has_checksum and entries.get(CHECKSUM_KEY) != _compute_header_checksum(text, headers):
        raise create_corruption_error(path, "its settings do not match their checksum")
    if checksum != document.get(CHECKSUM_KEY):
        raise create_corruption_error(path, "its arrays do not match their checksum")
    return CheckpointFile(path, document, tensors)


def describe_spaces(spaces: Spaces, tensors: Tensors) -> dict[str, Any]:
    """Return the document's entries for `spaces`, and add their arrays to `tensors`."""
    return {
        "observation_space": store_space(spaces.observations.space, tensors, "spaces/observation"),
        "action_space": store_space(spaces.actions.space, tensors, "spaces/action"),
        "masked": spaces.mask_source == "env",
        "masks": spaces.mask_source,
        "n_agents": spaces.n_agents,
        "height_axes": spaces.observations.height_axes,
    }


def read_spaces(file: CheckpointFile) -> Spaces:
    """Return the spaces that `file` stores."""
    _, document, tensors = file
    with report_as_corrupt(file.path, "spaces"):
        observation_space = load_space(document["observation_space"], tensors, "spaces/observation")
        action_space = load_space(document["action_space"], tensors, "spaces/action")
        masked = document["masked"]
        n_agents = document.get("n_agents", 1)
        spaces = Spaces.create(observation_space, action_space, masked, None, n_agents)
        spaces = spaces.with_entities(EntitySettings.from_settings(document["config"]))
        observations = spaces.observations
        height_axes = document.get("height_axes") or _get_format_2_height_axes(spaces)
        spaces = replace(spaces, observations=observations.with_height_axes(height_axes))
    return spaces if masked else replace(spaces, mask_source=document.get("masks"))


def _get_format_2_height_axes(spaces: Spaces) -> list[int]:
    """Return each input's height axis.

    Before format 3, an image's channels were its shorter end.
    """
    height_axes = []
    for part in spaces.observations.inputs:
        if part.height_axis and len(part.shape) == 3:
            height_axes.append(-3 if part.shape[2] <= part.shape[0] else -2)
        else:
            height_axes.append(part.height_axis)
    return height_axes


@contextlib.contextmanager
def report_as_corrupt(path: Path, part: str) -> Iterator[None]:
    """Raise an error in the block, which reads `part` of the file `path`, as an `InputError`."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise create_corruption_error(path, f"its {part} cannot be read: {error!s:.200}") from None


def create_corruption_error(path: Path, problem: str) -> InputError:
    """Return the error for a checkpoint at `path` that has `problem`."""
    return InputError(f"{path} is damaged: {problem.rstrip('.')}. Use another copy of it.")


def _parse_document(path: Path, text: str | None) -> Any:
    """Return the JSON `text` of the checkpoint at `path`, if this release can read its format."""
    if text is None:
        raise InputError(f"{path} is a safetensors file, but not a policygrad checkpoint.")
    if len(text) > MAX_METADATA_CHARACTERS:
        raise create_corruption_error(
            path, f"its metadata is over {MAX_METADATA_CHARACTERS:,} characters long"
        )
    try:
        document = json.loads(text)
        is_newer = document["format"] > FORMAT
    except ValueError, TypeError, KeyError, RecursionError:
        raise create_corruption_error(path, "its metadata cannot be read") from None
    if is_newer:
        raise InputError(
            f"{path} has format {document['format']}, and this policygrad reads up to {FORMAT}. "
            "Upgrade policygrad."
        )
    return document


def _compute_header_checksum(text: str, headers: list[Any]) -> str:
    """Return the CRC-32 of the JSON `text` and each tensor's name, dtype and shape."""
    return str(zlib.crc32(f"{text}{headers}".encode()))


def _update_checksum(checksum: int, array: np.ndarray) -> int:
    """Return the running CRC-32 `checksum` after the bytes of `array`."""
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
