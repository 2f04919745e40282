"""The figures of a study's report."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from policygrad.monitoring import figures
from policygrad.study.compare.aggregates import PROFILE_THRESHOLDS
from policygrad.study.compare.entries import Entry
from policygrad.study.compare.results import Study
from policygrad.study.compare.statistics import Estimate
from policygrad.study.reporting.tables import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

METRIC_TITLES = {"current_reward": "training return", "approx_kl": "KL of an update"}
BACKGROUND_COLOR = figures.COLORS[-1]
BACKGROUND_STYLE: dict[str, Any] = {"color": BACKGROUND_COLOR, "linewidth": 0.7, "alpha": 0.5}
N_HIGHLIGHTED = len(figures.COLORS) - 1
LONG_DECIMAL = re.compile(r"\d+\.\d{9,}(e-?\d+)?")
MAX_LABEL_LENGTH = 80
MAX_SCORE_ROWS = 64
ROW_INCHES = 0.2
CHARACTER_INCHES = 0.08

# The contents of a figure's file in each format, by extension.
type EncodedFigure = dict[str, bytes]


def draw_returns(study: Study, env: str) -> EncodedFigure:
    """Return a figure of the score curves and the final scores of `study` on `env`."""
    entries = [entry for entry in study.entries if entry.env == env]
    highlighted, others = _split_highlighted(entries)
    listed = [*highlighted, *others][:MAX_SCORE_ROWS]
    with figures.create_panels(2) as (figure, (curve_axes, score_axes)):
        label_width = CHARACTER_INCHES * max(len(_format_label(entry.label)) for entry in listed)
        figure.set_figwidth(figure.get_figwidth() + label_width)
        figure.set_figheight(max(figure.get_figheight(), ROW_INCHES * len(listed) + 1))
        _draw_background_curves(curve_axes, study, others, None)
        draw_curves(curve_axes, study, highlighted, None)
        _draw_final_scores(score_axes, listed, len(highlighted))
        if len(listed) < len(entries):
            score_axes.set_title(f"the best {len(listed)} of {len(entries)}")
        return _render_figure(figure, env, [entry.label for entry in highlighted], len(others))


def draw_diagnostics(study: Study, env: str) -> EncodedFigure:
    """Return a figure of the plotted metrics of `study` on `env`; empty if it has none."""
    entries = [entry for entry in study.entries if entry.env == env]
    runs = [run for entry in entries for run in entry.finished_runs]
    metrics = [name for name in study.drawn_metrics if any(name in run.curve for run in runs)]
    highlighted, others = _split_highlighted(entries)
    highlighted = [entry for entry in highlighted if not entry.is_rule]
    if not metrics or not highlighted:
        return {}
    column_count = 2 if len(metrics) == 4 else 3
    with figures.create_panels(len(metrics), column_count) as (figure, panels):
        for metric, axes in zip(metrics, panels, strict=True):
            _draw_background_curves(axes, study, others, metric)
            draw_curves(axes, study, highlighted, metric)
        return _render_figure(figure, env, [entry.label for entry in highlighted], len(others))


def draw_aggregates(study: Study) -> EncodedFigure:
    """Return a figure of the sample efficiency and performance profiles of `study` across envs."""
    aggregates = study.over_envs
    highlighted = aggregates.labels
    others: list[str] = []
    if len(highlighted) > len(figures.COLORS):
        ranked = sorted(highlighted, key=lambda label: -aggregates.estimates[label]["iqm"].value)
        highlighted = ranked[:N_HIGHLIGHTED]
        others = ranked[N_HIGHLIGHTED:]
    with figures.create_panels(2) as (figure, (curve_axes, profile_axes)):
        for label in others:
            steps, curve = aggregates.estimate_curve(label)
            curve_axes.plot(steps, curve.value, **BACKGROUND_STYLE)
            profile = aggregates.profiles[label]
            profile_axes.plot(PROFILE_THRESHOLDS, profile.value, **BACKGROUND_STYLE)
        for index, label in enumerate(highlighted):
            steps, curve = aggregates.estimate_curve(label)
            _draw_estimate(curve_axes, index, steps, curve)
            _draw_estimate(profile_axes, index, PROFILE_THRESHOLDS, aggregates.profiles[label])
        curve_axes.set(title="Sample efficiency", ylabel="normalised score, IQM")
        figures.label_step_axis(curve_axes)
        profile_axes.set(title="Performance profiles", xlabel="normalised final score")
        profile_axes.set(ylabel="fraction of runs that reach it", ylim=(-0.02, 1.02))
        return _render_figure(figure, "Over all envs", highlighted, len(others))


def draw_curves(axes: Axes, study: Study, entries: Sequence[Entry], metric: str | None) -> None:
    """Draw a curve with its confidence band for each entry, and a level line for a baseline.

    Args:
        axes: Where to draw.
        study: The study that has the entries.
        entries: What to draw. The position of each sets its colour.
        metric: The metric's name, or None for the score.
    """
    for index, entry in enumerate(entries):
        if entry.is_rule:
            axes.axhline(entry.score.value, **figures.get_line_style(index))
        else:
            steps, curve = entry.estimate_curve(metric, np.r_[0, study.steps])
            _draw_estimate(axes, index, steps, curve)
    has_positive_values = any((np.asarray(line.get_ydata()) > 0).any() for line in axes.lines)
    if metric == "approx_kl" and has_positive_values:
        axes.set_yscale("log")
        figures.label_log_axis(axes.yaxis)
    if metric:
        title = escape_control_characters(METRIC_TITLES.get(metric, metric))
    else:
        title = "greedy return" if study.eval_episodes else METRIC_TITLES["current_reward"]
    axes.set_xlim(0, study.total_timesteps)
    axes.set_ylabel(title)
    figures.label_step_axis(axes)


def _draw_estimate(axes: Axes, style_index: int, x: np.ndarray, y: Estimate) -> None:
    """Draw `y` over `x` as a line, with its confidence interval as a band."""
    style = figures.get_line_style(style_index)
    axes.plot(x, y.value, **style)
    if np.isfinite(y.low).any():
        axes.fill_between(x, y.low, y.high, color=style["color"], alpha=0.18, linewidth=0)


def _split_highlighted(entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Return the entries that get a colour, and the rest.

    With more entries than colours, the best get one. Baselines come last among those, so that a
    label has the same colour in figures that omit them.
    """
    if len(entries) <= len(figures.COLORS):
        return entries, []
    ranked = sorted(entries, key=lambda entry: -entry.score.value if len(entry.scores) else np.inf)
    highlighted = sorted(ranked[:N_HIGHLIGHTED], key=lambda entry: entry.is_rule)
    return highlighted, ranked[N_HIGHLIGHTED:]


def _draw_background_curves(
    axes: Axes, study: Study, entries: Sequence[Entry], metric: str | None
) -> None:
    """Draw the curves of `entries` as thin grey lines, without bands."""
    for entry in entries:
        if not entry.is_rule:
            steps, curve = entry.estimate_curve(metric, np.r_[0, study.steps])
            axes.plot(steps, curve.value, **BACKGROUND_STYLE)


def _draw_final_scores(axes: Axes, entries: Sequence[Entry], n_highlighted: int) -> None:
    """Draw one row for each entry: the score of each seed, and their IQM with its interval."""
    for index, entry in enumerate(entries):
        color = figures.COLORS[index] if index < n_highlighted else BACKGROUND_COLOR
        value, low, high = entry.score
        offsets = np.linspace(-0.2, 0.2, len(entry.scores) + 2)[1:-1]
        axes.plot(entry.scores, index + offsets, ".", color=color, alpha=0.4, markeredgewidth=0)
        axes.plot([low, high], [index, index], color=color, linewidth=3, solid_capstyle="butt")
        axes.plot(value, index, "o", color=color, markeredgecolor="white", markersize=8)
    axes.set_ylim(len(entries) - 0.5, -0.5)
    axes.set_yticks(range(len(entries)), [_format_label(entry.label) for entry in entries])
    axes.grid(False, axis="y")
    axes.set_xlabel("score of each seed, and their IQM")


def _format_label(label: str) -> str:
    """Round long decimals, and cut the start of a long label, since labels differ at the end."""
    text = escape_control_characters(label)
    text = LONG_DECIMAL.sub(lambda match: f"{float(match[0]):.4g}", text)
    return text if len(text) <= MAX_LABEL_LENGTH else f"…{text[1 - MAX_LABEL_LENGTH :]}"


def _render_figure(
    figure: Figure, title: str, labels: Sequence[str], n_background: int
) -> EncodedFigure:
    """Add the title and a legend, enlarge the figure by the legend's height, and encode it."""
    title = escape_control_characters(title)
    if n_background:
        title += f": the best {N_HIGHLIGHTED} in colour, {n_background} more in grey"
    figure.suptitle(title)
    figures.add_legend(figure, [_format_label(label) for label in labels])
    legend_height = figure.legends[0].get_window_extent().height / figure.dpi
    figure.set_figheight(figure.get_figheight() + legend_height)
    return {extension: figures.render_figure(figure, extension) for extension in figures.FORMATS}
