"""Distributions of continuous actions within ±1, which need no clipping.

They take the same two parameters as a Gaussian: the network's outputs, and a log standard
deviation. Their densities and entropies are those of the action itself.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from policygrad.networks.arrays import (
    Array,
    attach_gamma_gradient,
    digamma,
    get_namespace,
    log_gamma,
)
from policygrad.networks.gaussian import Gaussian

# Samples stay this far inside ±1, where float32 still gives them a finite log-density.
MAX_ACTION = 1 - 1e-6
# Gauss-Hermite quadrature of a mean over a standard normal variable.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)
NODES = _NODES.astype(np.float32)
WEIGHTS = (_WEIGHTS / _WEIGHTS.sum()).astype(np.float32)
# Below a standard deviation of 0.01, float32 rounds a Beta distribution's log-density too much.
MAX_CONCENTRATION = 1e4
# Rejection sampling accepts over 95% of its candidates, so all of four fail once in 170,000 draws.
GAMMA_CANDIDATE_COUNT = 4
NORMALS_PER_CANDIDATE = 3


class SquashedGaussian(NamedTuple):
    """The distribution of tanh(u), where u is normal (Haarnoja et al., 2018)."""

    location: Array  # [batch, size], the mean of u
    log_std: Array  # [size] or [batch, size], of u

    NORMALS_PER_ELEMENT = 1  # type: ignore[misc]

    @property
    def width(self) -> int:
        """The number of elements in an action."""
        return self.location.shape[1]

    @property
    def noise_size(self) -> int:
        """The number of standard normal variates that one sample takes."""
        return self.width

    def sample(self, normal_noise: Array) -> Array:
        """Return a sample for each row of `normal_noise`."""
        unsquashed = Gaussian(*self).sample(normal_noise)
        return MAX_ACTION * get_namespace(unsquashed).tanh(unsquashed)

    def mode(self) -> Array:
        """Return the greedy action, which is the median."""
        return get_namespace(self.location).tanh(self.location)

    def compute_moments(self) -> tuple[Array, Array]:
        """Return the mean and the standard deviation."""
        xp = get_namespace(self.location)
        actions = xp.tanh(self._compute_nodes())
        mean = (actions * WEIGHTS).sum(2)
        deviations = actions - mean.reshape((-1, self.width, 1))
        return mean, xp.sqrt((deviations * deviations * WEIGHTS).sum(2))

    def log_prob(self, action: Array) -> Array:
        """Return the log-density of each row of `action`."""
        xp = get_namespace(action)
        unsquashed = xp.atanh(xp.clip(action, -MAX_ACTION, MAX_ACTION))
        return Gaussian(*self).log_prob(unsquashed) - _compute_log_tanh_slope(unsquashed).sum(1)

    def entropy(self) -> Array:
        """Return the differential entropy of each row, in nats."""
        log_slopes = _compute_log_tanh_slope(self._compute_nodes())
        return Gaussian(*self).entropy() + (log_slopes * WEIGHTS).sum((1, 2))

    def kl(self, other: Any) -> Array:
        """Return KL(self‖`other`) for each row, which an invertible map such as tanh preserves."""
        return Gaussian(*self).kl(Gaussian(*other))

    def _compute_nodes(self) -> Array:
        """Return [batch, size, node], the values of u at which quadrature evaluates a function."""
        std = get_namespace(self.log_std).exp(self.log_std).reshape((-1, self.width, 1))
        return self.location.reshape((-1, self.width, 1)) + std * NODES


class Beta(NamedTuple):
    """A Beta distribution, stretched to ±1 (Chou et al., 2017).

    Its mode is m = tanh(`location`), and its shape parameters are 1 + κ·(1 ± m) / 2, with the
    concentration κ = exp(−2·`log_std`). So at m = 0 its standard deviation is 1 / √(κ + 3).
    """

    location: Array  # [batch, size]
    log_std: Array  # [size] or [batch, size]

    NORMALS_PER_ELEMENT = 2 * GAMMA_CANDIDATE_COUNT * NORMALS_PER_CANDIDATE  # type: ignore[misc]

    @property
    def width(self) -> int:
        """The number of elements in an action."""
        return self.location.shape[1]

    @property
    def noise_size(self) -> int:
        """The number of standard normal variates that one sample takes."""
        return self.NORMALS_PER_ELEMENT * self.width

    def sample(self, normal_noise: Array) -> Array:
        """Return a sample for each row of `normal_noise`, from two Gamma variates."""
        noise = normal_noise.reshape((-1, 2, self.NORMALS_PER_ELEMENT // 2, self.width))
        alpha, beta = self._compute_shape_parameters()
        upper = _sample_gamma(alpha, noise[:, 0])
        lower = _sample_gamma(beta, noise[:, 1])
        return MAX_ACTION * (upper - lower) / (upper + lower)

    def mode(self) -> Array:
        """Return the most probable action."""
        return get_namespace(self.location).tanh(self.location)

    def compute_moments(self) -> tuple[Array, Array]:
        """Return the mean and the standard deviation."""
        alpha, beta = self._compute_shape_parameters()
        total = alpha + beta
        root = get_namespace(total).sqrt(alpha * beta / (total + 1.0))
        return (alpha - beta) / total, 2.0 * root / total

    def log_prob(self, action: Array) -> Array:
        """Return the log-density of each row of `action`."""
        xp = get_namespace(action)
        action = xp.clip(action, -MAX_ACTION, MAX_ACTION)
        return self._compute_log_density(xp.log((1 + action) / 2), xp.log((1 - action) / 2))

    def entropy(self) -> Array:
        """Return the differential entropy of each row, in nats."""
        return -self._compute_log_density(*self._compute_expected_logs())

    def kl(self, other: Any) -> Array:
        """Return KL(self‖`other`) for each row."""
        logs = self._compute_expected_logs()
        return self._compute_log_density(*logs) - other._compute_log_density(*logs)

    def _compute_shape_parameters(self) -> tuple[Array, Array]:
        """Return α and β, which are both at least 1."""
        xp = get_namespace(self.log_std)
        concentration = xp.minimum(xp.exp(-2.0 * self.log_std), MAX_CONCENTRATION)
        center = 0.5 * concentration + 1.0
        offset = self.mode() * (0.5 * concentration)
        return offset + center, -1.0 * offset + center

    def _compute_expected_logs(self) -> tuple[Array, Array]:
        """Return the means of log x and log(1 − x), where x = (1 + action) / 2."""
        alpha, beta = self._compute_shape_parameters()
        total = digamma(alpha + beta)
        return digamma(alpha) - total, digamma(beta) - total

    def _compute_log_density(self, log_x: Array, log_complement: Array) -> Array:
        """Return the log-density of each row, which is linear in log x and log(1 − x)."""
        alpha, beta = self._compute_shape_parameters()
        log_normalizer = log_gamma(alpha) + log_gamma(beta) - log_gamma(alpha + beta) + math.log(2)
        return ((alpha - 1) * log_x + (beta - 1) * log_complement - log_normalizer).sum(1)


def _compute_log_tanh_slope(u: Array) -> Array:
    """Return log(1 − tanh²(`u`)), in a form that does not underflow."""
    xp = get_namespace(u)
    return 2 * (math.log(2) - xp.logaddexp(u, -u))


def _sample_gamma(shape_parameter: Array, noise: Array) -> Array:
    """Return Gamma variates, by the rejection method of Marsaglia and Tsang (2000).

    `shape_parameter` is [batch, size] and at least 1, and `noise` is [batch, variate, size].
    """
    xp = get_namespace(shape_parameter)
    scale = shape_parameter - 1 / 3
    slope = 1 / xp.sqrt(9 * scale)
    sample = scale
    for start in range(0, noise.shape[1], NORMALS_PER_CANDIDATE):
        z, first, second = (noise[:, start + index] for index in range(NORMALS_PER_CANDIDATE))
        log_uniform = -0.5 * (first * first + second * second)
        root = xp.maximum(1 + slope * z, 1e-9)  # whose logarithm rejects a negative candidate
        cube = root * root * root
        is_accepted = log_uniform < 0.5 * z * z + scale * (1 - cube + 3 * xp.log(root))
        sample = xp.where(is_accepted & (root > 1e-9), scale * cube, sample)
    return attach_gamma_gradient(sample, shape_parameter)
