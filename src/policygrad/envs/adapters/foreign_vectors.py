"""The vector envs of Stable-Baselines3, SuperSuit and EnvPool, behind Gymnasium's interface."""

from typing import Any, override

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from policygrad.errors import InputError

FINAL_OBSERVATION_KEY = "terminal_observation"


class _ForeignVectorEnv(VectorEnv):
    """Base class that declares the spaces and autoreset mode of another library's vector env."""

    def __init__(
        self, env: Any, mode: AutoresetMode, observation_space: Any, action_space: Any
    ) -> None:
        self.inner_env = env
        self.num_envs = env.num_envs
        self.metadata = {"autoreset_mode": mode}
        self.single_observation_space = observation_space
        self.single_action_space = action_space
        self.observation_space = batch_space(observation_space, env.num_envs)
        self.action_space = batch_space(action_space, env.num_envs)

    def _merge_infos(self, infos: Any, done: Any = None, reset_infos: Any = None) -> dict[str, Any]:
        """Convert a list of `info` dicts, one for each env, to Gymnasium's batched `info`.

        Where `done` is true, the env's dict becomes "final_obs" and "final_info", and its entry in
        `reset_infos` replaces it.
        """
        merged: dict[str, Any] = {}
        excluded_keys = (FINAL_OBSERVATION_KEY, "TimeLimit.truncated")
        for env_index, info in enumerate(infos):
            env_info = {key: value for key, value in info.items() if key not in excluded_keys}
            if done is not None and done[env_index]:
                if FINAL_OBSERVATION_KEY not in info:
                    raise InputError(
                        "one agent ended before the rest. Pass the PettingZoo env itself"
                    )
                final_step = {"final_obs": info[FINAL_OBSERVATION_KEY], "final_info": env_info}
                self._add_info(merged, final_step, env_index)
                env_info = reset_infos[env_index] if reset_infos else env_info
            self._add_info(merged, env_info, env_index)
        return merged


class SuperSuitEnvs(_ForeignVectorEnv):
    """A SuperSuit vector env as a Gymnasium vector env with same-step autoreset."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, AutoresetMode.SAME_STEP, env.observation_space, env.action_space)

    @override
    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        observation, infos = self.inner_env.reset(seed=seed)
        return observation, self._merge_infos(infos)

    @override
    def step(self, actions: Any) -> Any:
        observation, reward, *flags, infos = self.inner_env.step(actions)
        terminated, truncated = np.array(flags, bool)
        info = self._merge_infos(infos, terminated | truncated)
        return observation, reward, terminated, truncated, info


class StableBaselinesEnvs(_ForeignVectorEnv):
    """A Stable-Baselines3 `VecEnv` as a Gymnasium vector env with same-step autoreset."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, AutoresetMode.SAME_STEP, env.observation_space, env.action_space)
        self._base = env.unwrapped

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call `method` on each env with `args` and `kwargs`, and return the results."""
        return self._base.env_method(method, *args, **kwargs)

    @classmethod
    def from_vec_env(cls, env: Any) -> VectorEnv:
        """Return the Gymnasium vector env for `env`, or for a SuperSuit vector env inside it.

        Raises:
            InputError: If a SuperSuit vector env is inside a wrapper other than `VecMonitor`.
        """
        layers = [env]
        while "venv" in vars(layers[-1]):
            layers.append(layers[-1].venv)
        names = [type(layer).__name__ for layer in layers]
        if "SB3VecEnvWrapper" not in names:
            return cls(env)
        # SB3VecEnvWrapper merges termination with truncation and cannot be seeded, so unwrap it.
        depth = names.index("SB3VecEnvWrapper")
        if set(names[:depth]) - {"VecMonitor"}:
            raise InputError(f"Pass SuperSuit's vector env without {names[0]} around it.")
        return SuperSuitEnvs(layers[depth + 1])

    @override
    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if seed is not None:
            self.inner_env.seed(seed)
        return self.inner_env.reset(), self._merge_infos(self._base.reset_infos)

    @override
    def step(self, actions: Any) -> Any:
        observation, reward, done, infos = self.inner_env.step(actions)
        truncated = done & [bool(info.get("TimeLimit.truncated")) for info in infos]
        merged = self._merge_infos(infos, done, self._base.reset_infos)
        return observation, reward, done & ~truncated, truncated, merged


class EnvPoolEnvs(_ForeignVectorEnv):
    """An EnvPool pool as a Gymnasium vector env with next-step autoreset."""

    def __init__(self, env: Any) -> None:
        """Validate `env`, which is a pool or a pool inside Gymnasium's vector wrappers."""
        pool = env.unwrapped
        config = pool.config
        if not hasattr(pool, "single_action_space"):
            raise InputError("Make this pool by envpool.make_gymnasium.")
        if config["batch_size"] != config["num_envs"] or config["max_num_players"] > 1:
            raise InputError("policygrad steps all envs of a pool at once. Leave out batch_size.")
        for key in ("reward_clip", "episodic_life"):
            if config.get(key):
                raise InputError(
                    f"With {key}, this pool would hide the game's score. Leave it out."
                )
        super().__init__(
            env, AutoresetMode.NEXT_STEP, env.single_observation_space, env.single_action_space
        )
        name = type(pool).__name__.removesuffix("GymnasiumEnvPool")
        self.spec = EnvSpec(f"envpool/{name}", max_episode_steps=config["max_episode_steps"])

    @override
    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.inner_env.reset()  # a pool is seeded only at construction

    @override
    def step(self, actions: Any) -> Any:
        *results, info = self.inner_env.step(actions)
        info = {key: value for key, value in info.items() if key not in ("env_id", "elapsed_step")}
        return *results, info
