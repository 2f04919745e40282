"""Envs and functions for testing batches directly. It avoids JAX, so that workers start quickly."""

import os
import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def step_batch(envs, step_count=1):
    """Step `envs` with zero actions."""
    actions = envs.spaces.actions
    for _ in range(step_count):
        envs.step(np.zeros((envs.size, actions.width), actions.dtype))


class FaultyEnv(gym.Env):
    """Has episodes of 5 steps. At step 20 it returns `create_result(observation)`."""

    observation_space = spaces.Dict(x=spaces.Box(-1, 1, (2,)), n=spaces.Discrete(3))
    action_space = spaces.Discrete(2)

    def __init__(self, create_result=None):
        self.create_result = create_result
        self.step_count = 0

    def reset(self, *, seed=None, options=None):
        return {"x": np.zeros(2, np.float32), "n": 0}, {}

    def step(self, action):
        self.step_count += 1
        observation, _ = self.reset()
        if self.step_count == 20:
            return self.create_result(observation)
        terminated = self.step_count % 5 == 0
        return observation, np.ones(1), terminated, False, {"score": 2, "note": "text"}


def replace_observation(terminated=False, **parts):
    return lambda observation: (observation | parts, 1.0, terminated, False, {})


def replace_reward(reward):
    return lambda observation: (observation, reward, False, False, {})


# The `create_result` of a `FaultyEnv`, by a pattern of the expected error message.
INVALID_RESULTS = {
    "it raised ZeroDivisionError": lambda observation: 1 / 0,
    "step returned four values": lambda observation: (observation, 1.0, False, {}),
    "reward is inf": replace_reward(np.inf),
    "reward is None": replace_reward(None),
    r"observation\['x'\]\[1\] is nan": replace_observation(terminated=True, x=[0, np.nan]),
    r"observation\['x'\] has shape \(1,\)": replace_observation(x=np.zeros(1)),
    r"observation\['n'\] is 3, which is outside": replace_observation(n=3),
    r"observation\['n'\] should hold whole": replace_observation(n=0.7),
    r"observation\['n'\] is missing": lambda observation: ({"x": [0, 0]}, 1.0, False, False, {}),
}


class ReuseObservationArray(gym.ObservationWrapper):
    """Returns every observation in the same array."""

    def __init__(self, env):
        super().__init__(env)
        self.array = np.zeros(env.observation_space.shape, np.float32)

    def observation(self, observation):
        self.array[:] = observation
        return self.array


class ControllableEnv(gym.Wrapper):
    """CartPole that can fail on request, at the tenth of every 16 steps."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
        self.step_count = 0
        self.failure = None

    def step(self, action):
        self.step_count += 1
        observation, reward, terminated, truncated, _ = super().step(action)
        if self.step_count % 16 == 10:
            if self.failure == "raise":
                raise KeyError("requested failure")
            if self.failure == "exit":
                os._exit(7)
            if self.failure == "nan":
                observation = observation * np.nan
        return observation, reward, terminated, truncated, {"count": self.step_count}

    def set_failure(self, failure, pid=None):
        """Set the failure in the process `pid`, or in every process."""
        if pid in (None, os.getpid()):
            self.failure = failure

    def get_pid(self):
        return os.getpid()

    def get_imported_modules(self):
        return set(sys.modules)


class CalendarEnv(gym.Env):
    """Each reset advances a day. An episode has three steps, and its return is the day's number."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.day = -1

    def reset(self, *, seed=None, options=None):
        self.day += 1
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        terminated = self.time == 3
        info = {"is_success": terminated and self.day % 5 > 0}
        return np.zeros(1, np.float32), float(self.day * terminated), terminated, False, info


class SparseMaskEnv(gym.Env):
    """Three random actions of 2,000 are legal in each of four steps, and none after the last."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2000)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.sample_mask(3)

    def step(self, action):
        assert self.mask[action], "illegal action"
        self.time += 1
        terminated = self.time == 4
        observation, info = self.sample_mask(0 if terminated else 3)
        return observation, float(action % 2), terminated, False, info

    def sample_mask(self, legal_count):
        self.mask = np.zeros(2000, np.int8)
        self.mask[self.np_random.choice(2000, legal_count, replace=False)] = 1
        return np.zeros(2, np.float32), {"action_mask": self.mask}


class MaskMethodEnv(SparseMaskEnv):
    """Provides its masks by a method instead of in `info`."""

    def sample_mask(self, legal_count):
        observation, _ = super().sample_mask(legal_count)
        return observation, {}

    def action_masks(self):
        return self.mask.astype(bool).tolist()


def make_clipped_env():
    """Return an env with a true return of 21 in three steps, and a clipped return of 3."""
    env = gym.wrappers.TransformReward(CalendarEnv(), lambda reward: 7.0)
    return gym.wrappers.ClipReward(gym.wrappers.RecordEpisodeStatistics(env), -1, 1)
