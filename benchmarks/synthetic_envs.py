"""Envs with almost free steps, which expose a library's cost of handling their observations."""

import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

EXAMPLES = Path(__file__).parent.parent / "examples"
SPACES = {
    "dict": spaces.Dict(
        {
            "position": spaces.Box(-1, 1, (12,)),
            "goal": spaces.Box(-1, 1, (3,)),
            "mode": spaces.Discrete(5),
        }
    ),
    "images": spaces.Box(0, 255, (4, 84, 84), np.uint8),
}


class ReplayEnv(gym.Env):
    """Cycles through 16 random observations, in episodes of 200 steps."""

    action_space = spaces.Discrete(4)

    def __init__(self, space_name):
        self.observation_space = SPACES[space_name]
        self.observation_space.seed(0)
        self.observations = [self.observation_space.sample() for _ in range(16)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observations[0], {}

    def step(self, action):
        self.time += 1
        reward = float(action == self.time % 4)
        return self.observations[self.time % 16], reward, self.time == 200, False, {}


def make_env(name):
    """Return the synthetic env, the example's env or the Gymnasium env with this `name`."""
    if name == "dispatching":
        return runpy.run_path(str(EXAMPLES / "dispatching.py"))["Dispatching"]()
    return ReplayEnv(name) if name in SPACES else gym.make(name)


def make_flat_minatar(name):
    """Return gymnax's game with its image flattened, so that it needs no convolutions."""
    import gymnax
    from gymnax.wrappers import FlattenObservationWrapper

    env, params = gymnax.make(name)
    return FlattenObservationWrapper(env), params
