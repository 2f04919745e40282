"""Means and gradients over the steps of a batch.

A batch is processed in blocks of a few hundred steps. Blocks stay in the CPU's cache, bound the
memory of activations, and let a compiled program skip the padding of a buffer. Several devices
each take a part of every block, and add their totals at the end.

For recurrent networks, a row of a batch is a window of consecutive steps.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from policygrad.errors import InputError
from policygrad.maths import sharding
from policygrad.maths.history import RecurrentObservation
from policygrad.maths.layout import BatchLayout
from policygrad.maths.shuffling import draw_round_keys, map_grid_index, shuffle_into_grids
from policygrad.maths.step_mixing import Mixing, classify_mixing
from policygrad.networks.arrays import pytree, static

# A count or index that is a Python integer, or is known only when the program runs.
type Index = int | Array


class Steps(SimpleNamespace):
    """Some steps of a batch: each of its columns is an attribute, with one row a step."""


@pytree
class Batch:
    """A selection of a rollout's steps.

    Attributes:
        columns: The flattened arrays, each with one row a step.
        rows: The indices that make up this batch; -1 is padding.
        extent: If not None, all `rows` from this position on are padding.
        layout: How the work is divided.
        shared: Numbers that all steps have in common.
        is_padded: Whether `rows` or `windows` may hold padding before `extent`.
        windows: [row, time], the steps of each row for a recurrent network; -1 is padding.
    """

    columns: dict[str, Any]
    rows: Array
    extent: Array | None
    layout: BatchLayout = static()
    shared: dict[str, Array] | None = None
    is_padded: bool = static(default=False)
    windows: Array | None = None

    @property
    def n_steps(self) -> Array:
        """The number of real steps."""
        if self.extent is not None and self.windows is None:
            return self.extent
        return (self._get_step_indices(self.rows) >= 0).sum()

    def mean[T](self, per_step: Callable[[Steps], T]) -> T:
        """Return the mean over the real steps of `per_step`.

        That function gives one number for each step, or a pytree of such arrays.
        """
        batch, per_step = self.adapt_to(per_step)
        return batch.sum_blocks(lambda steps, weight: sum_weighted(per_step(steps), weight))

    def map(self, per_step: Callable[[Steps], Any]) -> Array:
        """Return a new column from `per_step`, which gives one number a step. Padding gets 0."""
        step_count = len(jax.tree.leaves(self.columns)[0])
        batch, per_step = self.adapt_to(per_step, is_averaged=False)

        def compute_column(blocks: Array, occupied_count: Index) -> Array:
            def fill_block(index: Index, column: Array) -> Array:
                indices = self._get_step_indices(blocks[index])
                indices = jnp.where(indices >= 0, indices, step_count)
                values = per_step(self._gather_steps(blocks[index]))
                values = validate_per_step_values(values, len(indices), "batch.map")
                return column.at[indices].set(values, mode="drop")

            column = jnp.zeros(step_count, jnp.float32)
            if len(blocks) == 1:
                return fill_block(0, column)
            return jax.lax.fori_loop(0, occupied_count, fill_block, column)

        return batch._sum_over_devices(compute_column)

    def with_shared(self, **numbers: Array) -> Batch:
        """Return a batch whose steps all have `numbers` as further attributes."""
        return replace(self, shared={**(self.shared or {}), **numbers})

    def repeated(self, times: int) -> Minibatches:
        """Return the whole batch, `times` times."""
        return Minibatches(lambda index: self, times)

    def shuffled(self, key: Array, n_epochs: int, batch_size: int) -> Minibatches:
        """Return each step once an epoch, in as few equal minibatches as possible.

        Args:
            key: The random key of the order.
            n_epochs: The number of passes.
            batch_size: The maximum number of steps in a minibatch. A window is never split.
        """
        if self.windows is not None:
            batch_size = max(batch_size // self.windows.shape[1], 1)
        minibatch_count = -(-len(self.rows) // batch_size)
        if minibatch_count == 1:
            return self.repeated(n_epochs)
        if self.extent is not None:
            return self._shuffle_within_extent(key, self.extent, n_epochs, batch_size)
        grid = _pad_to_grid(self.rows, minibatch_count)
        shuffled_rows = grid.ravel()[shuffle_into_grids(key, n_epochs, *grid.shape)]
        template = replace(self, is_padded=self.is_padded or grid.size > len(self.rows))
        return Minibatches(
            lambda index: replace(template, rows=shuffled_rows[index]), n_epochs * minibatch_count
        )

    def sample(self, key: Array, size: int | None) -> Batch:
        """Return at most `size` steps, drawn with `key`, or all of them if `size` is None."""
        return self if size is None else self.shuffled(key, 1, size).get(0)

    def sum_blocks[T](self, compute_total: Callable[[Steps, Array], T]) -> T:
        """Return the sum over blocks of `compute_total(steps, weight)`.

        Padding has weight 0, and the weights of the real steps add up to 1.
        """
        step_weight = 1 / jnp.maximum(self.n_steps, 1).astype(jnp.float32)

        def compute_block(rows: Array) -> T:
            steps = self._gather_steps(rows)
            weight = jnp.where(self._get_step_indices(rows) >= 0, step_weight, 0)
            return compute_total(steps, weight)

        def sum_local_blocks(blocks: Array, occupied_count: Index) -> T:
            if len(blocks) == 1:
                return compute_block(blocks[0])
            traced = jax.jit(compute_block, inline=True)  # once, for its shapes and for the loop
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(traced, blocks[0]))
            group_size = min(self.layout.parallel_blocks, len(blocks))

            def sum_group(start: Index) -> T:
                group = blocks.at[start + jnp.arange(group_size)].get(mode="fill", fill_value=-1)
                return reduce(_add_trees, map(traced, group))

            def add_group(index: Array, total: T) -> T:
                return _add_trees(total, sum_group(index * group_size))

            if group_size == len(blocks):
                return sum_group(0)
            return jax.lax.fori_loop(0, -(-occupied_count // group_size), add_group, zeros)

        return self._sum_over_devices(sum_local_blocks)

    def adapt_to[T](
        self, function: Callable[..., T], *arguments: Any, is_averaged: bool = True
    ) -> tuple[Batch, Callable[..., T]]:
        """Return a batch and a function whose blockwise result equals that on all steps at once.

        Args:
            function: Takes `arguments` and then some steps. It may mix the steps.
            *arguments: The leading arguments of `function`.
            is_averaged: Whether the caller takes the mean of the result.

        Raises:
            InputError: If `function` mixes steps, and padding would enter its result.
        """
        mixing = self._classify_mixing(partial(function, *arguments))
        is_plain_mean = mixing == Mixing.MEAN and is_averaged
        if mixing == Mixing.NONE:
            return self, function
        if is_plain_mean and self.windows is None:
            return self, partial(_apply_to_each_step, function)
        if mixing == Mixing.NOISE or (self.extent is None and not self.is_padded):
            single_block = replace(self.layout, block_size=len(self.rows), mesh=None)
            return replace(self, layout=single_block), function
        # If the function fails by itself, that error is the one to report.
        jax.eval_shape(lambda: function(*arguments, self._gather_steps(self.rows)))
        if is_plain_mean:
            raise InputError(
                "A loss ends in a mean over its steps, and this recurrent batch has padding that "
                "would count too. Remove the mean(), and return one number for each step."
            )
        raise InputError(
            "A loss mixes its steps, as by std(), max(), len() or subtracting their mean, and this "
            "batch has padding that would count too. Compute that statistic before the loss, with "
            "`batch.mean` and `batch.with_shared`. Only batches of n_steps, in minibatches that "
            "divide them, have no padding."
        )

    def _classify_mixing(self, function: Callable[[Steps], Any]) -> Mixing:
        """Return how `function` mixes steps. The built-in losses never do."""
        if not self.layout.has_custom_loss:
            return Mixing.NONE
        flat_batch = replace(self, windows=None)
        template = jax.eval_shape(lambda: vars(flat_batch._gather_steps(self.rows[:1])))
        return classify_mixing(lambda columns: function(Steps(**columns)), template)

    def _shuffle_within_extent(
        self, key: Array, extent: Array, n_epochs: int, batch_size: int
    ) -> Minibatches:
        """Shuffle the first `extent` rows, whose minibatch count is known only at run time."""
        height = jnp.maximum(-(-extent // batch_size), 1)
        width = jnp.maximum(-(-extent // height), 1)
        round_keys = draw_round_keys(key, n_epochs)
        column = jnp.arange(batch_size)

        def get_minibatch(index: Index) -> Batch:
            epoch, row = jnp.divmod(index, height)
            row = jnp.full(batch_size, row)
            position = map_grid_index(round_keys[:, :, epoch], row, column, height, width)
            is_real = (column < width) & (position < extent)
            rows = jnp.where(is_real, jnp.take(self.rows, position, mode="clip"), -1)
            return replace(self, rows=rows, extent=None, is_padded=True)

        return Minibatches(get_minibatch, n_epochs * height)

    def _sum_over_devices[T](self, process: Callable[[Array, Index], T]) -> T:
        """Sum `process(blocks, occupied_count)` over the devices, each with its own rows."""
        mesh = self.layout.mesh
        device_count = 1 if mesh is None else mesh.size
        block_count = -(-len(self.rows) // (self.layout.block_size * device_count))
        blocks = _pad_to_grid(self.rows, block_count)
        occupied_count = len(blocks) if self.extent is None else -(-self.extent // blocks.shape[1])
        if mesh is None:
            return process(blocks, occupied_count)
        by_device = jax.vmap(lambda block: _pad_to_grid(block, device_count), out_axes=1)(blocks)
        by_device = sharding.split(mesh, by_device)
        totals = jax.vmap(lambda local: process(local, occupied_count))(by_device)
        # As one vector, since each exchange between processes has a high latency.
        flat_totals = sharding.split(mesh, jax.vmap(lambda local: ravel_pytree(local)[0])(totals))
        _, unflatten = ravel_pytree(jax.tree.map(lambda x: x[0], totals))
        return unflatten(sharding.replicate(mesh, flat_totals.sum(0)))

    def _get_step_indices(self, rows: Array) -> Array:
        """Return the indices into `columns` of the steps in `rows`; -1 is padding."""
        if self.windows is None:
            return rows
        by_time = jnp.take(self.windows, rows, axis=0, mode="clip").T
        return jnp.where(rows >= 0, by_time, -1).ravel()

    def _gather_steps(self, rows: Array) -> Steps:
        """Return the steps in `rows`, with the shared numbers broadcast to each."""
        # Padding reads row 0, a real step, so that its zero weight never multiplies a NaN.
        indices = self._get_step_indices(rows)
        columns = jax.tree.map(lambda x: jnp.take(x, indices, axis=0, mode="clip"), self.columns)
        if self.windows is not None:
            is_real = indices >= 0 if self.is_padded else None
            for name, column in columns.items():
                if type(column) is RecurrentObservation:
                    columns[name] = column.with_windows(self.windows.shape[1], is_real)
        for name, value in (self.shared or {}).items():
            columns[name] = jnp.broadcast_to(value, (len(indices), *jnp.shape(value)))
        return Steps(**columns)


class Minibatches(NamedTuple):
    """A lazy sequence of `length` parts of one batch; `get(index)` returns one."""

    get: Callable[[Index], Batch]
    length: Index

    def map(self, function: Callable[[Batch], Batch]) -> Minibatches:
        """Return minibatches that `function` transforms, each just before its gradient step."""
        return Minibatches(lambda index: function(self.get(index)), self.length)


def sum_weighted[T](per_step: T, weight: Array) -> T:
    """Return the sum over steps of each array in the pytree `per_step`, times `weight`."""

    def sum_leaf(values: Array) -> Array:
        return (validate_per_step_values(values, len(weight), "A mean over steps") * weight).sum()

    return jax.tree.map(sum_leaf, per_step)


def validate_per_step_values(values: Any, step_count: int, description: str) -> Array:
    """Return `values` as one number, or as one for each of `step_count` steps.

    Raises:
        InputError: For any other shape, which would broadcast against the steps' weights and give
            a wrong mean. The message begins with `description`.
    """
    shape = () if isinstance(values, int | float) else getattr(values, "shape", None)
    if shape not in ((), (1,), (step_count,), (step_count, 1)):
        actual = f"a {type(values).__name__}" if shape is None else f"the shape {list(shape)}"
        raise InputError(
            f"{description} needs one number for each step, or one for all; got {actual} for "
            f"{step_count} steps. Sum over other axes, and note that [n, 1] - [n] gives [n, n]."
        )
    return values[:, 0] if len(shape) == 2 else values


def _apply_to_each_step[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` on each single step of the last of `arguments`, under `vmap`."""
    *leading, steps = arguments

    def apply_to_one(columns: dict[str, Any]) -> T:
        single_step = Steps(**jax.tree.map(lambda x: x[None], columns))
        return jax.tree.map(lambda x: jnp.reshape(x, ()), function(*leading, single_step))

    return jax.vmap(apply_to_one)(vars(steps))


def _add_trees[T](first: T, second: T) -> T:
    """Return the leafwise sum of two pytrees."""
    return jax.tree.map(jnp.add, first, second)


def _pad_to_grid(rows: Array, height: int) -> Array:
    """Reshape `rows` to `height` rows, padded with -1."""
    width = -(-len(rows) // height)
    padded = jnp.pad(rows, (0, height * width - len(rows)), constant_values=-1)
    return padded.reshape(height, width)
