"""One player of a pgx game as a compiled env, with random opponents."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces


class PgxSeat:
    """A `CompiledEnv` for one player of a pgx game. The others make random legal moves.

    Its state is (game state, the player's id, reward received before the player's first move).

    Attributes:
        inner_env: The pgx game.
        seat: The player's position in the turn order, from 0. None samples it for each episode.
    """

    def __init__(self, game: Any, seat: int | None = None) -> None:
        self.inner_env = game
        self.seat = seat
        self.name = str(game.id)
        game_state = jax.eval_shape(game.init, jax.random.key(0))
        shape = game_state.observation.shape
        self.observation_space: spaces.Space
        if game_state.observation.dtype == bool:
            self.observation_space = spaces.Box(0, 1, shape, np.bool_)
        else:
            self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)
        self.action_space = spaces.Discrete(game_state.legal_action_mask.shape[0])

    def reset(self, key: Any) -> tuple[Any, Any]:
        """Start a game from `key`. Return the state and observation at the player's first turn."""
        keys = jax.random.split(key, 3)
        player_count = self.inner_env.num_players
        game_state = self.inner_env.init(keys[0])
        seat = jax.random.randint(keys[1], (), 0, player_count) if self.seat is None else self.seat
        player = (game_state.current_player + seat) % player_count
        game_state, reward = self._play_until_turn(keys[2], game_state, player, jnp.float32(0))
        return (game_state, player, reward), game_state.observation

    def step(self, key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        """Apply `action` to `state`, play the opponents with `key`, and return the transition."""
        game_state, player, pending_reward = state
        move_key, opponent_key = jax.random.split(key)
        # A game that ended before the player's first turn ignores the action and adds no reward.
        game_state = self.inner_env.step(game_state, action, move_key)
        reward = pending_reward + game_state.rewards[player]
        game_state, reward = self._play_until_turn(opponent_key, game_state, player, reward)
        state = (game_state, player, 0 * pending_reward)
        return state, game_state.observation, reward, game_state.terminated, game_state.truncated

    def action_mask(self, state: Any) -> Any:
        """Return the legal actions in `state`."""
        return state[0].legal_action_mask

    def _play_until_turn(self, key: Any, state: Any, player: Any, reward: Any) -> tuple[Any, Any]:
        """Play random opponent moves. Return the game state, and `reward` plus the player's."""

        def is_opponent_turn(carry: tuple[Any, ...]) -> Any:
            _, state, _ = carry
            return (state.current_player != player) & ~state.terminated & ~state.truncated

        def play_random_move(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            key, state, reward = carry
            key, action_key, step_key = jax.random.split(key, 3)
            logits = jnp.where(state.legal_action_mask, 0, -np.inf)
            action = jax.random.categorical(action_key, logits)
            state = self.inner_env.step(state, action, step_key)
            return key, state, reward + state.rewards[player]

        if self.inner_env.num_players == 1:
            return state, reward
        return jax.lax.while_loop(is_opponent_turn, play_random_move, (key, state, reward))[1:]
