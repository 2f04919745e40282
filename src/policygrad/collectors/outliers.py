"""Warning of an observation or reward that the normalisers treated as an outlier."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from policygrad.collectors.running_stats import RunningStats
from policygrad.errors import PolicygradWarning
from policygrad.maths.raw_rollout import RawRollout
from policygrad.networks.arrays import Array
from policygrad.networks.scaling import find_real_rows
from policygrad.normalization.normalizers import Standardizer
from policygrad.spaces import Spaces
from policygrad.spaces.nesting import format_path

# Heavy tails exceed the normalisers' limits too, so only this multiple of them is reported.
WARNING_DISTANCE = 10


class _Outlier(NamedTuple):
    """The most extreme value of one array, and what training does with it."""

    distance: float
    row: int
    env_index: int
    description: str
    treatment: str


def warn_of_outlier(
    env_name: str, spaces: Spaces, stats: RunningStats, rollout: RawRollout, steps: Sequence[int]
) -> None:
    """Warn of the most extreme value in a rollout.

    Args:
        env_name: Begins the message.
        spaces: The env's spaces.
        stats: The statistics from before `rollout`.
        rollout: In NumPy arrays.
        steps: How many steps each env had taken before `rollout`.
    """
    outlier = max(_find_outliers(spaces, stats, rollout))
    warnings.warn(
        f"{env_name} (copy {outlier.env_index}) at step {steps[outlier.env_index] + outlier.row}: "
        f"{outlier.description}, far outside the range of earlier values. It is "
        f"{outlier.treatment}, unless such values persist. If the value is wrong, fix the env.",
        PolicygradWarning,
        stacklevel=1,
    )


def _find_outliers(spaces: Spaces, stats: RunningStats, rollout: RawRollout) -> Iterator[_Outlier]:
    """Yield the most extreme value of each standardised array, and of the rewards."""
    real = np.asarray(rollout.real)
    observations = spaces.observations
    for index, (scaling, x) in enumerate(zip(stats.normalizer, rollout.observation, strict=True)):
        if isinstance(scaling, Standardizer):
            real_rows = np.asarray(find_real_rows(scaling, rollout.observation, real))
            distance, position = _find_maximum(scaling.compute_outlier_distances(x), real_rows)
            row, env_index, *element = position
            value = float(x[*position]) + float(scaling.origin[*position[real_rows.ndim :]])
            part = observations.inputs[index]
            axis_count = len(part.shape) + part.is_in_set  # without any axis of frames
            path = *observations.paths[index], *element[len(element) - axis_count :]
            description = f"{format_path('observation', path)} is {value:.6g}"
            yield _Outlier(distance, row, env_index, description, "left out of the statistics")
    distances = stats.reward_scale.compute_outlier_distances(rollout.reward, real)
    distance, (row, env_index) = _find_maximum(distances, real)
    description = f"reward is {rollout.reward[row, env_index]:.6g}"
    yield _Outlier(distance, row + 1, env_index, description, "clipped for learning")


def _find_maximum(distances: Array, real: np.ndarray) -> tuple[float, list[int]]:
    """Return the largest of `distances` on a `real` step, and its index."""
    masked = np.array(distances)
    masked[~real] = 0
    return masked.max(), list(map(int, np.unravel_index(masked.argmax(), masked.shape)))
