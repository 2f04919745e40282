"""pgx's games in self-play. One compiled call makes a move in every game."""

from collections.abc import Sequence
from typing import Any, override

import jax
import numpy as np

from policygrad.envs.multi_agent.batch import AgentEnvs
from policygrad.errors import InputError
from policygrad.fork_guard import check_not_forked
from policygrad.maths.arrays import select
from policygrad.spaces import Spaces

# A linear congruential generator with a full period of 2**32, for games without a given seed.
SEED_MULTIPLIER = np.uint32(1664525)
SEED_INCREMENT = np.uint32(1013904223)


class PgxGames(AgentEnvs):
    """A batch of pgx games. Its state is one (game state, random key) pair for each game."""

    def __init__(
        self, name: str, spaces: Spaces, time_limit: int | None, envs: Sequence[Any]
    ) -> None:
        """Create the batch. `envs` holds the same stateless game once for each copy."""
        check_not_forked()
        super().__init__(name, spaces, time_limit, envs, is_owner=False)
        game = envs[0]

        def reset(state: Any, is_selected: Any, seed: Any) -> Any:
            key, reset_key = jax.random.split(jax.random.key(seed))
            new_state = (game.init(reset_key), key)
            return select(is_selected, new_state, state) if state else new_state

        def step(state: Any, is_selected: Any, action: Any) -> Any:
            game_state, key = state
            key, step_key = jax.random.split(key)
            return select(is_selected, (game.step(game_state, action, step_key), key), state)

        self._reset_selected = jax.jit(jax.vmap(reset))
        self._step_selected = jax.jit(jax.vmap(step))
        self._seeds = np.zeros(len(envs), np.uint32)
        self._state = self._reset_selected(None, None, self._seeds.copy())

    @override
    def _reset_games(self, game_indices: np.ndarray, seeds: list[int | None]) -> None:
        next_seeds = self._seeds[game_indices] * SEED_MULTIPLIER + SEED_INCREMENT
        self._seeds[game_indices] = [
            next_seed if seed is None else seed
            for seed, next_seed in zip(seeds, next_seeds, strict=True)
        ]
        is_selected = self._to_game_mask(game_indices)
        self._state = self._reset_selected(self._state, is_selected, self._seeds.copy())
        self._store_turns(game_indices)

    @override
    def _apply_moves(self, game_indices: np.ndarray, is_moving: np.ndarray) -> None:
        # At most one agent of a game moves, so the sum selects its action.
        agent_actions = self._pending_actions[:, 0] * is_moving
        actions = agent_actions.reshape(-1, self.n_agents).sum(1, dtype=np.int32)
        self._state = self._step_selected(self._state, self._to_game_mask(game_indices), actions)
        game_state = self._state[0]
        rewards = np.asarray(game_state.rewards)[game_indices]
        terminated = np.asarray(game_state.terminated)[game_indices]
        truncated = np.asarray(game_state.truncated)[game_indices]
        self._pending_rewards.reshape(-1, self.n_agents)[game_indices] += rewards
        if terminated.any():
            self._end_agents(self._get_env_indices(game_indices[terminated]), terminated=True)
        self._store_turns(game_indices[~terminated])
        self.buffer.has_turn[self._get_env_indices(game_indices[truncated])] = False

    @override
    def _call(self, method: str, args: tuple, kwargs: dict) -> list[Any]:
        raise InputError(f"call_envs needs envs with a state, and {self.name} is pure functions.")

    def _store_turns(self, game_indices: np.ndarray) -> None:
        """Give the turn to the current player of each game, with its observation and mask."""
        game_state = self._state[0]
        players = np.asarray(game_state.current_player)[game_indices]
        env_indices = game_indices * self.n_agents + players
        self.buffer.has_turn[env_indices] = True
        policy_inputs = game_state.observation, game_state.legal_action_mask
        for stored, values in zip(self.buffer.policy_inputs, policy_inputs, strict=True):
            stored[env_indices] = np.asarray(values)[game_indices]

    def _to_game_mask(self, game_indices: np.ndarray) -> np.ndarray:
        """Return a boolean array over all games that is true at `game_indices`."""
        return np.bincount(game_indices, minlength=len(self.envs)) > 0
