"""Sharding constraints, which divide work among devices. They change only the rounding."""

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def split[T](mesh: Mesh | None, tree: T) -> T:
    """Return `tree` sharded along its first axis over `mesh`, which is None for one device."""
    return tree if mesh is None else _apply_constraint(mesh, PartitionSpec(mesh.axis_names), tree)


def replicate[T](mesh: Mesh | None, tree: T) -> T:
    """Return `tree` replicated on each device of `mesh`, which is None for one device."""
    return tree if mesh is None else _apply_constraint(mesh, PartitionSpec(), tree)


def _apply_constraint[T](mesh: Mesh, partition: PartitionSpec, tree: T) -> T:
    """Return `tree` with the sharding constraint `partition`."""
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, partition))
