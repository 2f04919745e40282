"""One player of a PettingZoo game as a Gymnasium env, with random opponents."""

from collections.abc import Mapping
from typing import Any, override

import gymnasium as gym
import numpy as np

from policygrad.envs.multi_agent.pettingzoo_api import (
    AgentTimeStep,
    PettingZooGame,
    get_agent_spaces,
)
from policygrad.envs.vector.masks import get_info_mask
from policygrad.errors import InputError
from policygrad.spaces import MASK_KEYS, Spaces

MAX_GAMES_WITHOUT_AGENT = 100


class PettingZooSeat(gym.Env):
    """A Gymnasium env for one agent of a PettingZoo game. The others take random legal actions.

    A game that ends before the agent's first turn is an episode of one step, whose action is
    ignored.

    Attributes:
        inner_env: The PettingZoo env.
        seat: The agent's index in `possible_agents`. None samples it for each episode.
    """

    def __init__(self, env: Any, seat: int | None) -> None:
        self.inner_env = env
        self.seat = seat
        self._agents, self.observation_space, self.action_space = get_agent_spaces(env)
        self._spaces = Spaces.create(self.observation_space, self.action_space, masked=False)
        self._game = PettingZooGame(env)
        # The time steps of the other agents whose turn it is.
        self._opponent_steps: list[AgentTimeStep] = []

    @override
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        rng = self.np_random
        for _ in range(MAX_GAMES_WITHOUT_AGENT):
            seat = rng.integers(len(self._agents)) if self.seat is None else self.seat
            self._agent = self._agents[seat]
            first_step = self._play_until_turn(self._game.reset(int(rng.integers(2**31))))
            if first_step is None:
                continue
            self._first_step: AgentTimeStep | None = first_step
            if first_step.done:
                return self._allow_any_action(first_step)
            return first_step.observation, dict(first_step.info)
        raise InputError(f"{self._agent!r} took part in none of {MAX_GAMES_WITHOUT_AGENT} games")

    @override
    def step(self, action: Any) -> Any:
        first_step = self._first_step
        self._first_step = None
        if first_step and first_step.done:
            _, observation, reward, terminated, truncated, info = first_step
            return observation, reward, terminated, truncated, dict(info)
        actions = self._choose_opponent_actions() | {self._agent: action}
        time_step = self._play_until_turn(self._game.step(actions))
        if time_step is None:
            raise InputError(f"the game ended, but {self._agent!r} was not terminated or truncated")
        _, observation, reward, terminated, truncated, info = time_step
        reward = reward + (first_step.reward if first_step else 0.0)
        return observation, reward, terminated, truncated, dict(info)

    @override
    def close(self) -> None:
        self.inner_env.close()

    def _play_until_turn(self, time_steps: list[AgentTimeStep]) -> AgentTimeStep | None:
        """Play the opponents. Return the agent's next time step, or None if the game ends first."""
        while True:
            self._opponent_steps = [
                time_step
                for time_step in time_steps
                if time_step.agent != self._agent and not time_step.done
            ]
            for time_step in time_steps:
                if time_step.agent == self._agent:
                    return time_step
            if not self._opponent_steps:
                return None
            time_steps = self._game.step(self._choose_opponent_actions())

    def _choose_opponent_actions(self) -> dict[Any, Any]:
        """Return a uniformly random legal action for each opponent that has a turn."""
        actions = self._spaces.actions
        actions_by_agent = {}
        for time_step in self._opponent_steps:
            mask = get_info_mask(time_step.info)
            if mask is None and self._spaces.mask_source == "observation":
                mask = get_info_mask(time_step.observation)
            flat_mask = None if mask is None else actions.flatten_mask(mask)[None]
            sample = actions.sample_uniform(self.np_random, 1, flat_mask)
            actions_by_agent[time_step.agent] = actions.decode_rows(sample)[0]
        return actions_by_agent

    def _allow_any_action(self, time_step: AgentTimeStep) -> tuple[Any, dict[str, Any]]:
        """Return a final observation and `info` as the result of a reset, with an all-true mask."""
        observation = time_step.observation
        info = dict(time_step.info)
        if self._spaces.mask_source == "observation":
            observation = _allow_all_options(observation)
        elif get_info_mask(info) is not None:
            info[MASK_KEYS[0]] = np.ones(self._spaces.actions.n_logits, bool)
        return observation, info


def _allow_all_options(value: Any, is_mask: bool = False) -> Any:
    """Return a nested observation with ones in each array under one of `MASK_KEYS`."""
    if isinstance(value, Mapping):
        return {key: _allow_all_options(x, is_mask or key in MASK_KEYS) for key, x in value.items()}
    if type(value) is tuple:
        return tuple(_allow_all_options(part, is_mask) for part in value)
    return np.ones_like(value) if is_mask else value
