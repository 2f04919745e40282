"""The adapter of each env API. Libraries are recognized by module name, so none is imported."""

from collections.abc import Callable
from typing import Any

from policygrad.envs.adapters.foreign_vectors import (
    EnvPoolEnvs,
    StableBaselinesEnvs,
    SuperSuitEnvs,
)
from policygrad.envs.adapters.games import PettingZooAdapter, PgxAdapter
from policygrad.envs.adapters.gymnasium_envs import GymnasiumAdapter, VectorAdapter
from policygrad.envs.adapters.jax_envs import JaxAdapter, has_old_gym_api
from policygrad.envs.jax.brax import BraxEnv
from policygrad.envs.jax.craftax import CraftaxEnv
from policygrad.envs.jax.gymnax import GymnaxEnv
from policygrad.envs.jax.jumanji import JumanjiEnv
from policygrad.envs.jax.navix import NavixEnv
from policygrad.envs.jax.pgx import PgxSeat
from policygrad.envs.layers import get_layers, is_from, is_gymnax
from policygrad.envs.protocol import EnvAdapter
from policygrad.errors import InputError

# An env uses the first adapter that accepts it.
ADAPTERS = (VectorAdapter(), GymnasiumAdapter(), PettingZooAdapter(), PgxAdapter(), JaxAdapter())
# Converters to a compiled env or a Gymnasium vector env, by the module prefix of an env's class.
CONVERTERS: dict[str, Callable[..., Any]] = {
    "brax.envs.base": BraxEnv,
    "mujoco_playground.": BraxEnv,
    "jumanji.": JumanjiEnv,
    "navix.environments": NavixEnv,
    "craftax.": CraftaxEnv,
    "pgx.": lambda game: game if game.num_players > 1 else PgxSeat(game),
    "stable_baselines3.common.vec_env": StableBaselinesEnvs.from_vec_env,
    "supersuit.vector": SuperSuitEnvs,
}


def find_adapter(user_env: Any) -> tuple[EnvAdapter, Any]:
    """Return the adapter for `user_env`, and the env converted to that adapter's API.

    Raises:
        InputError: If `user_env` has no supported API.
    """
    env = _convert_env(user_env)
    for adapter in ADAPTERS:
        if adapter.accepts(env):
            return adapter, env
    if has_old_gym_api(env):
        raise InputError(
            f"{type(env).__name__} looks like an env for the old Gym. Make it a subclass of "
            "gymnasium.Env, with Gymnasium's spaces, where reset(self, *, seed=None, options=None) "
            "returns (observation, info) and step returns (observation, reward, terminated, "
            "truncated, info). For one that you cannot edit, Shimmy has a wrapper."
        )
    raise InputError(
        "env should be a Gymnasium id, env or vector env, a function that returns an env, or a "
        f"compiled env (observation_space, action_space, reset and step), not {env!r:.80}."
    )


def _convert_env(user_env: Any) -> Any:
    """Convert an env of another library, or a gymnax (env, params) pair. Others are unchanged."""
    is_pair = isinstance(user_env, tuple) and len(user_env) == 2 and is_gymnax(user_env[0])
    env, *params = user_env if is_pair else (user_env,)
    for module_prefix, convert in CONVERTERS.items():
        if is_from(env, module_prefix):
            return convert(env, *params)
    if is_from(get_layers(env)[-1], "envpool."):
        return EnvPoolEnvs(env)
    return GymnaxEnv(env, *params) if is_gymnax(env) else env
