"""The `env_params` of a compiled env.

Their floats and arrays are arguments of the compiled program, so changing them compiles nothing.
"""

import copy
import zlib
from typing import Any

import jax
import numpy as np

from policygrad.errors import InputError
from policygrad.maths.arrays import as_stored, from_stored

ATTRIBUTE_NAME = "env_params"
NUMERIC_TYPES = (int, float, np.generic, np.ndarray, jax.Array)


def get_traced_values(env: Any) -> list[np.ndarray]:
    """Return the leaves of the parameters of `env` that are arguments of the compiled program."""
    traced = filter(_is_traced, jax.tree.leaves(getattr(env, ATTRIBUTE_NAME, None)))
    return [np.array(leaf, jax.dtypes.canonicalize_dtype(np.result_type(leaf))) for leaf in traced]


def get_static_structure(env: Any) -> Any:
    """Return the structure, shapes and static leaves of the parameters of `env`.

    A change in the result requires a new compilation.
    """
    leaves, treedef = jax.tree.flatten(getattr(env, ATTRIBUTE_NAME, None))
    return treedef, [np.shape(leaf) if _is_traced(leaf) else repr(leaf) for leaf in leaves]


def with_traced_values(env: Any, values: list[Any]) -> Any:
    """Return a shallow copy of `env` in which `values` replace those of `get_traced_values`."""
    if not values:
        return env
    remaining = iter(values)

    def replace_leaf(leaf: Any) -> Any:
        return next(remaining) if _is_traced(leaf) else leaf

    env_copy = copy.copy(env)
    vars(env_copy)[ATTRIBUTE_NAME] = jax.tree.map(replace_leaf, getattr(env, ATTRIBUTE_NAME))
    return env_copy


def set_params(env: Any, name: str, new_params: Any) -> None:
    """Replace the parameters of `env`, which error messages call `name`, with `new_params`.

    Raises:
        InputError: If `env` has no parameters, or `new_params` has another structure or a longer
            time limit.
    """
    if not hasattr(env, ATTRIBUTE_NAME):
        raise InputError(
            f"{name} has no env_params. Give your compiled env that attribute, or for a Gymnasium "
            "env, use call_envs."
        )
    expected_paths = _list_paths(getattr(env, ATTRIBUTE_NAME))
    paths = _list_paths(new_params)
    if paths != expected_paths:
        raise InputError(
            f"env_params should have the parts {expected_paths!s:.300}, and has {paths!s:.300}."
        )
    # These fields hold the time limits of gymnax and Craftax, which determine the buffer sizes.
    for key in "max_steps_in_episode", "max_timesteps":
        if getattr(new_params, key, 0) > (getattr(env, "max_episode_steps", None) or np.inf):
            raise InputError(
                f"{key} cannot rise above the {env.max_episode_steps} that the trainer began with. "
                "Make the trainer with the longest limit, and then lower it."
            )
    vars(env)[ATTRIBUTE_NAME] = new_params


def get_leaves(env: Any) -> list[np.ndarray]:
    """Return every numeric and boolean leaf of the parameters of `env`, in pytree order."""
    return [
        np.asarray(as_stored(leaf) if isinstance(leaf, jax.Array) else leaf)
        for leaf in _get_numeric_leaves(env)
    ]


def set_leaves(env: Any, arrays: list[np.ndarray]) -> None:
    """Restore the parameters of `env` from `arrays`, a result of `get_leaves`.

    Raises:
        InputError: If the number of arrays differs from the number of leaves.
    """
    if len(arrays) != len(get_leaves(env)):
        raise InputError(
            f"The checkpoint has {len(arrays)} values of env_params; expected "
            f"{len(get_leaves(env))}. Give the env that it was trained on, or weights_only=True."
        )
    remaining = iter(arrays)

    def restore(leaf: Any) -> Any:
        if not isinstance(leaf, NUMERIC_TYPES):
            return leaf
        array = next(remaining)
        if isinstance(leaf, jax.Array):
            return from_stored(array, leaf)
        return array.item() if type(leaf) in (bool, int, float) else array[()]

    vars(env)[ATTRIBUTE_NAME] = jax.tree.map(restore, getattr(env, ATTRIBUTE_NAME))


def compute_checksum(env: Any) -> int:
    """Return a checksum of the parameter values of `env` that is independent of their dtypes."""
    return zlib.crc32(b"".join(leaf.astype(np.float32).tobytes() for leaf in get_leaves(env)))


def _get_numeric_leaves(env: Any) -> list[Any]:
    """Return the leaves of `env.env_params` that are of `NUMERIC_TYPES`."""
    return [
        leaf
        for leaf in jax.tree.leaves(getattr(env, ATTRIBUTE_NAME, None))
        if isinstance(leaf, NUMERIC_TYPES)
    ]


def _list_paths(tree: Any) -> list[str]:
    """Return the path of each leaf of `tree`, as text."""
    return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]


def _is_traced(leaf: Any) -> bool:
    """Return whether `leaf` is traced. Python ints and bools are not: they may set shapes."""
    return isinstance(leaf, float | np.number | np.ndarray | jax.Array)
