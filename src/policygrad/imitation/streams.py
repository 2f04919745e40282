"""Streams: NumPy rollouts of raw observations, whose one column holds episodes end to end."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from policygrad.maths.episode_tracker import EpisodeTracker, Timeline, accumulate_in_numpy
from policygrad.maths.raw_rollout import RawRollout, subtract_rollout_origins
from policygrad.networks.scaling import Normalizer
from policygrad.spaces.entities import concatenate_padded


def to_stream(rollout: RawRollout) -> RawRollout:
    """Return the columns of `rollout` end to end. An unfinished episode is marked as truncated."""
    n_rows, n_envs = rollout.reward.shape
    lengths = np.full(n_envs, n_rows) if rollout.lengths is None else rollout.lengths
    row_indices = np.arange(n_rows)[:, None]
    is_unfinished = (row_indices == lengths - 1) & ~(rollout.terminated | rollout.truncated)
    truncated = rollout.truncated | is_unfinished
    steps = replace(rollout, truncated=truncated, timeline=None, lengths=None, signals=None)
    is_real = (row_indices < lengths).T
    return jax.tree.map(lambda array: array.swapaxes(0, 1)[is_real][:, None], steps)


def concatenate_and_pad(
    streams: Sequence[RawRollout], n_rows: int, normalizer: Normalizer
) -> RawRollout:
    """Join streams into a rollout of the form that a collector gives.

    Args:
        streams: The streams to join.
        n_rows: The length after padding. If it is fixed, one compiled program takes any streams.
        normalizer: The statistics from whose origin the observations are measured.

    Returns:
        A rollout with one column, whose `lengths` is the number of real rows.
    """
    centered = [subtract_rollout_origins(stream, normalizer) for stream in streams]
    padded = jax.tree.map(lambda *arrays: concatenate_padded(arrays, n_rows), *centered)
    row_count = sum(len(stream.reward) for stream in streams)
    return replace(padded, lengths=np.array([row_count], np.int32))


def compute_returns(timeline: Timeline) -> np.ndarray:
    """Return the score of each episode that ends in `timeline`."""
    timeline = replace(timeline, reward=timeline.reward.astype(float))
    tracker = EpisodeTracker(np.zeros((timeline.reward.shape[1], 2)))
    _, scores = tracker.update(timeline, np.zeros(0, bool), accumulate_in_numpy)
    return np.asarray(scores.returns[scores.has_ended])
