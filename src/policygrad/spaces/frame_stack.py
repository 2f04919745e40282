"""Frame stacking: the last few observations along axis 1 of a batch, with the newest last."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def start_stack(observation: Sequence[Any], frame_count: int) -> tuple[Any, ...]:
    """Return stacks of `frame_count` copies of the batched first `observation` of an episode."""
    return tuple(
        array.__array_namespace__().stack([array] * frame_count, axis=1) for array in observation
    )


def push_frame(stack: Sequence[Any], observation: Sequence[Any]) -> tuple[Any, ...]:
    """Return `stack` without its oldest frame, and with the batched `observation` appended."""
    return tuple(
        array.__array_namespace__().concat([previous[:, 1:], array[:, None]], axis=1)
        for previous, array in zip(stack, observation, strict=True)
    )


def push_or_restart(
    stack: Sequence[np.ndarray], observation: Sequence[np.ndarray], restart: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return `push_frame` of `stack` and `observation`, but with a new stack where `restart` is
    true.
    """
    pushed = push_frame(stack, observation)
    for frames, array in zip(pushed, observation, strict=True):
        frames[restart] = array[restart, None]
    return pushed
