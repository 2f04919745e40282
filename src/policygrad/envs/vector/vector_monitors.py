"""Finding the monitor wrappers of a vector env, which may be in other processes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv

from policygrad.envs.layers import find_inner_attribute, get_layers
from policygrad.envs.vector.game_monitor import (
    MONITOR_ATTRIBUTES,
    MonitorTotals,
    create_totals_reader,
)


def find_env_container(env: VectorEnv) -> Any:
    """Return the layer of `env` that has the list `envs`, or None if its envs are remote."""
    return next((layer for layer in get_layers(env) if find_inner_attribute(layer) == "envs"), None)


def create_totals_readers(env: VectorEnv) -> list[Callable[[], MonitorTotals]]:
    """Return, for each copy in `env`, a reader of its own monitor or else of the vector env's."""
    env_indices = range(env.num_envs)
    container = find_env_container(env)
    if container is not None:
        readers = [create_totals_reader(get_layers(inner_env)) for inner_env in container.envs]
        if readers[0] is not MonitorTotals:
            return readers
    elif names := _find_remote_attributes(env.unwrapped):
        return [partial(_read_remote_totals, env.unwrapped, names, index) for index in env_indices]
    vector_layers = [layer for layer in get_layers(env) if hasattr(layer, "num_envs")]
    return [create_totals_reader(vector_layers, index) for index in env_indices]


def _find_remote_attributes(base_env: Any) -> tuple[str, ...]:
    """Return the `MONITOR_ATTRIBUTES` that every env in the workers of `base_env` has, if any."""
    if not hasattr(base_env, "call"):
        return ()
    # Stable-Baselines3's monitor has both sets of attributes, so its own set is tried first.
    for names in MONITOR_ATTRIBUTES["Monitor"], MONITOR_ATTRIBUTES["VecMonitor"]:
        required_names = (*names, "episode_lengths")
        if all(all(base_env.call("has_wrapper_attr", name)) for name in required_names):
            return names
    return ()


def _read_remote_totals(base_env: Any, names: tuple[str, ...], env_index: int) -> MonitorTotals:
    """Read the monitor attributes `names` of one env in a worker of `base_env`."""
    values = (base_env.call("get_wrapper_attr", name)[env_index] for name in names)
    return MonitorTotals.from_attributes(*values)
