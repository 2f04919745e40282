"""Reading action masks from an env's `action_masks` method or from its `info`."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

from policygrad.envs.vector.batch import LateMaskError
from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.errors import InputError
from policygrad.spaces import MASK_KEYS, Spaces, get_mask_entry

type MaskMethod = Callable[[], Any]


def find_mask_method(env: gym.Env) -> MaskMethod | None:
    """Return a function that reads the `action_masks` method or attribute of `env`, if any."""
    if not env.has_wrapper_attr("action_masks"):
        return None
    attribute = env.get_wrapper_attr("action_masks")
    return attribute if callable(attribute) else lambda: env.get_wrapper_attr("action_masks")


def find_vector_mask_method(env: Any) -> MaskMethod | None:
    """Return a function that gives the masks of the vector `env`, if it or its envs have one."""
    while not hasattr(env, "action_masks") and isinstance(env, gym.vector.VectorWrapper):
        env = env.env
    if hasattr(env, "action_masks"):
        return env.action_masks
    if hasattr(env, "call") and all(env.call("has_wrapper_attr", "action_masks")):
        return lambda: env.call("action_masks")
    return None


def get_info_mask(info: Mapping[str, Any]) -> Any:
    """Return the value of the first of `MASK_KEYS` in `info`, or None."""
    first_key, second_key = MASK_KEYS
    return info[first_key] if first_key in info else info.get(second_key)


def read_mask(spaces: Spaces, method: MaskMethod | None, info: Mapping[str, Any]) -> Any:
    """Return the mask from `method`, or else from `info`. None allows every action.

    Raises:
        InputError: If there is none, though `spaces` expects one at every step.
    """
    mask = method() if method else get_info_mask(info)
    if mask is None and spaces.mask_source == "env":
        raise InputError("action_mask is missing; give one after every reset and every step")
    return mask


def store_mask(
    spaces: Spaces,
    buffer: StepBuffer,
    env_index: int,
    method: MaskMethod | None,
    info: Mapping[str, Any],
) -> None:
    """Store the mask from `method`, `info` or the stored observation at `env_index` of `buffer`.

    It does nothing if `spaces` has masks among the observation's arrays, which `EnvBatch` reads.
    """
    if spaces.mask_source == "key":
        buffer.store_mask(env_index, get_mask_entry(buffer.raw_observations[env_index]))
    elif spaces.mask_source != "observation":
        buffer.store_mask(env_index, read_mask(spaces, method, info))


def check_for_late_mask(spaces: Spaces, info: Mapping[str, Any]) -> None:
    """Raise `LateMaskError` if a step's `info` has a mask for the unmasked, discrete `spaces`."""
    if spaces.actions.n_logits and get_info_mask(info) is not None:
        raise LateMaskError("step gave an action_mask, but reset gave none. Give one in both.")
