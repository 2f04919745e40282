"""The adapters of multi-agent games: PettingZoo and pgx."""

import math
from collections.abc import Sequence
from typing import Any, override

from policygrad.envs.jax.pgx import PgxSeat
from policygrad.envs.layers import is_from
from policygrad.envs.multi_agent.pettingzoo import PettingZooEnvs
from policygrad.envs.multi_agent.pettingzoo_api import PettingZooGame, get_agent_spaces
from policygrad.envs.multi_agent.pgx import PgxGames
from policygrad.envs.protocol import EnvAdapter, EnvDescription, FirstStep
from policygrad.envs.vector.batch import EnvBatch
from policygrad.envs.vector.masks import get_info_mask
from policygrad.spaces import Spaces

# In a short game, the usual gamma makes the critic learn mostly from its own estimates. So the
# default horizon, 1 / (1 - gamma), is the game length divided by HORIZONS_PER_GAME, where the
# length counts as at least MIN_GAME_LENGTH steps.
HORIZONS_PER_GAME = 2.5
MIN_GAME_LENGTH = 25


class PettingZooAdapter(EnvAdapter):
    """The adapter of PettingZoo's parallel and turn-based (AEC) envs."""

    worker_batch_class = PettingZooEnvs

    @override
    def accepts(self, env: Any) -> bool:
        return is_from(env, "pettingzoo.")

    @override
    def describe(self, env: Any) -> EnvDescription:
        agent_ids, observation_space, action_space = get_agent_spaces(env)
        game_length = getattr(env.unwrapped, "max_cycles", None) or math.inf
        gamma = 1 - HORIZONS_PER_GAME / max(game_length, MIN_GAME_LENGTH)
        return EnvDescription(
            name=_get_game_name(env),
            observation_space=observation_space,
            action_space=action_space,
            agent_ids=tuple(agent_ids),
            config_defaults={"gamma": gamma} if gamma < 0.99 else {},
        )

    @override
    def reset(self, env: Any) -> FirstStep:
        time_step = PettingZooGame(env).reset(seed=0)[-1]
        return FirstStep(time_step.observation, get_info_mask(time_step.info) is not None)

    @override
    def create_batch(
        self, name: str, spaces: Spaces, step_limit: int | None, envs: Sequence[Any], is_owner: bool
    ) -> EnvBatch:
        return PettingZooEnvs(name, spaces, step_limit, envs, is_owner)


class PgxAdapter(EnvAdapter):
    """The adapter of pgx games with several players, which are trained by self-play."""

    is_stateless = True
    max_parallel_episodes = 256

    @override
    def accepts(self, env: Any) -> bool:
        return is_from(env, "pgx.")

    @override
    def describe(self, env: Any) -> EnvDescription:
        seat = PgxSeat(env)
        agent_ids = tuple(range(env.num_players))
        return EnvDescription(seat.name, seat.observation_space, seat.action_space, agent_ids)

    @override
    def reset(self, env: Any) -> FirstStep:
        return FirstStep(observation=None, has_mask=True)

    @override
    def create_batch(
        self, name: str, spaces: Spaces, step_limit: int | None, envs: Sequence[Any], is_owner: bool
    ) -> EnvBatch:
        return PgxGames(name, spaces, step_limit, envs)


def _get_game_name(env: Any) -> str:
    """Return the name of a PettingZoo env. Its `str` needs `metadata`, which a user's may lack."""
    base_env = env.unwrapped
    return str(base_env) if hasattr(base_env, "metadata") else type(base_env).__name__
