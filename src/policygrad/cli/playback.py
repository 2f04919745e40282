"""Playing episodes on an env that renders them."""

from collections.abc import Callable
from dataclasses import replace

import gymnasium as gym
import numpy as np

from policygrad.cli.recorders import create_missing_renderer_error
from policygrad.collectors.episode_player import EpisodePlayer
from policygrad.envs.vector.batch import EnvBatch
from policygrad.errors import EnvError, InputError
from policygrad.evaluation.host_episodes import play_games
from policygrad.evaluation.policies import AgentPolicy
from policygrad.evaluation.scores import EpisodeResults
from policygrad.random_streams import Stream, create_generator
from policygrad.trainer import Trainer


def open_rendering_env(trainer: Trainer, render_mode: str) -> EnvBatch:
    """Return a batch with one copy of the env of `trainer`, created with `render_mode`.

    Raises:
        InputError: The env is not a Gymnasium env, or does not accept `render_mode`.
    """
    source = trainer.runner.open().source.with_signals(())
    if source.factory is None:
        raise InputError(f"{source.name} cannot be rendered. Give a Gymnasium env with --env.")
    factory = replace(source.factory, kwargs={**source.factory.kwargs, "render_mode": render_mode})
    config = trainer.config
    try:
        return replace(source, factory=factory).open_batch(
            1, config.frame_stack, episode_cap=config.episode_cap
        )
    except EnvError as error:
        raise InputError(
            f"{error}. To be rendered, an env must accept render_mode={render_mode!r}."
        ) from None


def play_game(
    trainer: Trainer, envs: EnvBatch, seed: int, is_greedy: bool, capture_frame: Callable[[], None]
) -> EpisodeResults:
    """Play one game, which in a single-agent env is one episode.

    Args:
        trainer: The agent.
        envs: A batch with one env.
        seed: The seed of the env's reset, and of any sampled actions.
        is_greedy: Whether to take the most probable action instead of sampling.
        capture_frame: Called in each state, including the first and the last.

    Returns:
        The return and length of each agent's episode.

    Raises:
        EnvError: The env raises.
    """
    rng = None if is_greedy else create_generator(seed, Stream.EVALUATION, 1)
    player = EpisodePlayer(envs, trainer.config.episode_cap, whole_games=True)
    try:
        player.queue_seeds([seed])
        choose_actions = AgentPolicy(trainer.runner.snapshot.policy, rng).bind(envs)

        def capture_and_act() -> np.ndarray:
            capture_frame()
            return choose_actions()

        results = play_games(player, capture_and_act, 1, is_summed=np.zeros(0, bool))
    except EnvError as error:
        if isinstance(error.__cause__, gym.error.DependencyNotInstalled):
            raise create_missing_renderer_error() from error
        raise
    capture_frame()
    return results
