"""One task with known scores, implemented in each env API."""

from dataclasses import dataclass

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper

EPISODE_LENGTH = 6
STEP_REWARD = 7.0
TRUE_RETURN = EPISODE_LENGTH * STEP_REWARD
STEP_COST = 2.0
ILLEGAL_PENALTY = 1000.0
MAX_ENTITIES = 20


@dataclass(frozen=True)
class Task:
    """The observation is (step index, 1). A continuous action is added to the reward."""

    step_reward: float = STEP_REWARD
    episode_length: int = EPISODE_LENGTH
    is_continuous: bool = False
    has_mask: bool = False
    has_lives: bool = False
    fails_in_reset: bool = False
    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    @property
    def action_space(self):
        return spaces.Box(-1, 1, (1,)) if self.is_continuous else spaces.Discrete(3)

    def get_observation(self, xp, step_index):
        return xp.asarray([step_index, 1], xp.float32)

    def get_mask(self, xp, step_index):
        return xp.arange(3) != step_index % 3

    def get_reward(self, step_index, action):
        if self.is_continuous:
            return self.step_reward + action[0]
        is_illegal = self.has_mask & (action == step_index % 3)
        return self.step_reward - ILLEGAL_PENALTY * is_illegal

    def check_reset(self):
        if self.fails_in_reset:
            raise RuntimeError("the simulator is offline")


@dataclass(frozen=True)
class PointerTask(Task):
    """The set has three more entities at each step, and an action that indexes none is illegal.

    An entity's feature is its index. With `has_mask`, the first entity is illegal too.
    """

    is_padded: bool = False
    action_space = spaces.Discrete(MAX_ENTITIES)

    @property
    def observation_space(self):
        if not self.is_padded:
            return spaces.Dict(items=spaces.Sequence(spaces.Box(0, MAX_ENTITIES, (1,)), stack=True))
        rows = spaces.Box(0, MAX_ENTITIES, (MAX_ENTITIES, 1))
        return spaces.Dict(items=rows, items_mask=spaces.MultiBinary(MAX_ENTITIES))

    def get_observation(self, xp, step_index):
        rows = xp.arange(MAX_ENTITIES, dtype=xp.float32)[:, None]
        if not self.is_padded:
            return {"items": rows[: 3 * step_index]}
        return {"items": rows, "items_mask": (rows[:, 0] < 3 * step_index).astype(xp.int8)}

    def get_mask(self, xp, step_index):
        return xp.arange(MAX_ENTITIES) > 0

    def get_reward(self, step_index, action):
        is_illegal = (action >= 3 * step_index) | (self.has_mask & (action == 0))
        is_illegal = (is_illegal & (step_index > 0)) | ((step_index == 0) & (action != 0))
        return self.step_reward - ILLEGAL_PENALTY * is_illegal


DEFAULT_TASK = Task()


class TaskEnv(gym.Env):
    """With `task.has_lives`, it loses one of three lives every second step."""

    def __init__(self, task=DEFAULT_TASK):
        self.task = task
        self.observation_space = task.observation_space
        self.action_space = task.action_space
        self.bonus = 0.0

    def set_bonus(self, bonus):
        self.bonus = bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.task.check_reset()
        self.step_index = 0
        return self.task.get_observation(np, 0), self.get_info()

    def step(self, action):
        reward = float(self.task.get_reward(self.step_index, action)) + self.bonus
        self.step_index += 1
        terminated = self.step_index == self.task.episode_length
        info = self.get_info() | {"cost": STEP_COST, "is_success": terminated}
        return self.task.get_observation(np, self.step_index), reward, terminated, False, info

    def get_info(self):
        info = {}
        if self.task.has_mask:
            info["action_mask"] = self.task.get_mask(np, self.step_index)
        if self.task.has_lives:
            info["lives"] = 3 - self.step_index // 2
        return info


class EpisodicLife(gym.Wrapper):
    """Terminates every second step, and resets the inner env only when that has terminated."""

    is_game_over = True

    def reset(self, **options):
        self.step_count = 0
        if self.is_game_over:
            return self.env.reset(**options)
        return self.observation, {}

    def step(self, action):
        self.observation, reward, self.is_game_over, truncated, info = self.env.step(action)
        self.step_count += 1
        terminated = self.is_game_over or self.step_count == 2
        return self.observation, reward, terminated, truncated, info


class JaxTaskEnv:
    def __init__(self, task):
        self.task = task
        self.observation_space = task.observation_space
        self.action_space = task.action_space
        self.env_params = {"bonus": 0.0}
        if task.has_mask:
            self.action_mask = lambda step_index: task.get_mask(jnp, step_index)

    def reset(self, key):
        self.task.check_reset()
        return jnp.int32(0), self.task.get_observation(jnp, 0)

    def step(self, key, step_index, action):
        reward = self.task.get_reward(step_index, action) + self.env_params["bonus"]
        step_index += 1
        terminated = step_index == self.task.episode_length
        info = {"cost": STEP_COST, "is_success": terminated}
        observation = self.task.get_observation(jnp, step_index)
        return step_index, observation, reward, terminated, False, info


class ParallelGame(ParallelEnv):
    """Each agent plays a Gymnasium env of its own."""

    metadata = {"name": "parallel_game"}  # noqa: RUF012
    render_mode = None

    def __init__(self, make_env):
        self.possible_agents = ["first", "second"]
        self.envs = {agent: make_env() for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def set_bonus(self, bonus):
        for env in self.envs.values():
            env.unwrapped.set_bonus(bonus)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return split_by_field({agent: env.reset(seed=seed) for agent, env in self.envs.items()})

    def step(self, actions):
        results = {agent: self.envs[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent, result in results.items() if not any(result[2:4])]
        return split_by_field(results)


def split_by_field(results):
    """Convert a dict of tuples to a tuple of dicts."""
    fields = zip(*results.values(), strict=True)
    return tuple(dict(zip(results, field, strict=True)) for field in fields)


class TransformParallelObservation(BaseParallelWrapper):
    def __init__(self, env, transform):
        super().__init__(env)
        self.transform = transform

    def reset(self, seed=None, options=None):
        observations, infos = self.env.reset(seed=seed, options=options)
        return self.transform_all(observations), infos

    def step(self, actions):
        observations, *rest = self.env.step(actions)
        return self.transform_all(observations), *rest

    def transform_all(self, observations):
        return {agent: self.transform(observation) for agent, observation in observations.items()}


class TransformAecObservation(BaseWrapper):
    def __init__(self, env, transform):
        super().__init__(env)
        self.transform = transform

    def observe(self, agent):
        return self.transform(self.env.observe(agent))


class SubtractRunningMean:
    def __init__(self):
        self.mean = 0.0
        self.count = 0

    def __call__(self, observation):
        self.count += 1
        self.mean = self.mean + (observation - self.mean) / self.count
        return np.float32(observation - self.mean)
