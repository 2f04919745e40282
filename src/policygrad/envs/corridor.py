"""The short corridor with switched actions: example 13.1 of Sutton and Barto (2018)."""

from typing import Any, override

import gymnasium as gym
from gymnasium import spaces

LEFT = 0
RIGHT = 1
GOAL = 3


class ShortCorridor(gym.Env):
    """Three cells with the same observation, then the goal. The second swaps left and right.

    Each step has a reward of −1. No deterministic policy reaches the goal. The optimal policy goes
    right with probability 2 − √2 ≈ 0.59, for a return of about −11.66.
    """

    def __init__(self) -> None:
        self.observation_space = spaces.Discrete(1)
        self.action_space = spaces.Discrete(2)
        next_cells = {0: {LEFT: 0, RIGHT: 1}, 1: {LEFT: 2, RIGHT: 0}, 2: {LEFT: 1, RIGHT: GOAL}}
        # `P` and `initial_state_distrib` are as in Gymnasium's toy-text envs. `TabularEnv` builds
        # the JAX implementation from them.
        self.P = {
            cell: {
                action: [(1.0, next_cell % GOAL, -1.0, next_cell == GOAL)]
                for action, next_cell in moves.items()
            }
            for cell, moves in next_cells.items()
        }
        self.initial_state_distrib = [1.0, 0.0, 0.0]
        self.observations = [0, 0, 0]

    @override
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.cell = 0
        return 0, {}

    @override
    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        ((_, self.cell, reward, terminated),) = self.P[self.cell][int(action)]
        return 0, reward, terminated, False, {}
