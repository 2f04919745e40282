"""`Tuning`, the result of `tune`, as numbers, text and files."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from policygrad.checkpoint.files import write_atomically
from policygrad.evaluation.scores import compute_paired_difference
from policygrad.settings.files import encode_yaml
from policygrad.study.compare.entries import Entry
from policygrad.study.compare.results import Study
from policygrad.study.compare.statistics import MIN_SEEDS, Estimate
from policygrad.study.reporting.report import write_report
from policygrad.study.reporting.tables import Table, encode_records_as_csv
from policygrad.study.tuning.search_space import SearchSpace
from policygrad.study.tuning.trials import Trial, is_tie, rank_trials

SETTINGS_FILE = "best.yaml"
WINNER_FILE = "winner.yaml"
MAX_LISTED_TRIALS = 10


@dataclass(frozen=True, repr=False)
class Tuning:
    """The result of `tune`. Printing it gives the settings, the scores and a conclusion.

    Attributes:
        winner_config: The settings of the best trial, with those that you fixed.
        importances: The importance of each searched setting; they sum to 1. Empty with fewer than
            eight trials with distinct results.
        study: The winner and the defaults, on fresh seeds that the search did not use.
    """

    winner_config: dict[str, Any]
    _default_config: dict[str, Any]
    importances: dict[str, float]
    study: Study
    _trials: list[Trial]
    _space: SearchSpace

    @property
    def config(self) -> dict[str, Any]:
        """The settings to train with, for `Trainer(config=...)`.

        They are `winner_config` if `is_winner_better`, and otherwise the defaults with the
        settings that you fixed.
        """
        return self.winner_config if self.is_winner_better else self._default_config

    @property
    def is_winner_better(self) -> bool:
        """Whether the winner scored significantly above the defaults on the fresh seeds."""
        winner, defaults = self.study.entries
        return is_significantly_better(winner, defaults)

    @property
    def score(self) -> Estimate:
        """The winner's interquartile mean on the fresh seeds, as `value`, `low` and `high`."""
        return self.study.entries[0].score

    @property
    def default_score(self) -> Estimate:
        """The defaults' interquartile mean on the fresh seeds, as `value`, `low` and `high`."""
        return self.study.entries[1].score

    @property
    def trials(self) -> list[dict[str, Any]]:
        """A row for each trial: its number `trial`, `state`, `score`, settings and `error`."""
        return [
            {
                "trial": trial.number,
                "state": trial.state,
                "score": trial.run.score,
                **trial.settings,
                "error": trial.run.error,
            }
            for trial in self._trials
        ]

    def verdict(self) -> str:
        """Return a sentence on whether the winner beat the defaults, and which `config` has."""
        if self.is_winner_better:
            return "On fresh seeds, the winner ends clearly above the defaults, so config has it."
        if is_tie(self._trials):
            finding = (
                "All finished trials have the same score, so the search ranked none. Raise "
                "total_timesteps, or give an eval_env on which scores differ."
            )
        elif len(self.study.entries[0].runs) < 2:
            finding = "One fresh seed cannot show that the winner is better. Raise n_fresh_seeds."
        elif self.score.value < self.default_score.value:
            finding = "On fresh seeds, the winner ends below the defaults."
        else:
            finding = "On fresh seeds, the winner does not end clearly above the defaults."
        return f"{finding} So config keeps the defaults."

    def tables(self) -> list[Table]:
        """Return a table of the searched settings, and one of the best trials unless all tie."""
        if is_tie(self._trials):
            return [self._create_settings_table()]
        return [self._create_settings_table(), self._create_trials_table()]

    def write(self, folder: Path, settings: dict[str, Any]) -> None:
        """Write `best.yaml`, `winner.yaml`, `trials.csv` and the report.

        Args:
            folder: The directory to write to.
            settings: The settings that both YAML files begin with, such as the algorithm and env.
        """
        write_atomically(folder / SETTINGS_FILE, encode_yaml(settings | self.config))
        write_atomically(folder / WINNER_FILE, encode_yaml(settings | self.winner_config))
        write_atomically(folder / "trials.csv", encode_records_as_csv(self.trials))
        write_report(self.study, folder, "Tuning", [self.verdict()], self.tables())

    def __str__(self) -> str:
        score_table = self.study.tables(self.study.envs[0])[0]
        notes = "\n".join([self.verdict(), *self.study.folder_notes])
        return "\n\n".join([self._create_settings_table().to_text(), score_table.to_text(), notes])

    __repr__ = __str__

    def _create_settings_table(self) -> Table:
        """Return a table with a row for each searched setting, the most important first."""
        configs = (self._default_config, self.winner_config, self.config)
        rows = []
        for key in sorted(self._space, key=lambda key: -self.importances.get(key, 0)):
            values = [str(config.get(key, "–")) for config in configs]
            importance = f"{self.importances[key]:.0%}" if key in self.importances else "–"
            rows.append([key, str(self._space[key]), *values, importance])
        state_counts = Counter(trial.state for trial in self._trials)
        counts = ", ".join(f"{count} {state}" for state, count in sorted(state_counts.items()))
        title = f"The search of {len(self._trials)} trials: {counts}"
        header = ["setting", "searched", "default", "winner", "config", "importance"]
        return Table(title, header, rows, n_label_columns=2)

    def _create_trials_table(self) -> Table:
        """Return a table of the best trials and their settings."""
        rows = [
            [str(trial.number), trial.run.outcome, *map(str, trial.settings.values())]
            for trial in rank_trials(self._trials)[:MAX_LISTED_TRIALS]
        ]
        header = ["trial", "score", *self._space]
        return Table("The best trials, on one seed each", header, rows, n_label_columns=1)


def is_significantly_better(winner: Entry, defaults: Entry) -> bool:
    """Return whether the 95% interval of `winner` lies above that of `defaults`.

    With too few seeds for the bootstrap, Student's interval of the differences by seed must lie
    above 0. A winner that fails on more seeds than the defaults is never better.
    """
    if len(winner.scores) < len(defaults.scores):
        return False
    if len(defaults.scores) >= MIN_SEEDS:
        return bool(winner.score.low > defaults.score.high)
    winner_scores = []
    default_scores = []
    for winner_run, default_run in zip(winner.runs, defaults.runs, strict=True):
        if winner_run.score is not None and default_run.score is not None:
            winner_scores.append(winner_run.score)
            default_scores.append(default_run.score)
    if not winner_scores:
        return len(winner.scores) > len(defaults.scores)
    return compute_paired_difference(winner_scores, default_scores)["low"] > 0
