"""Health checks: detecting that training is failing, and suggesting what to change."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from policygrad.collectors.running_stats import EPISODE_WINDOW
from policygrad.settings.config import Config
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.chunks import Chunk

KL_SPIKE = 0.5
# Fractions of the first policy's randomness.
EXPLORING_FRACTION = 0.5
COLLAPSED_FRACTION = 0.05
SUDDEN_UPDATES = 5
MIN_EXPLAINED_VARIANCE = 0.05
MIN_DRIFT_STEPS = 20
MIN_EPISODES = 30
# A change in return counts once it is this many standard errors.
SIGNIFICANT_ERRORS = 6

MESSAGES = {
    "kl": "one update changed the policy enormously (KL {row[approx_kl]:.2g}; about 0.01 is "
    "usual). Try a smaller {step_key}.",
    "crash": "the return has crashed from its best of {best.mean:.4g} to {row[mean_reward]:.4g}. "
    "Try a smaller {step_key}.",
    "entropy": "entropy has fallen too fast, from {first_entropy:.2g} to {row[entropy]:.2g}: the "
    "policy is collapsing, and no longer explores. Try a smaller {step_key}, or a higher ent_coef.",
    "critic": "the critic explains nothing of the returns, and they are not improving. Try another "
    "{critic_key}, with normalize_obs and normalize_rewards on. If rewards are rare, the policy "
    "may not have found any.",
}


class _ReturnEstimate(NamedTuple):
    """A mean return and its standard error."""

    mean: float
    error: float

    def is_significantly_above(self, other: _ReturnEstimate) -> bool:
        """Return whether this mean exceeds `other` by `SIGNIFICANT_ERRORS` standard errors."""
        return self.mean - other.mean > SIGNIFICANT_ERRORS * max(self.error, other.error)


class _ReturnEstimator:
    """The mean return and its standard error, where episodes come in correlated clusters.

    A cluster, such as the agents of one game, counts as one sample. The `EPISODE_WINDOW` episodes
    behind a row then hold few samples, so rows with disjoint windows are pooled.
    """

    def __init__(self, cluster_size: int) -> None:
        self._cluster_size = min(cluster_size, EPISODE_WINDOW)
        self._rows: deque[Mapping[str, float]] = deque(maxlen=self._cluster_size)

    def update(self, row: Mapping[str, float]) -> _ReturnEstimate | None:
        """Return the estimate after `row`, or None if there are too few samples."""
        if "std_reward" not in row or not row.get("episodes"):
            return None
        overlaps = self._rows and row["episodes"] - self._rows[-1]["episodes"] < EPISODE_WINDOW
        if self._cluster_size == 1 or not overlaps:
            self._rows.append(row)
        sample_count = (
            sum(min(x["episodes"], EPISODE_WINDOW) for x in self._rows) / self._cluster_size
        )
        if sample_count < MIN_EPISODES:
            return None
        mean = fmean(x["mean_reward"] for x in self._rows)
        variance = fmean(x["std_reward"] ** 2 + (x["mean_reward"] - mean) ** 2 for x in self._rows)
        return _ReturnEstimate(mean, math.sqrt(variance / sample_count))


def get_cluster_size(spec: AgentSpec) -> int:
    """Return how many episodes of `spec` share a game or a start, and so are correlated."""
    return spec.spaces.n_agents * (spec.needs.group_size or 1)


def _get_critic_rate_key(config: Config) -> str:
    """Return the setting of `config` that holds the critic's learning rate."""
    if hasattr(config, "q_learning_rate"):
        return "q_learning_rate"
    return "vf_learning_rate" if hasattr(config, "vf_steps") else "learning_rate"


class HealthChecker:
    """Checks about the updates that the log keeps, for a run of `spec`.

    It reports each problem once.
    """

    def __init__(self, spec: AgentSpec) -> None:
        config = spec.config
        self._n_continuous = spec.spaces.actions.n_continuous
        self._max_kl = max(KL_SPIKE, 2 * (getattr(config, "target_kl", None) or 0))
        self._advice = {
            "step_key": "learning_rate" if hasattr(config, "learning_rate") else "target_kl",
            "critic_key": _get_critic_rate_key(config),
        }
        self._first_entropy: float | None = None
        self._explored_at = 0.0
        self._returns = _ReturnEstimator(get_cluster_size(spec))
        self._first: _ReturnEstimate | None = None
        self._best: _ReturnEstimate | None = None
        self._poor_critic_flags: deque[bool] = deque(maxlen=MIN_DRIFT_STEPS)
        self._reported: set[str] = set()

    def check_chunk(self, chunk: Chunk) -> list[str]:
        """Return a message for each new problem in `chunk`."""
        kl = chunk.get_column("approx_kl")
        indices = chunk.select_logged_indices()
        if self._first_entropy is None:
            indices.insert(0, 0)
        if kl and max(kl) > self._max_kl and "kl" not in self._reported:
            indices.append(kl.index(max(kl)))
        return [
            text
            for index in sorted(set(indices))
            for text in self.check_row(chunk.get_metrics(index))
        ]

    def check_row(self, row: Mapping[str, float]) -> list[str]:
        """Return a message for each new problem in `row`, the metrics of one update."""
        new_problems = [kind for kind in self._find_problems(row) if kind not in self._reported]
        self._reported.update(new_problems)
        facts = {"first_entropy": self._first_entropy, "best": self._best, **self._advice}
        return [
            f"At {row['timesteps']:,} steps, " + MESSAGES[kind].format(row=row, **facts)
            for kind in new_problems
        ]

    def _find_problems(self, row: Mapping[str, float]) -> Iterator[str]:
        """Yield the key in `MESSAGES` of each problem that `row` shows."""
        if row.get("approx_kl", 0) > self._max_kl:
            yield "kl"

        is_stuck = False
        now = self._returns.update(row)
        if now:
            self._first = first = self._first or now
            self._best = best = max(self._best or now, now)
            is_stuck = now.mean <= first.mean + max(now.error, first.error)
            scale = max(2 * (best.mean - first.mean), abs(best.mean), abs(first.mean))
            if best.is_significantly_above(now) and best.mean - now.mean > scale / 4:
                yield "crash"

        randomness = self._compute_randomness(row.get("entropy", math.nan))
        if randomness > EXPLORING_FRACTION:
            self._explored_at = row.get("updates", 0)
        is_sudden = row.get("updates", math.inf) - self._explored_at <= SUDDEN_UPDATES
        if randomness < COLLAPSED_FRACTION and (is_sudden or is_stuck):
            yield "entropy"

        # Once a task is solved, returns barely vary and there is nothing left to explain.
        self._poor_critic_flags.append(
            is_stuck and row.get("explained_variance", 1) < MIN_EXPLAINED_VARIANCE
        )
        if sum(self._poor_critic_flags) == MIN_DRIFT_STEPS:
            yield "critic"

    def _compute_randomness(self, entropy: float) -> float:
        """Return `entropy`, or the standard deviation, as a fraction of its first value."""
        if self._first_entropy is None:
            self._first_entropy = entropy
        if self._n_continuous:
            return math.exp(min(entropy - self._first_entropy, 0) / self._n_continuous)
        return entropy / self._first_entropy if self._first_entropy > 0 else math.nan
