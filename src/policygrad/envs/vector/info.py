"""Reading numeric values from the `info` dicts of envs and vector envs.

The name of a nested value is its keys joined by dots. The `info` of a vector env has an array for
each key, and under "_key" a boolean array that tells which envs reported it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from policygrad.envs.vector.batch import MAX_INFO_KEYS
from policygrad.envs.vector.rewards import as_reward
from policygrad.errors import InputError

MAX_INFO_DEPTH = 8
NUMBERS = (float, int, np.floating, np.integer, np.bool_)
# Monitors and vector envs add these keys at the end of an episode. They are not logged.
NON_METRIC_KEYS = ("episode", "final_info", "final_obs")


def flatten_info(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the (name, value) pairs of the nested `info`. Each name begins with `prefix`."""
    for key, value in info.items():
        if isinstance(value, Mapping) and prefix.count(".") < MAX_INFO_DEPTH:
            yield from flatten_info(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def read_signals(names: Sequence[str], info: Mapping[str, Any]) -> list[float]:
    """Return the value in `info` of each of `names`, or 0 for one that is absent.

    Raises:
        InputError: If a value is not one finite number.
    """
    return [_to_signal(_get_nested_value(info, name), name) for name in names]


def add_info(totals: dict[str, list[float]], info: Mapping[str, Any], count: int = 1) -> None:
    """Add each scalar of `info`, a sum over `count` steps, to its [sum, count] in `totals`."""
    for key, value in info.items():
        if isinstance(value, NUMBERS):
            total = totals.get(key)
            if total is not None:
                total[0] += float(value)
                total[1] += count
            elif len(totals) < MAX_INFO_KEYS:
                totals[key] = [float(value), count]
        elif isinstance(value, np.ndarray):
            if value.size == 1:
                add_info(totals, {key: value.item()}, count)
        elif isinstance(value, dict) and key not in NON_METRIC_KEYS:
            entries = flatten_info(value, f"{key}.")
            leaves = {name: leaf for name, leaf in entries if not isinstance(leaf, dict)}
            add_info(totals, leaves, count)


def add_vector_info(
    totals: dict[str, list[float]],
    info: Mapping[str, Any],
    is_included: np.ndarray,
    prefix: str = "",
) -> None:
    """Like `add_info`, for the `info` of a vector env.

    Args:
        totals: The [sum, count] of each name, which is updated in place.
        info: The batched `info`.
        is_included: Whether to include each env.
        prefix: The keys that lead to `info`, if it is nested.
    """
    for key, values in info.items():
        is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
        if isinstance(values, Mapping) and key not in NON_METRIC_KEYS:
            add_vector_info(totals, values, is_included, f"{prefix}{key}.")
        elif is_numeric and values.size == is_included.size and not str(key).startswith("_"):
            reported = values.ravel()[is_included & info.get(f"_{key}", True)]
            if reported.size:
                add_info(totals, {f"{prefix}{key}": reported.sum()}, reported.size)


def select_env_value(values: Any, env_index: int) -> Any:
    """Return the entry at `env_index` of `values`, a batched array or a nested dict of them."""
    if not isinstance(values, Mapping):
        return values[env_index]
    return {
        key: select_env_value(part, env_index)
        for key, part in values.items()
        if not str(key).startswith("_")
    }


def select_env_info(info: Mapping[str, Any], env_index: int, keys: Sequence[str]) -> dict[str, Any]:
    """Return those of `keys` that the env at `env_index` reported in a vector env's `info`."""
    return {
        key: select_env_value(info[key], env_index)
        for key in keys
        if key in info and (f"_{key}" not in info or info[f"_{key}"][env_index])
    }


def _get_nested_value(info: Mapping[str, Any], name: str) -> Any:
    """Return the value with the dotted `name` in `info`, or 0 if it is absent."""
    if name in info or "." not in name:
        return info.get(name, 0.0)
    return next((value for key, value in flatten_info(info) if key == name), 0.0)


def _to_signal(value: Any, name: str) -> float:
    """Return `info[name]` as a float, or raise `InputError` unless it is one finite number."""
    if isinstance(value, Mapping):
        nested_names = ", ".join(key for key, _ in flatten_info(value, f"{name}."))
        raise InputError(f"info[{name!r}] is a dict. Name one of its numbers: {nested_names:.200}")
    return as_reward(value, f"info[{name!r}]")
