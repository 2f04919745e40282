"""Envs, teachers and recordings that the tests of imitation share."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

MIXED_SPACE = spaces.Dict(
    choice=spaces.Discrete(3, start=1),
    grid=spaces.MultiDiscrete([2, 4]),
    pair=spaces.Tuple([spaces.Box(10, 30, (2,)), spaces.MultiBinary(2)]),
)
RECURRENT_CONFIG = {
    "policy_inputs": "visible",
    "memory": "gru",
    "memory_size": 8,
    "hidden_sizes": [],
}


class CueEnv(gym.Env):
    """It pays for repeating a cue, which is `visible` only at first. Action 2 is never legal."""

    observation_space = spaces.Dict(visible=spaces.Discrete(3), hidden=spaces.Discrete(2))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        self.step_count = 0
        return {"visible": self.cue, "hidden": self.cue}, self.get_info()

    def step(self, action):
        assert action != 2
        self.step_count += 1
        observation = {"visible": 2, "hidden": self.cue}
        return observation, float(action == self.cue), self.step_count == 4, False, self.get_info()

    def get_info(self):
        return {"action_mask": np.array([1, 1, 0])}


def create_cue_episodes():
    """Return 40 optimal episodes of `CueEnv`, with final observations and without `hidden`."""
    cues = [0, 1] * 20
    return [{"observations": {"visible": [cue, 2, 2, 2, 2]}, "actions": [cue] * 4} for cue in cues]


def balance_pole(observation):
    return int(observation[2] + 0.5 * observation[3] > 0)


def create_minari_dataset(episode_count):
    """Save `balance_pole` on CartPole as a Minari data set, and return its id."""
    import minari

    env = minari.DataCollector(gym.make("CartPole-v1", max_episode_steps=60))
    for seed in range(episode_count):
        observation, _ = env.reset(seed=seed)
        is_done = False
        while not is_done:
            observation, _, terminated, truncated, _ = env.step(balance_pole(observation))
            is_done = terminated or truncated
    with pytest.warns(UserWarning, match="is set to None"):
        env.create_dataset("cartpole/balance-v0")
    return "cartpole/balance-v0"
