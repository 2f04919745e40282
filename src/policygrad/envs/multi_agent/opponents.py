"""Random opponents, as a fixed baseline for a game that is learned by self-play."""

from collections.abc import Callable
from functools import partial
from typing import Any

from policygrad.envs.jax.pgx import PgxSeat
from policygrad.envs.layers import is_from
from policygrad.envs.multi_agent.seat import PettingZooSeat
from policygrad.errors import InputError
from policygrad.settings.model import validate_integer


def against_random(game: Any, seat: int | None = None) -> Any:
    """Return a single-agent env for one player of a game, whose opponents make random legal moves.

    Args:
        game: A pgx or PettingZoo env, or a class or function that creates one.
        seat: The player's index, where 0 is pgx's first player to move, or the first of
            `possible_agents`. By default each episode samples one.

    Returns:
        The env, or a function that creates it if `game` is a class or function.

    Raises:
        InputError: If `game` is from another library, or `seat` is out of range.
    """
    if isinstance(game, type) or (callable(game) and not hasattr(game, "step")):
        return partial(_make_against_random, game, seat)
    is_pgx = is_from(game, "pgx.")
    if not (is_pgx or is_from(game, "pettingzoo.")):
        raise InputError(f"against_random needs a game of pgx or PettingZoo; got {game!r:.80}.")
    player_count = game.num_players if is_pgx else len(game.possible_agents)
    seat = None if seat is None else validate_integer("seat", seat, 0, player_count - 1)
    return PgxSeat(game, seat) if is_pgx else PettingZooSeat(game, seat)


def apply_wrapper_to_game(wrapper: Callable[[Any], Any], env: Any) -> Any:
    """Return `env` with `wrapper` applied, to the inner game if `env` is from `against_random`."""
    if isinstance(env, PettingZooSeat | PgxSeat):
        return against_random(wrapper(env.inner_env), env.seat)
    return wrapper(env)


def get_game_factory(env: Any) -> Any:
    """Return the function that was given to `against_random` to make `env`, or else `env`."""
    is_seat_factory = isinstance(env, partial) and env.func is _make_against_random
    return env.args[0] if is_seat_factory else env


def _make_against_random(game_factory: Any, seat: int | None, **kwargs: Any) -> Any:
    """Create a game with `kwargs`, and return `against_random` of it."""
    return against_random(game_factory(**kwargs), seat)
