"""Validation of the rewards that envs return."""

from typing import Any

import numpy as np

from policygrad.envs.vector.errors import EnvCopyError
from policygrad.errors import InputError

# Training uses float32, which overflows slightly above this.
MAX_REWARD = 1e38


def as_reward(reward: Any, name: str = "reward") -> float:
    """Return `reward`, a number or an array of one element, as a float.

    Raises:
        InputError: If it is not one number that is finite in float32. The message calls it `name`.
    """
    try:
        number = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except TypeError, ValueError:
        raise InputError(f"{name} is {reward!r:.80}, but should be one number") from None
    if not abs(number) < MAX_REWARD:
        raise InputError(f"{name} is {number}")
    return number


def check_rewards(rewards: np.ndarray) -> np.ndarray:
    """Return the `rewards` of a batch, or raise `EnvCopyError` if one is not finite in float32."""
    env_index = int(np.abs(rewards).argmax())  # NaN counts as the largest
    if not abs(rewards[env_index]) < MAX_REWARD:
        raise EnvCopyError(env_index, f"reward is {rewards[env_index]}")
    return rewards
