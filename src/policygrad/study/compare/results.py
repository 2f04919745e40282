"""`Study`, the result of `compare`: its runs, their statistics, and tables of those."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from policygrad.errors import create_unknown_name_error
from policygrad.study.compare import statistics
from policygrad.study.compare.aggregates import PROFILE_THRESHOLDS, Aggregates
from policygrad.study.compare.entries import Entry
from policygrad.study.compare.records import EVALUATION_METRIC
from policygrad.study.compare.statistics import Estimate
from policygrad.study.reporting.tables import Table, format_estimate, format_notes
from policygrad.training.update_validation import RESERVED_METRICS

# With more labels than this on an env, only the best is compared with each of the others.
MAX_PAIRWISE_LABELS = 12
MAX_PLOTTED_METRICS = 12
DEFAULT_PLOTTED_METRICS = ("current_reward", "success_rate", "entropy", "approx_kl")
# Any metric that is not listed here comes from the user's code, and is plotted by default.
OTHER_BUILT_IN_METRICS = (
    *RESERVED_METRICS,
    EVALUATION_METRIC,
    "policy_loss",
    "value_loss",
    "explained_variance",
    "clip_fraction",
    "learning_rate",
    "vf_learning_rate",
    "ent_coef",
    "clip_eps",
)


@dataclass(frozen=True)
class Study:
    """The result of `compare`. Printing it gives the summary tables.

    Attributes:
        entries: The runs, grouped by env and label, with the baselines last.
        total_timesteps: The number of env steps of each run.
        eval_episodes: The number of greedy episodes that scored each run.
        targets: The target score of each env, or None where it has none.
        folder: The directory with the runs and the report, if any.
        folder_notes: Notes on the runs and reports that the directory held before.
        asked_metrics: The `metrics` argument of `compare`.
        score_ranges: The `score_ranges` argument of `compare`.
    """

    entries: list[Entry]
    total_timesteps: int
    eval_episodes: int
    targets: dict[str, float | None] = field(default_factory=dict)
    folder: Path | None = None
    folder_notes: list[str] = field(default_factory=list)
    asked_metrics: Sequence[str] | None = None
    score_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def envs(self) -> list[str]:
        """The labels of the envs."""
        return list(dict.fromkeys(entry.env for entry in self.entries))

    @property
    def steps(self) -> np.ndarray:
        """The timesteps at which curves are sampled: each hundredth of `total_timesteps`."""
        return np.unique(np.ceil(np.arange(1, 101) * self.total_timesteps / 100)).astype(int)

    @cached_property
    def metrics(self) -> list[str]:
        """The names of all metrics that a finished run has recorded."""
        runs = [run for entry in self.entries for run in entry.finished_runs]
        return list(dict.fromkeys(name for run in runs for name in run.curve))

    @property
    def drawn_metrics(self) -> list[str]:
        """The metrics that the report plots: those requested, or else default and custom ones."""
        custom = [name for name in self.metrics if name not in OTHER_BUILT_IN_METRICS]
        requested = self.asked_metrics or dict.fromkeys([*DEFAULT_PLOTTED_METRICS, *custom])
        return [name for name in requested if name in self.metrics][:MAX_PLOTTED_METRICS]

    @cached_property
    def over_envs(self) -> Aggregates:
        """The statistics across envs, on normalised scores."""
        return Aggregates(self.entries, self.steps, self.score_ranges)

    @property
    def failures(self) -> list[dict[str, Any]]:
        """The rows of `runs()` that have an error."""
        return [row for row in self.runs() if row["error"]]

    def runs(self) -> list[dict[str, Any]]:
        """List every run, as in `runs.csv`.

        Returns:
            Rows with `env`, `label`, `seed`, `score`, `error`, `timesteps` and `agent`, the path of
            the saved checkpoint. A missing value is None.
        """
        return [
            {
                "env": entry.env,
                "label": entry.label,
                "seed": run.seed,
                "score": run.score,
                "error": run.error,
                "timesteps": int(run.curve.get("timesteps", [0])[-1] or 0),
                "agent": str(entry.agents[run.seed]) if run.seed in entry.agents else None,
            }
            for entry in self.entries
            for run in entry.runs
        ]

    def summary(self) -> list[dict[str, Any]]:
        """Summarise each label on each env, as in `summary.csv`.

        Returns:
            Rows with `env`, `label`, the counts `seeds` and `failed`, the final score's `iqm` with
            its interval `low` to `high`, its `mean`, the `target`, the number of runs that
            `reached` it, the medians `steps_to_target` and `seconds_to_target`, and the
            `training_average` with its interval. An undefined number is NaN.
        """
        rows = []
        for entry in self.entries:
            average = statistics.estimate(self._compute_training_averages(entry))
            row = {
                "env": entry.env,
                "label": entry.label,
                "seeds": len(entry.scores),
                "failed": len(entry.runs) - len(entry.finished_runs),
                **_to_columns("iqm", entry.score),
                "mean": float(entry.scores.mean()) if len(entry.scores) else math.nan,
                **_summarize_target(entry, self.targets.get(entry.env)),
                **_to_columns("training_average", average, "training_average_"),
            }
            rows.append(row)
        return rows

    def improvements(self) -> list[dict[str, Any]]:
        """Compare each pair of labels on each env, as in `improvements.csv`.

        With over 12 labels, only the best is compared with each of the others.

        Returns:
            Rows with `env`, the better `label`, the label that it is compared `over`, and the
            probability of improvement with its interval: `probability` by final score, and
            `sooner` by average over training.
        """
        rows = []
        for env in self.envs:
            for better, worse in self._select_pairs(env):
                by_score = statistics.estimate_improvement_probability(better.scores, worse.scores)
                by_average = statistics.estimate_improvement_probability(
                    self._compute_training_averages(better), self._compute_training_averages(worse)
                )
                row = {
                    "env": env,
                    "label": better.label,
                    "over": worse.label,
                    **_to_columns("probability", by_score),
                    **_to_columns("sooner", by_average, "sooner_"),
                }
                rows.append(row)
        return rows

    def curves(self, metrics: Sequence[str] | None = None) -> list[dict[str, Any]]:
        """List the learning curves, as in `curves.csv`.

        Args:
            metrics: Names from `Study.metrics`; by default the returns and `drawn_metrics`.

        Returns:
            Rows with `env`, `label`, `metric`, `timesteps`, and the `iqm` over seeds with its
            interval `low` to `high`.

        Raises:
            InputError: No run has recorded one of `metrics`.
        """
        for name in metrics or ():
            if name not in self.metrics:
                raise create_unknown_name_error("metric", name, self.metrics)
        names = dict.fromkeys(metrics or [EVALUATION_METRIC, "mean_reward", *self.drawn_metrics])
        trained_entries = [entry for entry in self.entries if not entry.is_rule]
        rows = []
        for entry, name in itertools.product(trained_entries, names):
            steps, curve = entry.estimate_curve(name, self.steps)
            for step, value, low, high in zip(steps, *curve, strict=True):
                row = {"env": entry.env, "label": entry.label, "metric": name}
                columns = _to_columns("iqm", Estimate(value, low, high))
                rows.append({**row, "timesteps": int(step), **columns})
        return rows

    def aggregates(self) -> list[dict[str, Any]]:
        """List statistics of each label's normalised scores across envs, as in `aggregates.csv`.

        Returns:
            Rows with `label`, `statistic`, and its `value` with the interval `low` to `high`.
        """
        return [
            {"label": label, "statistic": name, **_to_columns("value", estimate)}
            for label, estimates in self.over_envs.estimates.items()
            for name, estimate in estimates.items()
        ]

    def profiles(self) -> list[dict[str, Any]]:
        """List each label's performance profile, as in `profiles.csv`.

        Returns:
            Rows with `label`, a `threshold`, and the `share` of runs whose normalised score reaches
            it, with the interval `low` to `high`.
        """
        rows = []
        thresholds = PROFILE_THRESHOLDS.tolist()
        for label, profile in self.over_envs.profiles.items():
            for threshold, value, low, high in zip(thresholds, *profile, strict=True):
                columns = _to_columns("share", Estimate(value, low, high))
                rows.append({"label": label, "threshold": round(threshold, 2), **columns})
        return rows

    def tables(self, env: str) -> list[Table]:
        """Return the score table of `env`, and its improvement table if it has several labels."""
        target = self.targets.get(env)
        header = ["", "seeds", "final score", "average over training"]
        if target is not None:
            header += [f"reached {target:g}", "steps to it", "seconds"]
        score_rows = [
            _format_summary_row(row)[: len(header)] for row in self.summary() if row["env"] == env
        ]
        tables = [Table(env, header, score_rows, n_label_columns=1)]
        pair_rows = [
            _format_improvement_row(row) for row in self.improvements() if row["env"] == env
        ]
        if pair_rows:
            header = ["a run of", "beats one of", "by final score", "by average over training"]
            tables.append(Table("Probability of improvement", header, pair_rows, n_label_columns=2))
        return tables

    def overall_tables(self) -> list[Table]:
        """Return the tables of the statistics across envs and of the score ranges, if any."""
        if len(self.envs) < 2 or not self.over_envs.labels:
            return []
        header = ["", "IQM", "mean", "median", "optimality gap", "average over training"]
        rows = [
            [label, *(format_estimate(estimate, ".2f") for estimate in estimates.values())]
            for label, estimates in self.over_envs.estimates.items()
        ]
        range_header = ["env", "0 stands for", "1 stands for"]
        range_rows = [
            [env, f"{low:.4g}", f"{high:.4g}"] for env, (low, high) in self.over_envs.ranges.items()
        ]
        return [
            Table("Over all envs, in normalised scores", header, rows, n_label_columns=1),
            Table("Normalised scores", range_header, range_rows, n_label_columns=1),
        ]

    def notes(self) -> list[str]:
        """Return the sentences that define the tables' numbers, and list any failed runs."""
        if self.eval_episodes:
            definition = f"its greedy return over {self.eval_episodes} episodes"
        else:
            definition = "the return of its latest training episodes"
        notes = [
            f"A run's score is {definition}, measured during training and after "
            f"{self.total_timesteps:,} steps, rounded up to a whole batch. Its average over "
            "training is higher the sooner it learns. Scores and curves are interquartile means "
            "(IQM) over seeds, with 95% bootstrap intervals."
        ]
        if any(target is not None for target in self.targets.values()):
            notes.append(
                "Steps and seconds are medians, until the score first reached the target. Seconds "
                "are training time on one core or GPU, after the first update."
            )
        for name in self.asked_metrics or ():
            if name not in self.metrics:
                notes.append(str(create_unknown_name_error("metric", name, self.metrics)))
        if any(len(entry.scores) < statistics.MIN_SEEDS for entry in self.entries):
            notes.append(
                f"An interval needs {statistics.MIN_SEEDS} finished seeds; where there are "
                "fewer, none is given."
            )
        notes += self.folder_notes
        if self.failures:
            notes.append("Failed runs are excluded from all statistics, which favours their label:")
        for row in self.failures:
            notes.append(f"{row['label']} on {row['env']}, seed {row['seed']}: {row['error']}")
        return notes

    def __str__(self) -> str:
        tables = [table for env in self.envs for table in self.tables(env)]
        sections = [table.to_text() for table in [*tables, *self.overall_tables()]]
        return "\n\n".join([*sections, format_notes(self.notes())])

    def _compute_training_averages(self, entry: Entry) -> np.ndarray:
        """Return the area under each run's score curve, divided by the number of steps."""
        return entry.get_scores_at(self.steps).mean(0)

    def _select_pairs(self, env: str) -> list[tuple[Entry, Entry]]:
        """Return the pairs of entries to compare on `env`, with the better one first."""

        def get_sort_key(entry: Entry) -> tuple[float, float]:
            mean_average = self._compute_training_averages(entry).sum() / len(entry.scores)
            return -entry.score.value, -mean_average

        scored = [entry for entry in self.entries if entry.env == env and len(entry.scores)]
        ranked = sorted(scored, key=get_sort_key)
        if len(ranked) > MAX_PAIRWISE_LABELS:
            return [(ranked[0], entry) for entry in ranked[1:]]
        return list(itertools.combinations(ranked, 2))


def _summarize_target(entry: Entry, target: float | None) -> dict[str, float]:
    """Return the summary's columns on how many runs reached `target`, and how soon."""
    columns = dict.fromkeys(["target", "reached", "steps_to_target", "seconds_to_target"], math.nan)
    if target is None:
        return columns
    columns["target"] = target
    if entry.finished_runs and not entry.is_rule:
        costs = entry.get_costs_to_target(target)
        steps, seconds = np.median(costs, 0)
        columns["reached"] = int(np.isfinite(costs[:, 0]).sum())
        columns["steps_to_target"] = float(steps)
        columns["seconds_to_target"] = float(seconds)
    return columns


def _to_columns(name: str, estimate: Estimate, bounds_prefix: str = "") -> dict[str, float]:
    """Return `estimate` as three columns. A row's second interval needs a `bounds_prefix`."""
    return {
        name: float(estimate.value),
        f"{bounds_prefix}low": float(estimate.low),
        f"{bounds_prefix}high": float(estimate.high),
    }


def _from_columns(row: Mapping[str, Any], name: str, bounds_prefix: str = "") -> Estimate:
    """Return the estimate that `_to_columns` put into `row`."""
    return Estimate(row[name], row[f"{bounds_prefix}low"], row[f"{bounds_prefix}high"])


def _format_summary_row(row: Mapping[str, Any]) -> list[str]:
    """Return the table cells of a row of `Study.summary`."""
    seeds = str(row["seeds"])
    if row["failed"]:
        seeds += f" ({row['failed']} failed)"
    return [
        row["label"],
        seeds,
        format_estimate(_from_columns(row, "iqm"), ".4g"),
        format_estimate(_from_columns(row, "training_average", "training_average_"), ".4g"),
        _format_finite(row["reached"], "d"),
        _format_finite(row["steps_to_target"], ",.0f"),
        _format_finite(row["seconds_to_target"], ".2f"),
    ]


def _format_improvement_row(row: Mapping[str, Any]) -> list[str]:
    """Return the table cells of a row of `Study.improvements`."""
    return [
        row["label"],
        row["over"],
        format_estimate(_from_columns(row, "probability"), ".2f"),
        format_estimate(_from_columns(row, "sooner", "sooner_"), ".2f"),
    ]


def _format_finite(value: float, format_spec: str) -> str:
    """Format `value`, or return a dash if it is NaN or infinite."""
    return format(value, format_spec) if math.isfinite(value) else "–"
