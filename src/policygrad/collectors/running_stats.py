"""The running statistics of a run: normalisers, episode scores and counters.

`docs/architecture.md` lists the steps to add a metric of every run.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from policygrad.maths.arrays import append_to_window, select
from policygrad.maths.episode_tracker import SUCCEEDED, EpisodeScores, EpisodeTracker, Timeline
from policygrad.maths.learner import Metrics
from policygrad.maths.rollout import Rollout
from policygrad.networks.arrays import Array, Scalar, pytree
from policygrad.networks.scaling import Normalizer
from policygrad.normalization.normalizers import RewardScale, update_statistics
from policygrad.random_streams import INTERNAL_KEY_IMPL, USER_KEY_IMPL
from policygrad.settings.config import TrackedInfo

# The episodes behind `mean_reward`.
EPISODE_WINDOW = 100
# A length of 0 marks an empty row of a window, so an episode without steps is stored with this.
MIN_STORED_LENGTH = 1e-30
NO_INFO = TrackedInfo(sums=(), finals=())
# `current_reward` averages the newest episodes that cover this many steps, within these counts.
CURRENT_STEPS = 4096
MIN_CURRENT_EPISODES = 8
MAX_CURRENT_EPISODES = 128
# Timesteps are counted in two int32 digits of this base, since a run can exceed 2**31.
DIGIT_BASE = 2**24
# The columns of `RunningStats.unfinished`. `recent` and `latest` begin with the first two.
RETURN, LENGTH, REWARD_TRACE = range(3)


class StatsUpdate(NamedTuple):
    """The result of `RunningStats.update`.

    Attributes:
        stats: The statistics after the rollout.
        reward: The rewards to learn from.
        step_numbers: The number of each step in its episode, from 1.
        outlier_distance: The largest distance of any value; above 1, it is an outlier.
    """

    stats: RunningStats
    reward: Array
    step_numbers: jax.Array
    outlier_distance: jax.Array


@pytree
class EpisodeInfo:
    """Tracked `info` values. In both arrays, a last column counts the steps that they cover."""

    unfinished: Array  # [env, key]
    recent: Array  # [episode, key], oldest first


@pytree
class RunningStats:
    """Everything that an update changes besides the agent and its carries.

    Attributes:
        normalizer: The statistics of each array of an observation.
        is_frozen: 1 if `normalizer` is no longer updated.
        reward_scale: The statistics of returns.
        unfinished: [env, 3], the return, length and reward trace of the episodes in progress.
        steps_since_done: [env], less than the episode's length once a life is lost.
        recent: [window, 3], the return, length and success of the newest episodes, oldest first.
        latest: [episode, env, 2], the return and length of each env's newest, oldest first.
        has_success_info: 1 once an episode has reported whether it succeeded.
        timestep_digits: The timesteps, as two digits of `DIGIT_BASE`.
        next_n_episodes: The size of the next batch of whole episodes.
        next_to_stagger: The next group of envs to restart, or 0; see `training/staggering.py`.
        key_data: The random stream of the updates.
        info: The values of `info_sums` and `info_finals`, or None without any.
    """

    normalizer: Normalizer
    is_frozen: Any
    reward_scale: RewardScale
    unfinished: Array
    steps_since_done: Array
    recent: Array
    latest: Array
    has_success_info: Any
    timestep_digits: Array
    next_n_episodes: Array
    next_to_stagger: Any
    key_data: Array
    info: EpisodeInfo | None

    @classmethod
    def create(
        cls,
        normalizer: Normalizer,
        n_envs: int,
        key_data: Array,
        tracked: TrackedInfo,
        has_agents: bool = False,
    ) -> RunningStats:
        """Return the statistics before the first step.

        Args:
            normalizer: The initial observation statistics.
            n_envs: The rollout's columns, one for each agent.
            key_data: The random stream of the updates.
            tracked: The `info` keys to track.
            has_agents: Whether the window must hold whole games, so that no agent counts more.
        """
        window = -(-EPISODE_WINDOW // n_envs) * n_envs if has_agents else EPISODE_WINDOW
        info = None
        if tracked.keys:
            width = len(tracked.keys) + 1
            info = EpisodeInfo(
                unfinished=np.zeros((n_envs, width), np.float32),
                recent=np.zeros((window, width), np.float32),
            )
        return cls(
            normalizer=normalizer,
            is_frozen=np.float32(0),
            reward_scale=RewardScale.create_identity(),
            unfinished=np.zeros((n_envs, 3), np.float32),
            # It is read as at most the episode's length, so this stands for no lost life.
            steps_since_done=np.full(n_envs, 2**30, np.float32),
            recent=np.zeros((window, 3), np.float32),
            latest=np.zeros((-(-MAX_CURRENT_EPISODES // n_envs), n_envs, 2), np.float32),
            has_success_info=np.float32(0),
            timestep_digits=np.zeros(2, np.int32),
            next_n_episodes=np.array(n_envs, np.int32),
            next_to_stagger=np.int32(0),
            key_data=key_data,
            info=info,
        )

    @property
    def timesteps(self) -> Array:
        """The steps so far as a float32, which schedules read."""
        return self.timestep_digits[0].astype(jnp.float32) * DIGIT_BASE + self.timestep_digits[1]

    def split_key(self) -> tuple[RunningStats, jax.Array]:
        """Return the statistics with an advanced random stream, and a key for the algorithm."""
        stream = jax.random.wrap_key_data(jnp.asarray(self.key_data), impl=INTERNAL_KEY_IMPL)
        kept, used = jax.random.key_data(jax.random.split(stream))
        return replace(self, key_data=kept), jax.random.wrap_key_data(used, impl=USER_KEY_IMPL)

    def update(self, rollout: Rollout, config: Any) -> StatsUpdate:
        """Return the statistics after the raw `rollout`, and its rewards under `config`."""
        real = rollout.real
        earlier_steps = jnp.minimum(self.steps_since_done, self.unfinished[:, LENGTH])
        increments = jnp.ones_like(rollout.reward).at[0].add(earlier_steps)
        step_numbers = rollout.sum_forward(increments, 1.0)
        scale = self.reward_scale
        reward = rollout.reward
        trace = jnp.zeros_like(reward)
        distance = jnp.float32(0)
        if config.normalize_rewards:
            # Rewards do not affect acting, so their scale can include this batch.
            scale, reward, distance = scale.clip_outliers(reward, real)
            squares, trace = self._compute_added_squares(
                rollout.with_reward(reward), step_numbers, config.gamma, scale.unit
            )
            scale = scale.update(squares, real)
            reward = reward / scale.scale
        normalizer = []
        for index, scaling in enumerate(self.normalizer):
            if scaling is not None:
                updated, distances = update_statistics(scaling, rollout.observation, index, real)
                scaling = select(self.is_frozen > 0, scaling, updated)
                distance = jnp.maximum(distance, distances.max() * (1 - self.is_frozen))
            normalizer.append(scaling)
        overflow, low_digit = jnp.divmod(self.timestep_digits[1] + rollout.n_steps, DIGIT_BASE)
        stats = self._track_episodes(rollout, config.tracked_info if self.info else NO_INFO)
        last_trace = _get_unfinished(rollout, trace, self.unfinished[:, REWARD_TRACE])
        stats = replace(
            stats,
            normalizer=tuple(normalizer),
            reward_scale=scale,
            unfinished=jnp.asarray(stats.unfinished).at[:, REWARD_TRACE].set(last_trace),
            steps_since_done=_get_unfinished(rollout, step_numbers, earlier_steps),
            timestep_digits=jnp.stack([self.timestep_digits[0] + overflow, low_digit]).astype(
                jnp.int32
            ),
        )
        return StatsUpdate(stats, reward, step_numbers, distance)

    def compute_metrics(self, tracked: TrackedInfo) -> tuple[Metrics, jax.Array]:
        """Return the episode metrics, with those of `tracked`, and the episodes in
        `current_reward`.

        The metrics are NaN until an episode has finished.
        """
        returns, lengths, successes = self.recent.T
        count = (lengths > 0).sum()
        mean = returns.sum() / count
        variance = jnp.where(lengths > 0, (returns - mean) ** 2, 0).sum() / count
        current_total, current_count = self._sum_current_returns()
        metrics: Metrics = {
            "mean_reward": mean,
            "std_reward": jnp.sqrt(variance),
            "mean_length": lengths.sum() / count,
            "success_rate": jnp.where(self.has_success_info > 0, successes.sum() / count, jnp.nan),
            "current_reward": jnp.where(current_count > 0, current_total / current_count, mean),
        }
        if self.info:
            info_means = self.info.recent[:, :-1].sum(0) / (self.info.recent[:, -1] > 0).sum()
            metrics |= dict(zip(tracked.metric_names, info_means, strict=True))
        return metrics, current_count

    def _sum_current_returns(self) -> tuple[jax.Array, jax.Array]:
        """Return the sum and count of the newest returns, equally many from each env.

        Short episodes end first, so the newest overall would be biased towards them.
        """
        returns, lengths = jnp.unstack(self.latest[::-1], axis=-1)  # the newest first
        episode_counts = (lengths > 0).sum(0)
        step_counts = lengths.sum(1)
        is_playing = (episode_counts > 0) | (self.unfinished[:, LENGTH] > 0)
        env_count = is_playing.sum()
        ages = jnp.arange(len(step_counts))
        is_used = jnp.cumsum(step_counts) - step_counts < CURRENT_STEPS
        is_used |= ages * env_count < MIN_CURRENT_EPISODES
        is_used &= ages < jnp.where(is_playing, episode_counts, MAX_CURRENT_EPISODES).min()
        return jnp.where(is_used[:, None], returns, 0).sum(), is_used.sum() * env_count

    def _compute_added_squares(
        self, rollout: Rollout, step_numbers: jax.Array, gamma: Scalar, unit: Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return what each reward adds to Σₜ (Gₜ / unit)², and the trace eₖ = Σₜ γᵏ⁻ᵗ·Gₜ.

        Reward k adds γᵏ⁻ᵗ·rₖ to each Gₜ before it, so the sum is known before the episode ends.
        """
        log_decay = 2 * jnp.log(gamma)
        geometric_sum = jnp.expm1(step_numbers * log_decay) / jnp.expm1(log_decay)
        terms = jnp.where(gamma < 1, geometric_sum, step_numbers) * rollout.reward
        first_terms = gamma * self.unfinished[:, REWARD_TRACE]
        trace = rollout.sum_forward(terms.at[0].add(first_terms), gamma)
        return jnp.asarray(rollout.reward / unit) * ((2 * trace - terms) / unit), trace

    def _track_episodes(self, rollout: Rollout, tracked: TrackedInfo) -> RunningStats:
        """Return the statistics with the episodes of `rollout`, in the order that they ended."""
        totals = self.unfinished[:, :REWARD_TRACE]
        if self.info:
            totals = jnp.hstack(
                [totals, jnp.where(totals[:, LENGTH:] > 0, self.info.unfinished, 0)]
            )
        timeline = _get_timeline(rollout, tracked)
        rows = rollout if rollout.timeline is None else replace(rollout, lengths=None)

        def accumulate(terms: Array, carries_over: Array) -> tuple[Array, Array]:
            return rows.solve_recurrence(terms, carries_over, reverse=False), rows.last_rows

        is_summed = np.append(tracked.is_summed, True)
        tracker, scores = EpisodeTracker(totals).update(timeline, is_summed, accumulate)
        episodes = jnp.dstack([scores.returns, jnp.maximum(scores.lengths, MIN_STORED_LENGTH)])
        with_success = jnp.dstack([episodes, scores.success_codes == SUCCEEDED])
        reports_success = (scores.has_ended & (scores.success_codes != 0)).any()
        unfinished = jnp.asarray(self.unfinished).at[:, :REWARD_TRACE].set(tracker.totals[:, :2])
        return replace(
            self,
            unfinished=unfinished,
            recent=_append_episodes(self.recent, scores.has_ended, with_success),
            latest=append_to_window(self.latest, scores.has_ended, episodes),
            has_success_info=jnp.maximum(self.has_success_info, reports_success),
            info=self.info and _track_info(self.info, tracker, scores),
        )


def _get_timeline(rollout: Rollout, tracked: TrackedInfo) -> Timeline:
    """Return the steps in the order of time. `info` has the tracked keys and a column of ones."""
    signals = rollout.signals or {}
    timeline = rollout.timeline
    if timeline is None:
        outcome = rollout.outcome
        if outcome is not None and rollout.lengths is not None:
            outcome = jnp.where(rollout.real[..., None], outcome, 0)
        timeline = Timeline(rollout.reward, rollout.real, rollout.done, outcome, None)
    elif timeline.info is not None:
        signals = dict(zip(sorted(signals), jnp.unstack(timeline.info, axis=-1), strict=True))
    if not tracked.keys:
        return replace(timeline, info=None)
    columns = [*(signals[key] for key in tracked.keys), jnp.ones_like(timeline.reward)]
    return replace(timeline, info=jnp.stack(columns, -1))


def _track_info(info: EpisodeInfo, tracker: EpisodeTracker, scores: EpisodeScores) -> EpisodeInfo:
    """Return `info` with the episodes in `scores` that were tracked from their start."""
    is_covered = scores.has_ended & (scores.info[..., -1] == scores.step_counts)
    values = jnp.asarray(scores.info).at[..., -1].max(MIN_STORED_LENGTH)
    return EpisodeInfo(tracker.totals[:, 2:], _append_episodes(info.recent, is_covered, values))


def _append_episodes(window: Array, has_ended: Array, values: Array) -> jax.Array:
    """Append the [time, env] `values` where `has_ended` to one window for all envs."""
    flat_values = values.reshape(has_ended.size, 1, -1)
    return append_to_window(window[:, None], has_ended.reshape(-1, 1), flat_values)[:, 0]


def _get_unfinished(rollout: Rollout, values: Array, previous: Array) -> jax.Array:
    """Return each env's last of `values`: 0 if that step was done, `previous` without a step."""
    last = rollout.last_rows, jnp.arange(len(previous))
    return jnp.where(rollout.real[0], jnp.where(rollout.done[last], 0, values[last]), previous)
