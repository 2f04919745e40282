"""`policygrad plot RUN...`."""

import argparse
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from policygrad.errors import InputError, create_unknown_name_error
from policygrad.monitoring import figures
from policygrad.monitoring.logs import CSV_NAME, read_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_METRICS = (
    "current_reward",
    "eval_mean_reward",
    "entropy",
    "approx_kl",
    "value_loss",
    "explained_variance",
)
# A line with fewer points than this gets a marker at each.
MIN_POINTS_WITHOUT_MARKERS = 20


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    """Parse `arguments` with `parser`, and plot the logged metrics of the runs.

    Raises:
        InputError: A directory has no log, a metric is unknown, or the output format is.
    """
    parser.add_argument("runs", nargs="+", type=Path, metavar="run", help="a run directory")
    parser.add_argument(
        "--metrics", nargs="+", metavar="NAME", help=f"columns of {CSV_NAME} to plot"
    )
    parser.add_argument(
        "--output",
        metavar="FILE",
        help="a .png, .svg or .pdf file (default: metrics.png in the first run directory)",
    )
    options = parser.parse_args(arguments)
    output = options.output or options.runs[0] / "metrics.png"
    figures.get_format(output)  # raises for an unknown extension
    logs = [read_rows(directory) for directory in options.runs]
    for directory, rows in zip(options.runs, logs, strict=True):
        if not rows:
            raise InputError(f"{directory} has no rows in a {CSV_NAME}. Give a run directory.")
    logged_metrics = dict.fromkeys(name for rows in logs for row in rows for name in row)
    metrics = options.metrics or _select_default_metrics(logged_metrics) or list(logged_metrics)
    for metric in metrics:
        if metric not in logged_metrics:
            raise create_unknown_name_error("metric", metric, logged_metrics)
    with figures.create_panels(len(metrics)) as (figure, panels):
        for metric, axes in zip(metrics, panels, strict=True):
            _draw_metric(axes, metric, logs)
        figures.add_legend(figure, [directory.resolve().name for directory in options.runs])
        figures.save_figure(figure, output)
    print(f"Wrote {output}")


def _select_default_metrics(logged_metrics: Collection[str]) -> list[str]:
    """Return the default metrics that were logged. An old log has no `current_reward`."""
    names = list(DEFAULT_METRICS)
    if "current_reward" not in logged_metrics:
        names.insert(0, "mean_reward")
    return [name for name in names if name in logged_metrics]


def _draw_metric(axes: Axes, metric: str, logs: Sequence[Sequence[dict[str, Any]]]) -> None:
    """Plot `metric` against timesteps, with a line for each of `logs`."""
    for index, rows in enumerate(logs):
        points = [(row["timesteps"], row[metric]) for row in rows if metric in row]
        marker = "." if len(points) < MIN_POINTS_WITHOUT_MARKERS else None
        axes.plot(*zip(*points, strict=True), marker=marker, **figures.get_line_style(index))
    axes.set_title(metric)
    figures.label_step_axis(axes)
    if metric == "explained_variance":  # which has no lower bound
        axes.set_ylim(max(axes.get_ylim()[0], -1), 1.05)
