"""Streaming statistics of gradient estimates."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class GradientMoments:
    """Statistics over batches, for several estimators.

    Attributes:
        count: The number of batches.
        mean: The mean estimate, as [estimator, parameter].
        variance: Each estimator's sample variance, summed over parameters.
        mean_angle: Each estimator's mean angle to the true gradient in degrees, if that was given.
    """

    count: int
    mean: np.ndarray
    variance: np.ndarray
    mean_angle: np.ndarray

    @classmethod
    def from_samples(
        cls, samples: Iterable[np.ndarray], true_gradient: np.ndarray | None = None
    ) -> GradientMoments:
        """Accumulate the statistics in one pass and constant memory, by Welford's algorithm.

        Args:
            samples: At least two estimates, each as [estimator, parameter].
            true_gradient: The vector to which angles are measured, if any.

        Returns:
            The statistics of `samples`.
        """
        count = 0
        mean = np.zeros(())
        squared_deviation_sum = np.zeros(())
        angle_sum = np.zeros(())
        for sample in samples:
            count += 1
            deviation = sample - mean
            mean = mean + deviation / count
            increment = np.einsum("ij,ij->i", deviation, sample - mean)
            squared_deviation_sum = squared_deviation_sum + increment
            if true_gradient is not None:
                angle_sum = angle_sum + _compute_angles(sample, true_gradient)
        return cls(count, mean, squared_deviation_sum / (count - 1), angle_sum / count)

    def scale(self, factor: float) -> GradientMoments:
        """Return the statistics of the samples multiplied by the positive `factor`."""
        return replace(self, mean=self.mean * factor, variance=self.variance * factor**2)


def _compute_angles(vectors: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the angle of each row of `vectors` to `reference` in degrees; 90 for a zero row."""
    norms = np.maximum(np.linalg.norm(vectors, axis=1) * np.linalg.norm(reference), 1e-300)
    cosines = np.einsum("ij,j->i", vectors, reference) / norms
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))
