"""Traversal of the layers of an env: its wrappers, its containers and the base env inside them."""

from typing import Any

import gymnasium as gym
from gymnasium import vector

# By the module prefix of a class or its bases: the attributes that may hold the next layer.
INNER_ATTRIBUTES = {
    "policygrad.envs.": ("inner_env",),
    "pettingzoo.": ("env", "aec_env"),
    "supersuit.": ("venv", "vec_envs", "par_env"),
    "stable_baselines3.common.vec_env": ("venv", "envs"),
    "gymnasium.vector.": ("envs",),
    "brax.": ("env",),
    "mujoco_playground.": ("env",),
    "jumanji.": ("_env",),
}


def is_from(env: Any, module_prefix: str) -> bool:
    """Return whether the class of `env`, or a base of it, is defined under `module_prefix`."""
    return any(base.__module__.startswith(module_prefix) for base in type(env).__mro__)


def is_gymnax(env: Any) -> bool:
    """Return whether `env` has gymnax's API, whose wrappers share no base class."""
    return hasattr(env, "default_params") and callable(getattr(env, "observation_space", None))


def find_inner_attribute(env: Any) -> str | None:
    """Return the name of the attribute of `env` that holds the next layer, or None if none does."""
    if isinstance(env, gym.Wrapper | vector.VectorWrapper):
        return "env"
    attributes = getattr(env, "__dict__", {})
    names: list[str] = []
    for module_prefix, candidates in INNER_ATTRIBUTES.items():
        if is_from(env, module_prefix):
            names += candidates
    if is_gymnax(env):
        names += [name for name, value in attributes.items() if is_gymnax(value)]
    for name in names:
        inner_env = _get_first(attributes.get(name))
        # A PettingZoo env may hold a simulator of any other API under the same name.
        is_simulator = is_from(env, "pettingzoo.") and not is_from(inner_env, "pettingzoo.")
        if hasattr(inner_env, "step") and not is_simulator:
            return name
    return None


def get_layers(env: Any) -> list[Any]:
    """Return the layers of `env` in this process, outermost first.

    The layers of a vector env continue with those of its first env.
    """
    layers = [env]
    while name := find_inner_attribute(layers[-1]):
        layers.append(_get_first(getattr(layers[-1], name)))
    return layers


def get_env_attribute(env: Any, name: str) -> Any:
    """Return the attribute `name` of the outermost layer of `env` that has it.

    Raises:
        AttributeError: If no layer has it.
    """
    layers = get_layers(env)
    owner = next((layer for layer in layers if hasattr(layer, name)), layers[-1])
    return getattr(owner, name)


def _get_first(value: Any) -> Any:
    """Return the first element of a non-empty list or tuple, and any other `value` unchanged."""
    return value[0] if isinstance(value, list | tuple) and value else value
