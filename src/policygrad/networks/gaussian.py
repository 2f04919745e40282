"""The default distribution of continuous actions."""

import math
from typing import Any, NamedTuple

from policygrad.networks.arrays import Array, get_namespace


class Gaussian(NamedTuple):
    """A normal distribution with diagonal covariance."""

    mean: Array  # [batch, size]
    log_std: Array  # [size] or [batch, size]

    NORMALS_PER_ELEMENT = 1  # type: ignore[misc]

    @property
    def width(self) -> int:
        """The number of elements in an action."""
        return self.mean.shape[1]

    @property
    def noise_size(self) -> int:
        """The number of standard normal variates that one sample takes."""
        return self.width

    def sample(self, normal_noise: Array) -> Array:
        """Return a sample for each row of `normal_noise`."""
        return self.mean + get_namespace(self.log_std).exp(self.log_std) * normal_noise

    def mode(self) -> Array:
        """Return the mean."""
        return self.mean

    def compute_moments(self) -> tuple[Array, Array]:
        """Return the mean and the standard deviation."""
        return self.mean, get_namespace(self.log_std).exp(self.log_std)

    def log_prob(self, action: Array) -> Array:
        """Return the log-density of each row of `action`."""
        z = (action - self.mean) * get_namespace(self.log_std).exp(-self.log_std)
        return (-0.5 * z**2 - self.log_std - 0.5 * math.log(2 * math.pi)).sum(1)

    def entropy(self) -> Array:
        """Return the differential entropy of each row, in nats."""
        terms = self.log_std + 0.5 * math.log(2 * math.pi * math.e)
        return get_namespace(terms).broadcast_to(terms, self.mean.shape).sum(1)

    def kl(self, other: Any) -> Array:
        """Return KL(self‖`other`) for each row."""
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * get_namespace(other.log_std).exp(-other.log_std)
        variance_term = get_namespace(log_ratio).expm1(2 * log_ratio)
        return (0.5 * (variance_term + z**2) - log_ratio).sum(1)
