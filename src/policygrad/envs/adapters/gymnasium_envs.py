"""The adapters of Gymnasium's envs and vector envs."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, override

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from policygrad.envs.atari import reject_hidden_scores
from policygrad.envs.factory import make_picklable
from policygrad.envs.layers import get_layers
from policygrad.envs.protocol import EnvAdapter, EnvDescription, FirstStep
from policygrad.envs.vector.autoreset import get_autoreset_mode
from policygrad.envs.vector.batch import EnvBatch
from policygrad.envs.vector.gymnasium_vector import VectorEnvs
from policygrad.envs.vector.local import LocalEnvs, reset_and_validate
from policygrad.envs.vector.masks import find_mask_method, find_vector_mask_method, get_info_mask
from policygrad.errors import InputError
from policygrad.spaces import Spaces

TIME_LIMIT_ATTRIBUTE = "_max_episode_steps"


class GymnasiumAdapter(EnvAdapter):
    """The adapter of a single `gymnasium.Env`."""

    worker_batch_class = LocalEnvs

    @override
    def accepts(self, env: Any) -> bool:
        return isinstance(env, gym.Env)

    @override
    def describe(self, env: Any) -> EnvDescription:
        return _describe_layers(env, "observation_space", "action_space")

    @override
    def reset(self, env: Any) -> FirstStep:
        observation, info = reset_and_validate(env, 0)
        has_mask = get_info_mask(info) is not None or find_mask_method(env) is not None
        return FirstStep(observation, has_mask)

    @override
    def create_batch(
        self, name: str, spaces: Spaces, step_limit: int | None, envs: Sequence[Any], is_owner: bool
    ) -> EnvBatch:
        return LocalEnvs(name, spaces, step_limit, envs, is_owner)


class VectorAdapter(EnvAdapter):
    """The adapter of a `gymnasium.vector.VectorEnv`, which the user has already batched."""

    @override
    def accepts(self, env: Any) -> bool:
        return isinstance(env, VectorEnv)

    @override
    def describe(self, env: Any) -> EnvDescription:
        description = _describe_layers(env, "single_observation_space", "single_action_space")
        get_autoreset_mode(env)  # raises if the env declares none
        reject_hidden_scores(env.unwrapped)
        time_limit = description.time_limit or getattr(env.spec, "max_episode_steps", None)
        base = env.unwrapped
        if hasattr(base, "call") and all(base.call("has_wrapper_attr", TIME_LIMIT_ATTRIBUTE)):
            inner_limits = base.call("get_wrapper_attr", TIME_LIMIT_ATTRIBUTE)
            time_limit = description.time_limit or inner_limits[0]
        return replace(description, env_count=env.num_envs, time_limit=time_limit)

    @override
    def reset(self, env: Any) -> FirstStep:
        observation, info = reset_and_validate(env, 0)
        has_mask = get_info_mask(info) is not None or find_vector_mask_method(env) is not None
        return FirstStep(observation, has_mask)

    @override
    def create_batch(
        self, name: str, spaces: Spaces, step_limit: int | None, envs: Sequence[Any], is_owner: bool
    ) -> EnvBatch:
        (env,) = envs
        if type(env) is SyncVectorEnv:
            # Stepping its envs directly is faster, and bypasses its autoreset mode.
            return LocalEnvs(name, spaces, step_limit, env.envs, is_owner)
        return VectorEnvs(name, spaces, step_limit, env)

    @contextlib.contextmanager
    @override
    def open_layers(self, env: Any) -> Iterator[list[Any]]:
        layers = get_layers(env)
        base = env.unwrapped
        if isinstance(base, AsyncVectorEnv):
            with contextlib.closing(base.env_fns[0]()) as local_copy:
                with contextlib.suppress(Exception):  # its workers have reported any error
                    local_copy.reset(seed=0)
                yield layers + get_layers(local_copy)
        elif hasattr(layers[-1], "remotes"):
            # Stable-Baselines3 keeps no factory. An env prints as <Wrapper<Wrapper<Env>>>.
            yield layers + re.findall(r"<(\w+)(?=<.*>>)", base.call("__str__")[0])
        else:
            yield layers


def _describe_layers(env: Any, observation_attribute: str, action_attribute: str) -> EnvDescription:
    """Describe an env or vector env whose single-env spaces are in the two named attributes."""
    layers = get_layers(env)
    # Under `against_random`, the layers of the game follow the innermost Gymnasium env.
    gymnasium_layers = [layer for layer in layers if isinstance(layer, gym.Env)]
    base_env = gymnasium_layers[-1] if gymnasium_layers else env.unwrapped
    specs = (getattr(layer, "spec", None) for layer in (base_env, env.unwrapped))
    spec = next((spec for spec in specs if isinstance(spec, EnvSpec)), None)
    name = spec.id if spec else type(base_env).__name__
    for attribute in observation_attribute, action_attribute:
        if not hasattr(env, attribute):
            raise InputError(f"{name} has no {attribute}. Set it in __init__.")
    time_limits = [
        layer._max_episode_steps for layer in layers if isinstance(layer, gym.wrappers.TimeLimit)
    ]
    return EnvDescription(
        name=name,
        observation_space=getattr(env, observation_attribute),
        action_space=getattr(env, action_attribute),
        time_limit=min(time_limits, default=None),
        spec=spec and make_picklable(spec),
    )
