"""Envs and settings that several integration tests share."""

import time

import gymnasium as gym
import jax
import jax.numpy as jnp
from support import Scripted, create_small_config

# In each of its two steps, the action that equals the observation earns 1.
MATCHING = Scripted(
    lambda xp, time: time, lambda xp, time, action: 1.0 * (action == time), length=2
)
# Large enough for the policy and the critic to update on a thread each.
SPLIT = {"n_steps": 128, "n_epochs": 4, "batch_size": 256}


def create_fast_config(algorithm, **settings):
    """Return a small config whose learning rates solve a trivial env in a few thousand steps."""
    rate_names = {
        "vpg": ("learning_rate", "vf_learning_rate"),
        "trpo": ("vf_learning_rate",),
        "epg": ("learning_rate", "q_learning_rate"),
    }
    rates = dict.fromkeys(rate_names.get(algorithm, ("learning_rate",)), 0.01)
    return create_small_config(algorithm, **rates, **settings)


class CostEnv(Scripted):
    """Starts at a random number, and costs that plus the step's count."""

    def reset(self, key):
        start = jax.random.uniform(key)
        return (start, jnp.int32(0)), start[None]

    def step(self, key, state, action):
        start, time = state
        info = {"cost": start + time, "name": jnp.zeros(3), "success": start < 0.5}
        return (start, time + 1), start[None], 1.0, time == 2, False, info


class SlowCartPole(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        time.sleep(0.002)
        return super().step(action)
