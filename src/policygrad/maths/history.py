"""Observations that include the carries of recurrent networks, for backpropagation through time.

Before an update, each recurrent network runs once through the rollout (`carries.py`). In a batch it
starts each window from the stored carry, and gradients flow back that far.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from policygrad.errors import InputError
from policygrad.networks.arrays import Array, pytree, static
from policygrad.networks.recurrent import GatedNetwork, RecurrentNetwork, reset_carry

# A long, padded window is scanned this many steps at a time.
SCAN_STRIDE = 32


@pytree
class History:
    """What a recurrent network needs besides the observations.

    Attributes:
        carries: The carry before each row, by `carry_name`.
        is_start: Whether each row starts an episode.
        is_consecutive: Whether each row's step leads to the next row's.
        length: In a block of a batch, the rows are a [time, window] grid with this many times.
        is_real: False on padding, or None without any.
    """

    carries: dict[str, Array]
    is_start: Array
    is_consecutive: bool = static(default=True)
    length: int = static(default=1)
    is_real: Array | None = None


@jax.tree_util.register_pytree_node_class
class RecurrentObservation(tuple):
    """An observation's arrays, and a `history` with the same leading axes."""

    history: History

    @classmethod
    def from_arrays(cls, arrays: Iterable[Array], history: History) -> RecurrentObservation:
        """Return an observation of `arrays` with `history`."""
        observation = cls(arrays)
        observation.history = history
        return observation

    def with_arrays(self, arrays: Iterable[Array]) -> RecurrentObservation:
        """Return an observation of other `arrays` with the same history.

        Raises:
            InputError: If `arrays` is a single array.
        """
        if hasattr(arrays, "shape"):
            raise InputError(
                "with_arrays takes a list with one array for each of the observation's; got a "
                "single array."
            )
        return self.from_arrays(arrays, self.history)

    def with_windows(self, length: int, is_real: Array | None) -> RecurrentObservation:
        """Return this observation as windows of `length` steps, padded where not `is_real`."""
        if not self.history.is_consecutive:
            return self
        return self.from_arrays(self, replace(self.history, length=length, is_real=is_real))

    def replay(self, network: RecurrentNetwork) -> Array:
        """Return the outputs of `network`, one row a step.

        Raises:
            InputError: If a `jax.tree.map` has transformed the history.
        """
        history = self.history
        length = history.length
        if history.is_start.dtype != bool:
            raise InputError(
                "jax.tree.map has changed an observation's history along with its arrays. Write "
                "steps.observation.with_arrays([f(x) for x in steps.observation]) instead."
            )
        carry = history.carries[network.carry_name]
        if length == 1:
            _, features = network.step(carry, network.encode(tuple(self)))
            return network.decode(features)
        steps = _split_rows((tuple(self), history.is_start), length)
        carry = carry[: len(carry) // length]
        if history.is_real is None or length == SCAN_STRIDE or length % SCAN_STRIDE:
            return _scan_window(network, carry, steps)[1]
        has_steps = history.is_real.reshape(length // SCAN_STRIDE, -1).any(1)
        return _scan_in_strides(network, carry, _split_rows(steps, len(has_steps)), has_steps)

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        """Return the children and the static data, for JAX."""
        return (tuple(self), self.history), None

    @classmethod
    def tree_unflatten(cls, static_data: None, children: tuple[Any, ...]) -> RecurrentObservation:
        """Return the observation of the `static_data` and `children` that `tree_flatten` gave."""
        return cls.from_arrays(*children)


def find_recurrent_networks(tree: Any) -> dict[str, RecurrentNetwork]:
    """Return the recurrent networks in `tree` by `carry_name`.

    Of several copies, the first counts.
    """
    nodes = jax.tree.leaves(tree, lambda node: isinstance(node, RecurrentNetwork))
    return {node.carry_name: node for node in reversed(nodes) if isinstance(node, RecurrentNetwork)}


def _scan_window(network: RecurrentNetwork, carry: Array, steps: Any) -> tuple[Array, Array]:
    """Return the last carry and all outputs, for [time, window] observations and start flags."""
    observation, is_start = steps
    encoded = _split_rows(network.encode(_join_rows(observation)), len(is_start))
    if isinstance(network, GatedNetwork):
        carry, features = _apply_cell(network.cell, carry, encoded, is_start)
    else:
        carry, features = _scan_steps(network.step, carry, encoded, is_start)
    return carry, network.decode(_join_rows(features))


def _scan_in_strides(
    network: RecurrentNetwork, carry: Array, strides: Any, has_steps: Array
) -> Array:
    """Return the outputs of a long window, skipping padding and rematerialising each stride."""
    scan_window = jax.jit(partial(_scan_window, network), inline=True)  # traced once
    _, template = jax.eval_shape(scan_window, carry, jax.tree.map(lambda x: x[0], strides))

    def skip_window(carry: Array, steps: Any) -> tuple[Array, Array]:
        return carry, jnp.zeros_like(template)

    @partial(jax.checkpoint, prevent_cse=False)
    def scan_stride(carry: Array, inputs: tuple[Any, Array]) -> tuple[Array, Array]:
        steps, is_needed = inputs
        return jax.lax.cond(is_needed, scan_window, skip_window, carry, steps)

    return _join_rows(jax.lax.scan(scan_stride, carry, (strides, has_steps))[1])


def _scan_steps(step: Callable[..., Any], carry: Array, encoded: Any, is_start: Array) -> Any:
    """Scan `step` over time, with the carry reset at each episode's start."""

    def reset_and_step(carry: Array, inputs: tuple[Any, Array]) -> tuple[Array, Array]:
        return step(reset_carry(carry, inputs[1]), inputs[0])

    return jax.lax.scan(reset_and_step, carry, (encoded, is_start))


def _scan_cell(cell: Any, is_start: Array, carry: Array, encoded: Array, offsets: Any) -> Any:
    """Scan a GRU or LSTM, adding `offsets` to each step's product with the cell's weight."""
    size = len(cell.weight)

    def step(carry: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        from_input, offset = inputs
        carry = cell(carry, from_input, carry[:, :size] @ cell.weight + offset)
        return carry, carry[:, :size]

    return _scan_steps(step, carry, (encoded, offsets), is_start)


@jax.custom_jvp
def _apply_cell(cell: Any, carry: Array, encoded: Array, is_start: Array) -> Any:
    """Return the last carry and the outputs of a GRU or LSTM over a window."""
    return _scan_cell(cell, is_start, carry, encoded, jnp.zeros(len(encoded), encoded.dtype))


@_apply_cell.defjvp
def _apply_cell_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    """Make the weight's gradient one product over all steps, which saves a quarter of the time."""
    cell, carry, encoded, is_start = primals
    cell_tangent, carry_tangent, encoded_tangent, _ = tangents
    scan = partial(_scan_cell, cell, is_start)
    result, linearized = jax.linearize(scan, carry, encoded, jnp.zeros_like(encoded))
    previous_outputs = jnp.concat([carry[None, :, : len(cell.weight)], result[1][:-1]])
    offsets = _join_rows(reset_carry(previous_outputs, is_start)) @ cell_tangent.weight
    return result, linearized(carry_tangent, encoded_tangent, offsets.reshape(encoded.shape))


def _split_rows(tree: Any, count: int) -> Any:
    """Split the first axis of each array into `count` groups."""
    return jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), tree)


def _join_rows(tree: Any) -> Any:
    """Merge the first two axes of each array."""
    return jax.tree.map(lambda x: x.reshape(len(x) * x.shape[1], *x.shape[2:]), tree)
