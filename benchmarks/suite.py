"""The envs that default settings are tuned on, and those that are held out to test them.

The held-out third was named before any run. Never tune on it. This file also runs in the peers'
venv, so it does not import policygrad.
"""

import importlib
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

# By family: the envs to tune on, and those held out.
FAMILIES = {
    "classic control": (["CartPole-v1", "Acrobot-v1", "Pendulum-v1"], ["MountainCarContinuous-v0"]),
    "toy text": (["FrozenLake-v1", "Blackjack-v1", "Taxi-v4"], ["FrozenLake8x8-v1"]),
    "Box2D": (["LunarLander-v3", "BipedalWalker-v3"], ["LunarLanderContinuous-v3"]),
    "MuJoCo": (
        ["HalfCheetah-v5", "Hopper-v5", "InvertedDoublePendulum-v5", "Swimmer-v5"],
        ["Reacher-v5", "Walker2d-v5"],
    ),
    "dm_control": (
        [f"dm_control/{x}-v0" for x in ("cartpole-balance", "cartpole-swingup", "reacher-easy")],
        ["dm_control/ball_in_cup-catch-v0", "dm_control/finger-spin-v0"],
    ),
    "MiniGrid": (["MiniGrid-Empty-8x8-v0", "MiniGrid-LavaGapS5-v0"], ["MiniGrid-DoorKey-5x5-v0"]),
    "POPGym": (["popgym-NoisyPositionOnlyCartPoleEasy-v0"], ["popgym-HigherLowerEasy-v0"]),
    "operations": (["Inventory", "Pricing"], ["Dispatch"]),
}
TUNED_ON = [env for envs, _ in FAMILIES.values() for env in envs]
HELD_OUT = [env for _, envs in FAMILIES.values() for env in envs]
# A second held-out set, named before any run of EPG. Never tune EPG on it.
HELD_OUT_FOR_EPG = [
    "MountainCar-v0",
    "CliffWalking-v1",
    "InvertedPendulum-v5",
    "Pusher-v5",
    "Humanoid-v5",
    "dm_control/walker-stand-v0",
    "dm_control/point_mass-easy-v0",
    "MiniGrid-Dynamic-Obstacles-6x6-v0",
    "MiniGrid-SimpleCrossingS9N1-v0",
    "popgym-MineSweeperEasy-v0",
]
REGISTERED_BY = {"dm_control/": "shimmy", "MiniGrid-": "minigrid", "popgym-": "popgym"}


class Pricing(gym.Env):
    """One step: name a price for a customer. It earns 2 at the best one, and less on each side."""

    def __init__(self):
        self.observation_space = spaces.Box(-1, 1, (1,))
        self.action_space = spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.customer = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.customer, {}

    def step(self, action):
        return self.customer, 2 - abs(float(action[0] - self.customer[0])), True, False, {}


class Dispatch(gym.Env):
    """Send each job to one of four machines of different speeds.

    It costs the time until it is done.
    """

    SPEEDS = np.array([0.1, 0.2, 0.35, 0.6])

    def __init__(self):
        self.observation_space = spaces.Box(0, np.inf, (5,))
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.backlog = np.zeros(4)
        self.job_count = 0
        return self.draw_job(), {}

    def step(self, action):
        self.backlog[action] += self.size
        wait = self.backlog[action] / self.SPEEDS[action]
        self.backlog = np.maximum(self.backlog - self.SPEEDS * self.np_random.exponential(), 0)
        return self.draw_job(), -wait, False, self.job_count > 200, {}

    def draw_job(self):
        self.size = self.np_random.exponential()
        self.job_count += 1
        return np.append(self.backlog, self.size).astype(np.float32)


def make_env(name):
    """Return the env `name`, which is the same for every library."""
    if name == "Inventory":
        return runpy.run_path(Path(__file__).parent.parent / "examples/inventory.py")[name]()
    if name in ("Pricing", "Dispatch"):
        return globals()[name]()
    for prefix, module in REGISTERED_BY.items():
        if name.startswith(prefix):
            importlib.import_module(module)
    env = gym.make(name)
    if name.startswith("MiniGrid-"):
        return gym.wrappers.FilterObservation(env, ["image", "direction"])
    return env
