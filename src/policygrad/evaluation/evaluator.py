"""Scoring a policy on fresh episodes of envs that the host steps."""

import contextlib
from collections.abc import Callable
from typing import Any

from policygrad.collectors.episode_player import EpisodePlayer, warn_of_unseen_keys
from policygrad.envs.source import EnvSource
from policygrad.envs.vector.batch import EnvBatch, LateMaskError
from policygrad.errors import EnvError
from policygrad.evaluation.host_episodes import play_games
from policygrad.evaluation.policies import AgentPolicy, HostPolicy, RulePolicy
from policygrad.evaluation.scores import draw_episode_seeds
from policygrad.inference.actor import Actor
from policygrad.inference.constant_features import ConstantFeatureCheck
from policygrad.random_streams import Stream, create_generator
from policygrad.settings.config import Config


class Evaluator:
    """Scores policies on host envs, which it keeps between evaluations.

    Args:
        source: The env.
        config: Gives `frame_stack`, `episode_cap` and the tracked `info` keys.
        n_workers: The worker processes that step the envs.
        is_sequential: If true, one copy of the env plays every episode.
    """

    def __init__(
        self, source: EnvSource, config: Config, n_workers: int = 0, is_sequential: bool = False
    ) -> None:
        self.source = source.with_signals(config.tracked_info.keys)
        self._config = config
        self._n_workers = n_workers
        # A user's env may advance with each reset, as through the days of a data set. Copies would
        # all play the first days.
        self._max_env_count = source.adapter.max_parallel_episodes
        if is_sequential or not source.is_built_in:
            self._max_env_count = 1
        elif not source.adapter.is_stateless:  # making an env can take long
            self._max_env_count = min(self._max_env_count, config.n_envs)
        self._envs: EnvBatch | None = None
        self._first_start: tuple[int, bytes] | None = None  # a seed, and what a new copy showed
        self._needs_new_copies: bool | None = None

    def evaluate(
        self,
        actor: Actor,
        n_episodes: int,
        seed: int,
        deterministic: bool,
        feature_check: ConstantFeatureCheck | None = None,
    ) -> dict[str, Any]:
        """Return the scores of `actor`, and report varied features to any `feature_check`.

        `n_episodes`, `seed` and `deterministic` are as in `Trainer.evaluate`.
        """
        rng = None if deterministic else create_generator(seed, Stream.EVALUATION, 1)
        return self.evaluate_policy(AgentPolicy(actor, rng, feature_check), n_episodes, seed)

    def evaluate_policy(self, policy: HostPolicy, n_episodes: int, seed: int) -> dict[str, Any]:
        """Return the scores of any `policy` over `n_episodes`.

        One `seed` gives all the same episodes.
        """
        if self._needs_new_copies:
            self.close()
        game_count = -(-n_episodes // self.source.spaces.n_agents)
        is_new = self._envs is None
        envs = self._open(game_count)
        player = EpisodePlayer(envs, self._config.episode_cap, whole_games=True)
        tracked = self._config.tracked_info
        try:
            self.source.replay_calls(envs)
            player.queue_seeds(draw_episode_seeds(seed, game_count))
            if self._needs_fresh_copy(envs, seed, is_new):
                return self.evaluate_policy(policy, n_episodes, seed)
            episodes = play_games(player, policy.bind(envs), game_count, tracked.is_summed)
            if tracked.keys:
                info = envs.take_info()
                missing_keys = set(tracked.keys) - info.keys()
                if missing_keys:
                    warn_of_unseen_keys(envs.name, missing_keys, info)
        except LateMaskError:
            self.close()
            self.source = self.source.with_late_masks()
            return self.evaluate_policy(policy, n_episodes, seed)
        finally:
            if envs.is_broken:
                self.close()
        return episodes.summarize(tracked)

    def close(self) -> None:
        """Close the envs. The next evaluation makes new ones."""
        envs = self._envs
        self._envs = None
        if envs:
            envs.close()

    def _needs_fresh_copy(self, envs: EnvBatch, seed: int, is_new: bool) -> bool:
        """Return whether a used copy starts differently for `seed` than it did when new."""
        start = seed, b"".join(x[0].tobytes() for x in envs.buffer.observation)
        first = self._first_start = self._first_start or start
        if first[0] != seed or first == start or self.source.factory is None:
            return False
        # If a new copy differs too, the env draws from something that no seed sets.
        self._needs_new_copies = not is_new and self._needs_new_copies is None
        return self._needs_new_copies

    def _open(self, game_count: int) -> EnvBatch:
        """Return envs, as many as play `game_count` games in the fewest equal rounds."""
        source = self.source
        round_count = -(-game_count // self._max_env_count)
        size = source.fixed_size or -(-game_count // round_count)
        if self._envs is None or self._envs.size != size * source.spaces.n_agents:
            self.close()
            try:
                self._envs = source.open_batch(
                    size, self._config.frame_stack, self._n_workers, self._config.episode_cap
                )
            except EnvError as error:
                hint = "Evaluation needs a copy of its own; if a process can hold only one, pass "
                hint += "n_workers equal to n_envs."
                raise EnvError(f"{str(error).rstrip('.')}. {hint}") from error.__cause__
        return self._envs


def create_rule_scorer(
    rule: Any, description: str, source: EnvSource, config: Config
) -> Callable[[int, int], dict[str, Any]]:
    """Return a function from an episode count and a seed to the scores of `rule` on `source`.

    `description` begins each error message, as in "The rule". `config` is as for `Evaluator`.
    """
    policy = RulePolicy(rule, description, source.agent_ids)
    evaluator = Evaluator(source, config, is_sequential=True)

    def score_rule(n_episodes: int, seed: int) -> dict[str, Any]:
        # An env may change with each reset, so each call gets a new one, as an agent does.
        is_reusable = source.adapter.is_stateless
        with contextlib.nullcontext() if is_reusable else contextlib.closing(evaluator):
            return evaluator.evaluate_policy(policy, n_episodes, seed)

    return score_rule
