"""The outcome of a tuning trial, and how trials are ranked."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from policygrad.study.compare.curves import RUNG_FRACTIONS
from policygrad.study.compare.records import Run


@dataclass(frozen=True)
class Trial:
    """One run with one proposed value for each searched setting.

    Attributes:
        number: The position in the order of proposal, from 0.
        settings: The values of the searched settings.
        run: The result.
        rung_scores: The score at each rung that it reached: on `eval_env`, or else in training.
    """

    number: int
    settings: dict[str, Any]
    run: Run
    rung_scores: list[float | None]

    @property
    def state(self) -> Literal["failed", "pruned", "finished"]:
        """How the trial ended."""
        if self.run.error:
            return "failed"
        return "pruned" if self.run.score is None else "finished"

    @property
    def sort_key(self) -> tuple[float, ...]:
        """A key that is higher for a better trial.

        Trials are ordered by the number of rungs that they reached, and then by their last score.
        Of two with equal final scores, the one with higher rung scores learned sooner.
        """
        known_scores = [score for score in self.rung_scores if score is not None] or [-math.inf]
        if self.run.score is not None:
            return len(RUNG_FRACTIONS) + 1, self.run.score, sum(known_scores)
        if self.run.error:
            return (-1,)
        return len(self.rung_scores), known_scores[-1]


def rank_trials(trials: Iterable[Trial]) -> list[Trial]:
    """Return `trials`, best first. Ties keep their order, so the trial of the defaults leads."""
    return sorted(trials, key=lambda trial: trial.sort_key, reverse=True)


def is_tie(trials: Iterable[Trial]) -> bool:
    """Return whether several of `trials` finished, and all of those have the same sort key."""
    sort_keys = [trial.sort_key for trial in trials if trial.state == "finished"]
    return len(sort_keys) > 1 and len(set(sort_keys)) == 1
