"""Adapting a user's distribution of continuous actions, written for one step, to a batch."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from policygrad.errors import InputError
from policygrad.networks.arrays import Array, pytree, static

REQUIRED_MEMBERS = ("n_parameters", "sample", "mode", "log_prob", "entropy")
# The 32-bit words of a Threefry key.
KEY_SIZE = 2


@dataclass(frozen=True)
class CustomFamily:
    """Converts a network's outputs to a batch of the user's `distribution_class`."""

    distribution_class: Any
    noise_size = KEY_SIZE

    def __post_init__(self) -> None:
        missing = [name for name in REQUIRED_MEMBERS if not hasattr(self.distribution_class, name)]
        if missing:
            raise InputError(
                f"A distribution needs {', '.join(missing)}, and {self.distribution_class!r} "
                "lacks it."
            )

    @property
    def n_parameters(self) -> int:
        """The number of network outputs for each element of an action."""
        return self.distribution_class.n_parameters

    def __call__(self, outputs: Array) -> CustomDistribution:
        parameters = outputs.reshape(len(outputs), self.n_parameters, -1)
        return CustomDistribution(parameters, self.distribution_class)


def compute_distribution_signature(distribution_class: Any, width: int) -> np.ndarray:
    """Return the modes and log-probabilities that `distribution_class` gives for fixed parameters.

    A checkpoint stores them to recognise the class. `width` is the number of continuous elements.
    """
    if distribution_class is None or not width:
        return np.zeros(0, np.float32)
    family = CustomFamily(distribution_class)
    outputs = np.sin(np.arange(1, 1 + 3 * family.n_parameters * width, dtype=np.float32))
    pi = family(jnp.asarray(outputs.reshape(3, -1)))
    return np.append(pi.mode(), pi.log_prob(pi.mode()))


@pytree
class CustomDistribution:
    """A batch of the user's distributions, with the interface of `Gaussian`."""

    parameters: Array  # [batch, parameter, size]
    distribution_class: Any = static()
    noise_size = KEY_SIZE

    @property
    def width(self) -> int:
        """The number of elements in an action."""
        return self.parameters.shape[-1]

    def sample(self, noise: Array) -> jax.Array:
        """Return a sample for each row of `noise`, whose bits serve as a random key."""
        bits = jax.lax.bitcast_convert_type(noise.astype(jnp.float32), jnp.uint32)
        keys = jax.random.wrap_key_data(bits, impl="threefry2x32")
        return self._call_vector_method("sample", keys)

    def mode(self) -> jax.Array:
        """Return the greedy action of each row."""
        return self._call_vector_method("mode")

    def compute_moments(self) -> tuple[jax.Array, jax.Array]:
        """Return the mean and the standard deviation."""
        return self._call_vector_method("mean"), self._call_vector_method("std")

    def log_prob(self, action: Array) -> jax.Array:
        """Return the log-density of each row of `action`."""
        return self._call_method("log_prob", action).sum(1)

    def entropy(self) -> jax.Array:
        """Return the entropy of each row."""
        return self._call_method("entropy").sum(1)

    def kl(self, other: Any) -> jax.Array:
        """Return KL(self‖`other`) for each row."""
        create = self.distribution_class

        def compute_row(first: Array, second: Array) -> jax.Array:
            return jnp.sum(self._get_method("kl")(create(*first), create(*second)))

        return jax.vmap(compute_row)(self.parameters, other.parameters)

    def _call_vector_method(self, name: str, *arguments: Array) -> jax.Array:
        """Call a method that must give one number for each element of an action."""
        result = self._call_method(name, *arguments)
        if result.shape[1] != self.width:
            raise InputError(
                f"{self.distribution_class.__name__}.{name} must give {self.width} numbers; got "
                f"{result.shape[1]}."
            )
        return result

    def _call_method(self, name: str, *arguments: Array) -> jax.Array:
        """Call the user's method `name` for each row, and flatten each result."""

        def compute_row(parameters: Array, *row_arguments: Array) -> jax.Array:
            distribution = self.distribution_class(*parameters)
            result = self._get_method(name)(distribution, *row_arguments)
            return jnp.ravel(result).astype(jnp.float32)

        return jax.vmap(compute_row)(self.parameters, *arguments)

    def _get_method(self, name: str) -> Any:
        """Return the user's method `name`, or raise an `InputError` if it is missing."""
        method = getattr(self.distribution_class, name, None)
        if not callable(method):
            raise InputError(
                f"This operation needs {self.distribution_class.__name__}.{name}(). Add that "
                "method."
            )
        return method
