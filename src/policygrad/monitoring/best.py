"""A run's best checkpoint. One whose score cannot be compared is kept, and never replaced."""

import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from policygrad.checkpoint.files import translate_write_errors, write_atomically
from policygrad.checkpoint.metadata import RunRecord, read_checkpoint
from policygrad.envs.identity import Match
from policygrad.envs.record import EnvRecord


class ScoreMeasure(NamedTuple):
    """How a run scores its policies.

    Attributes:
        evaluation: The episode count and greediness, or None where the training return is used.
        env: The env that is played, or None for an `eval_env` that was not recorded.
    """

    evaluation: tuple[Any, ...] | None
    env: EnvRecord | None

    @classmethod
    def from_records(cls, run: RunRecord, training_env: EnvRecord) -> ScoreMeasure:
        """Return the measure of a `run` on `training_env`."""
        if not run.monitor.get("eval_every"):
            return cls(None, training_env)
        evaluation = run.monitor.get("eval_episodes"), run.monitor.get("eval_deterministic")
        return cls(evaluation, run.eval_env if run.has_eval_env else training_env)

    def is_same(self, other: ScoreMeasure) -> bool:
        """Return whether scores under this measure and under `other` are comparable."""
        if self.evaluation != other.evaluation or self.env is None or other.env is None:
            return False
        return self.env.compare(other.env) is Match.SAME


class BestCheckpoint:
    """The best checkpoint at `path` by `measure`, and a better one that awaits `flush`."""

    def __init__(self, path: Path, measure: ScoreMeasure) -> None:
        self.score = -math.inf
        self._path = path
        self._write_candidate: Callable[[Path], None] | None = None
        self._is_file_comparable = True
        if path.exists():
            stored = read_checkpoint(path).metadata
            self._is_file_comparable = measure.is_same(
                ScoreMeasure.from_records(stored.run, stored.env)
            )
            if self._is_file_comparable and stored.run.score is not None:
                self.score = stored.run.score

    def restart(self) -> None:
        """Forget the best score after a change of the env.

        The file will be archived, not replaced.
        """
        self.score = -math.inf
        self._is_file_comparable = False

    def offer(self, score: float, write: Callable[[Path], None], is_final: bool = True) -> None:
        """Keep `write`, which saves a checkpoint, if `score` is the best so far.

        Unless `is_final`, any later candidate replaces it.
        """
        if score >= self.score:
            self.score = score if is_final else -math.inf
            self._write_candidate = write

    def flush(self) -> None:
        """Write the pending candidate, if there is one."""
        if self._write_candidate is None:
            return
        if not self._is_file_comparable and self._path.exists():
            self._archive_file()
        self._write_candidate(self._path)
        self._write_candidate = None
        self._is_file_comparable = True

    def _archive_file(self) -> None:
        """Copy the current file to an unused name that has its timesteps."""
        stem = f"best-at-{read_checkpoint(self._path).metadata.timesteps}"
        stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        target = next(x for x in map(self._path.with_stem, stems) if not x.exists())
        with translate_write_errors(target):
            write_atomically(target, self._path.read_bytes())
