"""For each wrapper API, a stub that replaces the env inside a wrapper while it is probed."""

import copy
from typing import Any, override

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from policygrad.envs.layers import is_from
from policygrad.envs.multi_agent.pettingzoo_api import is_turn_based

# Reading these attributes does not count as reading the real env's state.
DECLARED_ATTRIBUTES = frozenset(
    {
        *("observation_space", "action_space", "single_observation_space", "single_action_space"),
        *("metadata", "spec", "render_mode", "num_envs", "possible_agents", "agents"),
        *("agent_selection", "terminations", "truncations", "infos"),
    }
)


class EnvStub:
    """A stub with Gymnasium's API. It forwards other attributes to the real env.

    Attributes:
        real_env: The env that the stub replaces.
        next_observation: The observation that the next reset or step returns.
        next_reward: The reward that the next step returns.
        received_actions: The actions that have reached the stub.
        is_state_read: Whether the wrapper has read the real env's state through this stub.
    """

    def __init__(self, env: Any) -> None:
        self.real_env = env
        self.next_observation: Any = None
        self.next_reward = 0.0
        self.received_actions: list[Any] = []
        self.is_state_read = False

    def __getattr__(self, name: str) -> Any:
        value = getattr(object.__getattribute__(self, "real_env"), name)
        self.is_state_read |= name not in DECLARED_ATTRIBUTES
        return value

    def get_spaces(self, env: Any) -> tuple[gym.Space, gym.Space]:
        """Return the observation and action spaces of `env`, in the form that `play_step` uses."""
        return env.observation_space, env.action_space

    def play_step(self, wrapper: Any, action: Any) -> tuple[Any, Any]:
        """Step `wrapper` with `action`, and return its observation and reward."""
        return wrapper.step(action)[:2]

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """Return `next_observation` as the result of a reset. `args` and `kwargs` are ignored."""
        return self._copy_observation(), {}

    def step(self, action: Any) -> Any:
        """Record `action`, and return `next_observation` and `next_reward` as a step's result."""
        self.received_actions.append(action)
        return self._copy_observation(), self.next_reward, False, False, _StubInfo(self)

    def _copy_observation(self) -> Any:
        """Return a copy of `next_observation`, which the wrapper may modify."""
        return copy.deepcopy(self.next_observation)


class VectorStub(EnvStub):
    """A stub with the API of a Gymnasium vector env."""

    @override
    def step(self, action: Any) -> Any:
        observation, reward, *_ = super().step(action)
        flags = np.zeros(self.num_envs, bool)
        return observation, np.full(self.num_envs, reward), flags, flags.copy(), {}


class StableBaselinesStub(EnvStub):
    """A stub with the API of a Stable-Baselines3 `VecEnv`."""

    @override
    def get_spaces(self, env: Any) -> tuple[gym.Space, gym.Space]:
        observation_space, action_space = super().get_spaces(env)
        return batch_space(observation_space, env.num_envs), batch_space(action_space, env.num_envs)

    @override
    def reset(self, *args: Any, **kwargs: Any) -> Any:
        return self._copy_observation()

    def step_async(self, action: Any) -> None:
        """Record `action`."""
        self.received_actions.append(action)

    def step_wait(self) -> Any:
        """Return `next_observation` and `next_reward` as a step's result."""
        rewards = np.full(self.num_envs, self.next_reward)
        infos: list[dict] = [{} for _ in rewards]
        return self._copy_observation(), rewards, np.zeros(self.num_envs, bool), infos

    @override
    def step(self, action: Any) -> Any:
        self.step_async(action)
        return self.step_wait()


class ParallelStub(EnvStub):
    """A stub with PettingZoo's parallel API, in which all agents get the same values."""

    @override
    def get_spaces(self, env: Any) -> tuple[gym.Space, gym.Space]:
        agent = self.agents[0]
        return env.observation_space(agent), env.action_space(agent)

    @override
    def play_step(self, wrapper: Any, action: Any) -> tuple[Any, Any]:
        observations, rewards, *_ = wrapper.step(dict.fromkeys(self.agents, action))
        return list(observations.values()), list(rewards.values())

    @override
    def reset(self, *args: Any, **kwargs: Any) -> Any:
        observations = {agent: self._copy_observation() for agent in self.agents}
        return observations, {agent: {} for agent in self.agents}

    @override
    def step(self, action: Any) -> Any:
        self.received_actions.append(list(action.values()))
        observations, infos = self.reset()
        flags = dict.fromkeys(self.agents, False)
        return observations, dict.fromkeys(self.agents, self.next_reward), flags, dict(flags), infos


class AecStub(ParallelStub):
    """A stub with PettingZoo's turn-based (AEC) API."""

    @override
    def play_step(self, wrapper: Any, action: Any) -> tuple[Any, Any]:
        wrapper.step(action)
        return wrapper.last()[:2]

    @override
    def reset(self, *args: Any, **kwargs: Any) -> Any:
        self.rewards = dict.fromkeys(self.agents, self.next_reward)
        self._cumulative_rewards = dict(self.rewards)

    @override
    def step(self, action: Any) -> Any:
        self.received_actions.append(action)
        self.reset()

    def observe(self, agent: Any) -> Any:
        """Return `next_observation` for any `agent`."""
        return self._copy_observation()

    def last(self, observe: bool = True) -> Any:
        """Return the current agent's time step. It has an observation regardless of `observe`."""
        return self._copy_observation(), self.next_reward, False, False, _StubInfo(self)


class _StubInfo(dict):
    """An `info` with a 1 under any key that a wrapper expects of the real env."""

    def __init__(self, stub: EnvStub) -> None:
        self._stub = stub

    def __missing__(self, key: Any) -> float:
        self._stub.is_state_read = True
        return 1.0


def find_stub_class(env: Any) -> type[EnvStub] | None:
    """Return the stub class with the API of `env`, or None if there is none, as for JAX envs."""
    if isinstance(env, VectorEnv):
        return VectorStub
    if isinstance(env, gym.Env):
        return EnvStub
    if is_from(env, "pettingzoo."):
        return AecStub if is_turn_based(env) else ParallelStub
    return StableBaselinesStub if is_from(env, "stable_baselines3.") else None
