"""Taking envs out of lockstep.

Envs whose episodes all have one length are always at the same point of them. If that length is more
than `n_steps`, each batch covers only one part of an episode, and the networks forget the rest. So
once that is detected, one group of envs after another restarts between two batches. No step is
lost, since a batch's last steps are bootstrapped anyway.
"""

from dataclasses import replace

import numpy as np

from policygrad.collectors.running_stats import LENGTH
from policygrad.training.collector import Collector
from policygrad.training.state import State

MAX_GROUPS = 8
# Envs that have not ended an episode after this many steps may never do so.
MAX_WAIT_STEPS = 10_000


def is_staggering(state: State) -> bool:
    """Return whether `stagger_envs` must see `state` before the next update."""
    return bool(state.stats.on_host().next_to_stagger)


def stagger_envs(collector: Collector, state: State) -> State:
    """Return `state` after restarting the next group of the envs of `collector`, if it is due."""
    _, stats, carries, _ = state.unpack()
    batch = collector.spec.batch
    next_group = int(stats.next_to_stagger)
    group_count = min(MAX_GROUPS, batch.n_envs)
    groups = np.arange(batch.n_envs) % group_count
    ages = np.asarray(stats.unfinished[:, LENGTH])
    episode_length = np.asarray(stats.latest)[-1, 0, LENGTH]
    is_in_lockstep = (ages[groups >= next_group] == ages[0]).all()
    if not is_in_lockstep or 0 < episode_length <= batch.row_count or ages[0] > MAX_WAIT_STEPS:
        return state.with_stats(next_to_stagger=np.int32(0))
    period = max(round(episode_length / group_count / batch.row_count), 1)
    if not (episode_length and ages[0]) or state.updates % period:
        return state
    is_restarted = groups == next_group
    state = replace(state, envs=collector.restart_envs(state, is_restarted))
    carries = {name: np.where(is_restarted[:, None], 0, x) for name, x in carries.items()}
    return state.with_carries(carries).with_stats(
        unfinished=np.where(is_restarted[:, None], 0, stats.unfinished),
        next_to_stagger=np.int32((next_group + 1) % group_count),
    )
