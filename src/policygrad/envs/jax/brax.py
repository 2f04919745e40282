"""Envs of Brax and of MuJoCo Playground as compiled envs."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from policygrad.errors import InputError, PolicygradWarning

# These wrappers batch and reset an env, which policygrad does itself. Their autoreset also reuses
# each env's first initial state.
TRAINING_WRAPPERS = ("AutoResetWrapper", "BraxAutoResetWrapper", "EvalWrapper", "VmapWrapper")
BRAX_EPISODE_LENGTH = 1000


class BraxEnv:
    """A Brax or MuJoCo Playground env as a `CompiledEnv`, without its training wrappers."""

    def __init__(self, env: Any) -> None:
        config = getattr(env.unwrapped, "_config", {})
        episode_length = config.get("episode_length", BRAX_EPISODE_LENGTH)
        self.repeat = config.get("action_repeat", 1)
        while type(env).__name__ in (*TRAINING_WRAPPERS, "EpisodeWrapper"):
            if type(env).__name__ == "EpisodeWrapper":
                episode_length = env.episode_length
                self.repeat = env.action_repeat
            env = env.env
        _reject_hidden_wrappers(env)
        self.name = type(env.unwrapped).__name__
        if config.get("impl") == "warp":
            message = (
                f"{self.name} runs on MJX's JAX backend here, not on Warp, whose envs share their "
                'contacts. To silence this, load it with config_overrides={"impl": "jax"}.'
            )
            warnings.warn(message, PolicygradWarning, stacklevel=1)
            env = _copy_to_jax_backend(env)
        self.inner_env = env
        self.max_episode_steps = -(-episode_length // self.repeat)
        observation = jax.eval_shape(env.reset, jax.random.key(0)).obs
        boxes = jax.tree.map(lambda leaf: spaces.Box(-np.inf, np.inf, leaf.shape), observation)
        is_dict = isinstance(observation, Mapping)
        self.observation_space = spaces.Dict(dict(boxes)) if is_dict else boxes
        self.action_space = spaces.Box(-1, 1, (env.action_size,))
        # Playground's privileged observations are meant for the critic only.
        keys = list(observation) if is_dict else []
        policy_keys = [key for key in keys if not key.startswith("privileged")]
        self.config_defaults = {}
        if 0 < len(policy_keys) < len(keys):
            self.config_defaults["policy_inputs"] = policy_keys

    def reset(self, key: Any) -> tuple[Any, Any]:
        """Return the initial state and observation for `key`."""
        state = self.inner_env.reset(key)
        return state, state.obs

    def step(self, key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        """Apply `action` to `state` `repeat` times, and return the transition. `key` is unused."""

        def step_once(state: Any, _: None) -> tuple[Any, Any]:
            state = self.inner_env.step(state, action)
            return state, (state.reward, state.done != 0)

        state, (rewards, dones) = jax.lax.scan(step_once, state, length=self.repeat)
        return state, state.obs, rewards.sum(), dones.any(), False, dict(state.metrics)


def _copy_to_jax_backend(env: Any) -> Any:
    """Return a copy of a Playground env on MJX's JAX backend, where env states are independent."""
    from mujoco import mjx

    env = copy.copy(env)
    if "env" in vars(env):
        env.env = _copy_to_jax_backend(env.env)
    else:
        env._mjx_model = mjx.put_model(env.mj_model, impl="jax")
    return env


def _reject_hidden_wrappers(env: Any) -> None:
    """Raise `InputError` if a training wrapper remains inside another wrapper."""
    while env is not None:
        class_name = type(env).__name__
        if class_name.endswith((*TRAINING_WRAPPERS, "EpisodeWrapper")):
            raise InputError(
                f"This env is inside {class_name}, which policygrad cannot remove here. Pass it "
                "without the wrappers for training: policygrad batches and resets it itself."
            )
        env = vars(env).get("env")
