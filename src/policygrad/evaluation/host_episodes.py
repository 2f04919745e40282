"""Playing and scoring whole episodes on envs that the host steps."""

import numpy as np

from policygrad.collectors.buffer import Act
from policygrad.collectors.episode_player import EpisodePlayer
from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.evaluation.scores import EpisodeResults
from policygrad.maths.episode_tracker import (
    PARTIAL,
    STATUS,
    EpisodeScores,
    EpisodeTracker,
    Timeline,
    accumulate_in_numpy,
)

MAX_BUFFERED_STEPS = 256


def play_games(
    player: EpisodePlayer, act: Act, game_count: int, is_summed: np.ndarray
) -> EpisodeResults:
    """Play the queued games, and return their episodes in the order of the games' seeds.

    With one agent, a game is an episode. Of n envs, env i plays games i, i + n, and so on.

    Args:
        player: Its envs have the games' seeds queued.
        act: The policy.
        game_count: The number of games.
        is_summed: For each tracked `info` key, whether to sum it or to keep its last value.
    """
    envs = player.envs
    step_buffer = envs.buffer
    env_count = envs.size // envs.spaces.n_agents
    games = np.arange(envs.size) // envs.spaces.n_agents
    scorer = _StepScorer(step_buffer, is_summed)
    parts = []
    for active in player.play(quotas=-((games - game_count) // env_count), act=act):
        scores = scorer.add_step(active)
        if scores is not None:
            # Another policy played a part of a partial game.
            env_indices = np.flatnonzero(
                scores.has_ended[-1] & (step_buffer.outcome[:, STATUS] != PARTIAL)
            )
            parts.append(
                (games[env_indices], env_indices, *(x[-1, env_indices] for x in scores[1:-1]))
            )
        if step_buffer.has_flags:
            games[active & step_buffer.get_finished_envs(whole_games=True)] += env_count
    episode_games, env_indices, *columns = map(np.concat, zip(*parts, strict=True))
    order = np.lexsort((env_indices, episode_games))
    return EpisodeResults(*(column[order] for column in columns))


class _StepScorer:
    """Buffers steps, and passes them to the tracker when one may have ended an episode."""

    def __init__(self, step_buffer: StepBuffer, is_summed: np.ndarray) -> None:
        self._step_buffer = step_buffer
        self._is_summed = is_summed
        self._tracker = EpisodeTracker(np.zeros((len(step_buffer.reward), 2 + len(is_summed))))
        self._rewards = np.zeros((MAX_BUFFERED_STEPS, *step_buffer.reward.shape))
        self._is_step = np.zeros(self._rewards.shape, bool)
        self._is_active = np.zeros(self._rewards.shape, bool)
        self._info = np.zeros((MAX_BUFFERED_STEPS, *step_buffer.signals.shape))
        self._row_count = 0

    def add_step(self, active: np.ndarray) -> EpisodeScores | None:
        """Add the step of the `active` envs.

        Return scores whose last row may end episodes, or None.
        """
        step_buffer = self._step_buffer
        row = self._row_count
        self._row_count += 1
        self._rewards[row] = step_buffer.reward
        self._is_active[row] = self._is_step[row] = active
        if self._info.size:
            self._info[row] = step_buffer.signals
        may_have_ended = False
        if step_buffer.has_flags:
            self._is_step[row] &= ~step_buffer.skipped
            may_have_ended = bool(step_buffer.done.any() or step_buffer.outcome[:, STATUS].any())
        return self._flush() if may_have_ended or self._row_count == MAX_BUFFERED_STEPS else None

    def _flush(self) -> EpisodeScores:
        """Pass the buffered steps to the tracker, and return its scores."""
        rows = slice(self._row_count)
        self._row_count = 0
        is_step = self._is_step[rows]
        is_active = self._is_active[rows]
        done = np.zeros_like(is_step)
        done[-1] = self._step_buffer.done & is_step[-1]
        outcome = np.zeros((len(done), *self._step_buffer.outcome.shape))
        outcome[-1] = self._step_buffer.outcome * is_active[-1, :, None]
        rewards = np.where(is_active, self._rewards[rows], 0)
        timeline = Timeline(rewards, is_step, done, outcome, self._info[rows])
        self._tracker, scores = self._tracker.update(timeline, self._is_summed, accumulate_in_numpy)
        return scores
