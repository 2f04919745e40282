"""What an update reports: metrics for the user, and a typed status for the executor.

Inside a program, each leaf is a scalar. On the host, it has one entry for each update.
"""

import functools
import operator
from typing import NamedTuple

from policygrad.maths.learner import Metrics
from policygrad.networks.arrays import Array

# The metrics whose overflow rejects an update, even if the weights stay finite.
CHECKED_LOSSES = ("policy_loss", "value_loss", "extra_loss")


class UpdateStatus(NamedTuple):
    """Whether an update is valid, and its counters.

    Attributes:
        step_count: The real steps of its rollout.
        episode_count: The episodes that ended in it.
        current_episode_count: The episodes behind the metric `current_reward`.
        outlier_distance: The largest distance of an observation or reward; outliers exceed 1.
        is_part_finite: For each part of the state, by name.
        is_loss_finite: For each of `CHECKED_LOSSES` that the algorithm reports.
        is_env_valid: Whether a compiled env stayed in its spaces; None for host envs.
        is_complete: False if whole episodes overflowed the buffer; None if they cannot have.
        is_capped: Whether a compiled env reached `episode_cap`; None if it cannot have.
    """

    step_count: Array
    episode_count: Array
    current_episode_count: Array
    outlier_distance: Array
    is_part_finite: dict[str, Array]
    is_loss_finite: dict[str, Array]
    is_env_valid: Array | None = None
    is_complete: Array | None = None
    is_capped: Array | None = None

    @property
    def is_accepted(self) -> Array:
        """Whether every check passed. A rejected update does not change the state."""
        checks = [*self.is_part_finite.values(), *self.is_loss_finite.values()]
        checks += [check for check in (self.is_env_valid, self.is_complete) if check is not None]
        return functools.reduce(operator.and_, checks)

    @property
    def has_overflowed(self) -> bool:
        """Whether a single update must be repeated with a longer buffer."""
        return self.is_complete is not None and not self.is_complete


class UpdateReport(NamedTuple):
    """All that an update returns besides the state."""

    metrics: Metrics
    status: UpdateStatus
