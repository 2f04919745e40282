"""Detecting that env copies modify an object that they share."""

import contextlib
import pickle
import random
import zlib
from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np

GLOBAL_GENERATORS = ("np.random", "random")


def digest_shared_state(arguments: Mapping[str, Any]) -> dict[str, int]:
    """Return checksums of the global random generators and the picklable `arguments`, by name."""
    states = (np.random.get_state(), random.getstate())
    objects = dict(zip(GLOBAL_GENERATORS, states, strict=True)) | dict(arguments)
    digests = {}
    for name, value in objects.items():
        with contextlib.suppress(Exception):
            digests[name] = _compute_checksum(value)
    return digests


def describe_modified_state(before: list[dict[str, int]], after: list[dict[str, int]]) -> list[str]:
    """Return a warning text for each object whose digest differs between `before` and `after`.

    Both are lists with one result of `digest_shared_state` for each process.
    """
    changed_names = []
    for old, new in zip(before, after, strict=True):
        changed_names += [name for name in old if old[name] != new.get(name)]
    modified = dict.fromkeys(changed_names)
    messages = [
        f"modifies {name}, which its copies share, so they affect each other and the result "
        "depends on n_workers. Copy it inside the env."
        for name in modified
        if name not in GLOBAL_GENERATORS
    ]
    generators = [name for name in modified if name in GLOBAL_GENERATORS]
    if generators:
        messages.append(
            f"draws from the global {' and '.join(generators)}, which no seed of the trainer's "
            "sets, so runs and scores will not repeat. Call super().reset(seed=seed) in its "
            "reset, and draw from self.np_random."
        )
    return messages


def _compute_checksum(value: Any) -> int:
    """Return the CRC-32 of the pickle of `value`, without copying the data of large arrays."""
    buffers: list[pickle.PickleBuffer] = []
    checksum = zlib.crc32(cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append))
    for buffer in buffers:
        checksum = zlib.crc32(buffer.raw(), checksum)
    return checksum
