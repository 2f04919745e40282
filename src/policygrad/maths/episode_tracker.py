"""The one definition of an episode's score. It runs on NumPy and on JAX arrays.

Training, evaluation, rules, teachers and studies all pass their steps through `EpisodeTracker`.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from policygrad.networks.arrays import Array, get_namespace, pytree

# The columns of an outcome, which is what the env reported when an episode ended. A column that it
# did not report is 0. RETURN and LENGTH are a monitor's, from before any wrapper changed rewards.
RETURN, LENGTH, SUCCESS_CODE, STATUS = range(4)
OUTCOME_WIDTH = 4
# The LENGTH of a monitor that reported only a return.
UNKNOWN_LENGTH = 0.5
# Values of SUCCESS_CODE.
FAILED = 1
SUCCEEDED = 2
# Values of STATUS. With 0, the episode ends where the step is terminated or truncated.
CONTINUES = 1  # only a life was lost
PENDING = 2  # the next row has CONTINUES or ENDED
ENDED = 3  # on a row that is not a step
CAPPED = 4  # truncated at episode_cap
PARTIAL = 5  # a game that began before the last reset of all envs, which only a monitor can score

# From terms x and factors f: y[t] = x[t] + f[t] * y[t - 1], and each env's last row before padding.
Accumulate = Callable[[Any, Any], tuple[Any, Any]]


@pytree
class Timeline:
    """The steps of a batch of envs in the order of time. Every array starts with [time, env].

    Attributes:
        reward: The env's reward; 0 where the env was idle.
        is_step: False where the env was idle, was resetting or was waiting for its turn.
        done: True on a step that terminated or was truncated.
        outcome: [time, env, OUTCOME_WIDTH], or None if no env has reported one.
        info: [time, env, key], the tracked values of `info`, or None without any.
    """

    reward: Array
    is_step: Array
    done: Array
    outcome: Array | None
    info: Array | None


class EpisodeScores(NamedTuple):
    """Arrays that start with [time, env]. They describe an episode where `has_ended` is true."""

    has_ended: Array
    returns: Array
    lengths: Array
    success_codes: Array
    is_capped: Array
    info: Array
    step_counts: Array  # that the policy took, where `lengths` may be a monitor's


class EpisodeTracker(NamedTuple):
    """The episodes in progress.

    Attributes:
        totals: [env, 2 + key], the return, the length and each tracked `info` value so far.
    """

    totals: Array

    def update(
        self, timeline: Timeline, is_summed: np.ndarray, accumulate: Accumulate
    ) -> tuple[EpisodeTracker, EpisodeScores]:
        """Add `timeline` to the episodes in progress, and score those that end in it.

        Args:
            timeline: The steps that follow those already added.
            is_summed: For each `info` key, True to sum it and False to keep its last value.
            accumulate: Solves the recurrence for this kind of array.

        Returns:
            The tracker after `timeline`, and the scores.
        """
        xp = get_namespace(timeline.reward)
        has_ended = timeline.done
        if timeline.outcome is not None:
            status = timeline.outcome[..., STATUS]
            is_continued = (status == CONTINUES) | (status == PENDING)
            has_ended = (has_ended & ~is_continued) | (status == ENDED) | (status == PARTIAL)
        is_step = timeline.is_step[..., None]
        terms = xp.stack([timeline.reward, timeline.is_step.astype(timeline.reward.dtype)], axis=-1)
        carries_over = ~xp.concat([xp.zeros_like(has_ended[:1]), has_ended[:-1]])[..., None]
        if timeline.info is not None:
            terms = xp.concat([terms, xp.where(is_step, timeline.info, 0)], axis=-1)
            carries_over = carries_over & (np.r_[True, True, is_summed] | ~is_step)
        first_terms = terms[:1] + xp.where(carries_over[:1], self.totals, 0)
        totals, last_rows = accumulate(xp.concat([first_terms, terms[1:]]), carries_over)
        last = last_rows, xp.arange(len(self.totals))
        is_in_use = timeline.is_step[0] | has_ended[0] | (last_rows > 0)
        unfinished = xp.where(has_ended[last][:, None], 0, totals[last])
        tracker = EpisodeTracker(xp.where(is_in_use[:, None], unfinished, self.totals))
        return tracker, _compute_scores(totals, has_ended, timeline.outcome)


def _compute_scores(totals: Array, has_ended: Array, outcome: Array | None) -> EpisodeScores:
    """Return the scores from a monitor's `outcome` if present, or else from `totals`."""
    xp = get_namespace(totals)
    returns = totals[..., 0]
    lengths = totals[..., 1]
    success_codes = xp.zeros_like(returns)
    is_capped = xp.zeros_like(has_ended)
    if outcome is not None:
        reported_length = outcome[..., LENGTH]
        # A monitor that counted fewer steps than were played has missed some rewards.
        is_complete = (reported_length > 0) & (reported_length >= lengths)
        is_reported = is_complete | (reported_length == UNKNOWN_LENGTH)
        returns = xp.where(is_reported, outcome[..., RETURN], returns)
        lengths = xp.maximum(xp.floor(reported_length), lengths)
        success_codes = outcome[..., SUCCESS_CODE]
        is_capped = outcome[..., STATUS] == CAPPED
        has_ended = has_ended & (is_reported | (outcome[..., STATUS] != PARTIAL))
    return EpisodeScores(
        has_ended, returns, lengths, success_codes, is_capped, totals[..., 2:], totals[..., 1]
    )


def accumulate_in_numpy(terms: np.ndarray, carries_over: np.ndarray) -> tuple[Array, Array]:
    """Return the result of an `Accumulate` for `terms` and the boolean factors `carries_over`.

    It takes one `cumsum` between two restarts.
    """
    totals = terms.copy()
    restart_rows = np.flatnonzero(~carries_over[1:].all(axis=(1, 2))) + 1
    for start, stop in pairwise([0, *restart_rows.tolist(), len(totals)]):
        if start:
            totals[start] += np.where(carries_over[start], totals[start - 1], 0)
        np.cumsum(totals[start:stop], axis=0, out=totals[start:stop])
    return totals, np.full(totals.shape[1], len(totals) - 1)
