"""The result of an evaluation, and the comparison of two."""

from typing import Any, NamedTuple

import numpy as np

from policygrad.maths.episode_tracker import SUCCEEDED
from policygrad.networks.arrays import Array
from policygrad.random_streams import Stream, create_generator, draw_env_seeds
from policygrad.settings.config import TrackedInfo

CONFIDENCE = 0.95


class EpisodeResults(NamedTuple):
    """The scores of finished episodes, each field with one row for an episode."""

    returns: Array
    lengths: Array
    success_codes: Array
    is_capped: Array
    info: Array

    def summarize(self, tracked: TrackedInfo) -> dict[str, Any]:
        """Return the dict of `Trainer.evaluate`, with the `info` values in `tracked`."""
        info = dict(zip(tracked.metric_names, self.info.T.astype(float), strict=True))
        scores: dict[str, Any] = {
            "mean_reward": float(self.returns.mean()),
            "std_reward": float(self.returns.std()),
            "min_reward": float(self.returns.min()),
            "max_reward": float(self.returns.max()),
            "mean_length": float(self.lengths.mean(dtype=float)),
        }
        if self.success_codes.any():
            scores["success_rate"] = float(np.mean(self.success_codes == SUCCEEDED))
        scores |= {name: float(values.mean()) for name, values in info.items()}
        scores["n_episodes"] = len(self.returns)
        scores["n_capped"] = int(self.is_capped.sum())
        scores["returns"] = self.returns.tolist()
        scores["lengths"] = self.lengths.astype(int).tolist()
        if info:
            scores["info"] = {name: values.tolist() for name, values in info.items()}
        return scores


def draw_episode_seeds(seed: int, episode_count: int) -> list[int]:
    """Return `episode_count` seeds from `seed`. That of episode i does not depend on the count."""
    return draw_env_seeds(create_generator(seed, Stream.EVALUATION), episode_count)


def compute_paired_difference(first: list[float], second: list[float]) -> dict[str, float]:
    """Return the `mean` of `first` − `second`, and the `low` and `high` of its Student's t
    interval.
    """
    differences = np.subtract(first, second)
    mean = float(differences.mean())
    count = len(differences)
    standard_error = float(differences.std(ddof=1)) / count**0.5 if count > 1 else np.inf
    radius = compute_student_quantile(count - 1) * standard_error if standard_error else 0.0
    return {"mean": mean, "low": mean - radius, "high": mean + radius}


def compute_student_quantile(degrees_of_freedom: int) -> float:
    """Return the half-width of an interval at `CONFIDENCE`, in standard errors, for
    `degrees_of_freedom`.
    """
    degrees = max(degrees_of_freedom, 1)
    # With t = √ν·tan θ, the density of θ goes as cos θ to the power ν − 1.
    angles = np.linspace(0, min(np.pi / 2, 12 / degrees**0.5), 20_001)
    mass = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (degrees - 1))
    angle = np.interp(CONFIDENCE * mass[-1], mass, angles[1:])
    return float(degrees**0.5 * np.tan(angle))
