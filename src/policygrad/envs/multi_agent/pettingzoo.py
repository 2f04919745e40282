"""PettingZoo's envs as a batch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, override

import numpy as np

from policygrad.envs.multi_agent.batch import AgentEnvs
from policygrad.envs.multi_agent.pettingzoo_api import AgentTimeStep, PettingZooGame
from policygrad.envs.vector.batch import attribute_errors_to
from policygrad.envs.vector.game_monitor import MonitorTotals, read_success_code
from policygrad.envs.vector.info import add_info, read_signals
from policygrad.envs.vector.masks import check_for_late_mask, store_mask
from policygrad.envs.vector.rewards import as_reward


class PettingZooEnvs(AgentEnvs):
    """A batch of PettingZoo envs of either API, stepped sequentially in this process."""

    @cached_property
    def _games(self) -> list[PettingZooGame]:
        """Each env behind the interface that both PettingZoo APIs share."""
        return list(map(PettingZooGame, self.envs))

    @cached_property
    def _agent_indices(self) -> dict[Any, int]:
        """The index of each agent id in `possible_agents`."""
        return {agent: index for index, agent in enumerate(self.envs[0].possible_agents)}

    @override
    def _reset_games(self, game_indices: np.ndarray, seeds: list[int | None]) -> None:
        for game_index, seed in zip(game_indices.tolist(), seeds, strict=True):
            with attribute_errors_to(game_index * self.n_agents):
                self._store_time_steps(game_index, self._games[game_index].reset(seed))

    @override
    def _apply_moves(self, game_indices: np.ndarray, is_moving: np.ndarray) -> None:
        actions = self.spaces.actions.decode_rows(self._pending_actions.copy())
        moving_flags = is_moving.tolist()
        for game_index in game_indices.tolist():
            first_env_index = game_index * self.n_agents
            with attribute_errors_to(first_env_index):
                actions_by_agent = {
                    agent: actions[env_index]
                    for env_index, agent in enumerate(self._agent_indices, first_env_index)
                    if moving_flags[env_index]
                }
                time_steps = self._games[game_index].step(actions_by_agent)
                self._store_time_steps(game_index, time_steps)
                self._store_infos(game_index, time_steps)

    def _store_time_steps(self, game_index: int, time_steps: Sequence[AgentTimeStep]) -> None:
        """Record each agent's reward, and either its next turn or the end of its episode."""
        buffer = self.buffer
        spaces = self.spaces
        for agent, observation, reward, terminated, truncated, info in time_steps:
            env_index = game_index * self.n_agents + self._agent_indices[agent]
            self._pending_rewards[env_index] += as_reward(reward)
            if terminated or truncated:
                outcome = (*MonitorTotals.from_info(info), read_success_code(info), 0)
                self._end_agents(np.array([env_index]), terminated, outcome)
                if observation is not None and self._has_moved[env_index]:
                    buffer.store_observation(env_index, observation, is_final=True)
                continue
            buffer.has_turn[env_index] = True
            buffer.store_observation(env_index, observation)
            if spaces.masked:
                store_mask(spaces, buffer, env_index, None, info)
            elif info:
                check_for_late_mask(spaces, info)

    def _store_infos(self, game_index: int, time_steps: Sequence[AgentTimeStep]) -> None:
        """Accumulate each agent's `info`, and store its signals."""
        for time_step in time_steps:
            add_info(self._info_totals[game_index], time_step.info)
            if self.spaces.signals:
                env_index = game_index * self.n_agents + self._agent_indices[time_step.agent]
                self.buffer.signals[env_index] = read_signals(self.spaces.signals, time_step.info)
