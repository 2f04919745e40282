"""Finding out, by random play, whether self-play scores of a game say anything."""

import warnings

import numpy as np

from policygrad.collectors.buffer import Act
from policygrad.envs.source import EnvSource
from policygrad.envs.vector.batch import EnvBatch
from policygrad.errors import PolicygradWarning
from policygrad.evaluation.evaluator import Evaluator
from policygrad.settings.config import Config

# The first, short round rules out most games.
GAME_COUNTS = (4, 32)
EPISODE_CAP = 1000


class RandomPolicy:
    """Takes any legal action."""

    def bind(self, envs: EnvBatch) -> Act:
        """Return a function that samples uniformly among the legal actions of `envs`."""
        rng = np.random.default_rng(0)
        return lambda: envs.spaces.actions.sample_uniform(rng, envs.size, envs.buffer.mask)


def is_constant_sum(source: EnvSource) -> bool:
    """Return whether the agents' returns in `source` vary, while their sum is constant."""
    agent_count = source.spaces.n_agents
    if agent_count == 1:
        return False
    evaluator = Evaluator(source, Config(episode_cap=EPISODE_CAP))
    try:
        for game_count in GAME_COUNTS:
            with warnings.catch_warnings(action="ignore", category=PolicygradWarning):
                scores = evaluator.evaluate_policy(RandomPolicy(), game_count * agent_count, 0)
            if scores["n_episodes"] != game_count * agent_count:
                return False
            returns = np.reshape(scores["returns"], (game_count, agent_count))
            return_range = np.ptp(returns, axis=0).max()
            if np.ptp(returns.sum(axis=1)) > 1e-3 * return_range:
                return False
    finally:
        evaluator.close()
    return bool(return_range)


def warn_if_constant_sum(source: EnvSource) -> None:
    """Warn if `source` is constant-sum, where self-play cannot tell two policies apart."""
    if is_constant_sum(source):
        warnings.warn(
            f"The returns of {source.name} have a constant sum, so every policy gets the same "
            "mean against itself. To compare policies, pass env=against_random(game).",
            PolicygradWarning,
            stacklevel=1,
        )
