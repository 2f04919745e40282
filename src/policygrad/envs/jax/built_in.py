"""The Gymnasium ids that have a built-in JAX implementation."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from policygrad.envs.factory import CORRIDOR, EnvFactory
from policygrad.envs.jax import CompiledEnv, classic_control
from policygrad.envs.jax.tabular import TabularEnv

# By id: Gymnasium's original entry point, and the JAX implementation.
CLASSIC_CONTROL: dict[str, tuple[str, Any]] = {
    "CartPole-v1": ("cartpole:CartPoleEnv", classic_control.CartPole(500)),
    "Acrobot-v1": ("acrobot:AcrobotEnv", classic_control.Acrobot(500)),
    "MountainCar-v0": ("mountain_car:MountainCarEnv", classic_control.MountainCar(200)),
    "MountainCarContinuous-v0": (
        "continuous_mountain_car:Continuous_MountainCarEnv",
        classic_control.MountainCarContinuous(999),
    ),
    "Pendulum-v1": ("pendulum:PendulumEnv", classic_control.Pendulum(200)),
}
TABULAR_ENTRY_POINTS = (
    CORRIDOR.entry_point,
    "gymnasium.envs.toy_text.frozen_lake:FrozenLakeEnv",
    "gymnasium.envs.toy_text.cliffwalking:CliffWalkingEnv",
    "gymnasium.envs.toy_text.taxi:TaxiEnv",
)


def find_jax_implementation(
    factory: EnvFactory, env: gym.Env, time_limit: int | None
) -> CompiledEnv | None:
    """Return the JAX implementation of `env`, or None if none matches its arguments and wrappers.

    Args:
        factory: The factory that created `env`.
        env: The Gymnasium env.
        time_limit: Its maximum episode length.
    """
    spec = factory.creator
    if not isinstance(spec, EnvSpec) or spec.additional_wrappers or factory.wrappers:
        return None
    kwargs = spec.kwargs | dict(factory.kwargs)
    if spec.entry_point in TABULAR_ENTRY_POINTS:
        # The tables reflect every argument except fickle_passenger, rendering and a random map.
        has_random_map = kwargs.get("desc") is None and kwargs.get("map_name", "") is None
        if kwargs.get("fickle_passenger") or kwargs.get("render_mode") or has_random_map:
            return None
        return TabularEnv(env.unwrapped, time_limit)
    if spec.id not in CLASSIC_CONTROL or kwargs:
        return None
    entry_point, jax_env = CLASSIC_CONTROL[spec.id]
    is_original = spec.entry_point == f"gymnasium.envs.classic_control.{entry_point}"
    return jax_env if is_original and time_limit == jax_env.max_episode_steps else None
