"""Multi-agent games as an `EnvBatch` with one slot for each agent of each game.

An agent's step lasts from its move until its next turn or the end of its episode, and includes all
reward in between. Its slot reports the step only then. Until then the slot keeps the agent's last
observation and is marked as skipped, like the slot of an agent that is not in the game.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, override

import numpy as np

from policygrad.envs.vector.batch import EnvBatch
from policygrad.envs.vector.rewards import check_rewards
from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.maths.episode_tracker import CAPPED, ENDED, STATUS
from policygrad.spaces import Spaces


class AgentEnvs(EnvBatch):
    """Base class of game batches. The slot of an agent is `game_index * n_agents + agent_index`.

    A game is truncated after `time_limit` of its steps.
    """

    skips_steps = True

    def __init__(
        self,
        name: str,
        spaces: Spaces,
        time_limit: int | None,
        envs: Sequence[Any],
        is_owner: bool,
        buffer: StepBuffer | None = None,
    ) -> None:
        super().__init__(name, spaces, time_limit, envs, is_owner, buffer)
        self.n_agents = spaces.n_agents
        # Whether each agent has made a move whose step has not been reported yet.
        self._has_moved = np.zeros(self.size, bool)
        self._has_ended = np.zeros(self.size, bool)
        self._has_ended_before_move = np.zeros(self.size, bool)
        self._outcomes = np.zeros_like(self.buffer.outcome)
        self._pending_actions = np.zeros_like(self.buffer.action)
        self._pending_rewards = np.zeros(self.size)
        self._game_lengths = np.zeros(len(envs), int)
        self._seed_queues: list[list[int]] | None = None

    @abstractmethod
    def _reset_games(self, game_indices: np.ndarray, seeds: list[int | None]) -> None:
        """Reset the given games. Store the observations of the first agents, and set `has_turn`."""

    @abstractmethod
    def _apply_moves(self, game_indices: np.ndarray, is_moving: np.ndarray) -> None:
        """Apply `_pending_actions` in the given games, for the slots where `is_moving` is true.

        Add to `_pending_rewards`, store the observations of the agents with the next turn, set
        their `has_turn`, and call `_end_agents` for those that end. A game is over if no agent has
        a turn.
        """

    def _end_agents(self, env_indices: np.ndarray, terminated: Any, outcome: Any = 0) -> None:
        """End the episodes of the agents at `env_indices`, including any that have not moved."""
        self._outcomes[env_indices] = outcome
        self._has_ended_before_move[env_indices] |= (
            ~self._has_moved[env_indices] & ~self._has_ended[env_indices]
        )
        self._has_ended[env_indices] = True
        moved_indices = env_indices[self._has_moved[env_indices]]
        self.buffer.store_final_observations(moved_indices)
        flags = self.buffer.terminated if terminated else self.buffer.truncated
        flags[moved_indices] = True

    @override
    def _reset_with_queues(self, queues: list[list[int]]) -> None:
        self._seed_queues = [queue[::-1] for queue in queues[:: self.n_agents]]
        self._reset(None)

    @override
    def _reset(self, seeds: Sequence[int] | None) -> None:
        # A slot whose agent has had no turn yet must still hold a valid network input.
        inputs = self.spaces.observations.inputs
        for array, input_spec in zip(self.buffer.observation, inputs, strict=True):
            array[:] = np.reshape(input_spec.starts, input_spec.shape) if input_spec.starts else 0
        game_seeds = seeds and list(seeds[:: self.n_agents])
        self._restart_games(np.arange(len(self._game_lengths)), game_seeds)

    @override
    def _step(self, action: np.ndarray, active: np.ndarray | None) -> None:
        buffer = self.buffer
        is_active = np.ones(self.size, bool) if active is None else active
        is_playing = is_active[:: self.n_agents]
        is_moving = buffer.has_turn & is_active
        self._pending_actions[is_moving] = action[is_moving]
        self._has_moved |= is_moving
        buffer.has_turn &= ~is_moving
        self._game_lengths += is_playing
        self._apply_moves(np.flatnonzero(self._reduce_any_by_game(is_moving)), is_moving)

        is_over = is_playing & ~self._reduce_any_by_game(buffer.has_turn)
        is_capped = is_playing & ~is_over & (self._game_lengths == self.time_limit)
        is_over |= is_capped
        is_unfinished = is_over.repeat(self.n_agents) & self._has_moved & ~buffer.done
        if is_unfinished.any():
            self._end_agents(np.flatnonzero(is_unfinished), terminated=False)
            self._outcomes[is_unfinished & is_capped.repeat(self.n_agents), STATUS] = CAPPED
        self._report_steps(self._has_ended_before_move & is_active)
        buffer.game_over[:] = is_over.repeat(self.n_agents)[:, None]
        if is_over.any():
            self._restart_games(np.flatnonzero(is_over), None)

    def _report_steps(self, has_ended_before_move: np.ndarray) -> None:
        """Write the steps whose reward is complete to the buffer, and mark the rest as skipped."""
        buffer = self.buffer
        is_complete = self._has_moved & (buffer.done | buffer.has_turn)
        is_reported = is_complete | has_ended_before_move
        has_ended = buffer.done | has_ended_before_move
        buffer.skipped[:] = ~is_complete
        buffer.reward[:] = check_rewards(np.where(is_reported, self._pending_rewards, 0))
        buffer.action[:] = self._pending_actions
        if has_ended.any():
            buffer.outcome[has_ended] = self._outcomes[has_ended]
            buffer.outcome[has_ended_before_move, STATUS] = ENDED
            self._has_ended_before_move &= ~has_ended_before_move
        self._pending_rewards[is_reported] = 0
        self._has_moved &= ~is_complete

    def _restart_games(self, game_indices: np.ndarray, seeds: Sequence[int | None] | None) -> None:
        """Clear the given games' agents, and reset each game unless its seed queue is empty."""
        env_indices = self._get_env_indices(game_indices)
        for flags in (
            self.buffer.has_turn,
            self._has_moved,
            self._has_ended,
            self._has_ended_before_move,
        ):
            flags[env_indices] = False
        self._pending_rewards[env_indices] = 0
        self._game_lengths[game_indices] = 0
        if self._seed_queues is not None:
            has_seed = [bool(self._seed_queues[game_index]) for game_index in game_indices]
            game_indices = game_indices[has_seed]
            seeds = [self._seed_queues[game_index].pop() for game_index in game_indices]
        self._reset_games(game_indices, list(seeds or [None] * len(game_indices)))

    def _get_env_indices(self, game_indices: np.ndarray) -> np.ndarray:
        """Return the slots of all agents of the given games."""
        return (game_indices[:, None] * self.n_agents + np.arange(self.n_agents)).ravel()

    def _reduce_any_by_game(self, flags: np.ndarray) -> np.ndarray:
        """Return, for each game, whether the flag of any of its agents is set."""
        return flags.reshape(-1, self.n_agents).any(1)
