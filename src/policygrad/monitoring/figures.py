"""The style and output of all figures."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from policygrad.checkpoint.files import write_atomically
from policygrad.checkpoint.outputs import FIGURE, check_output
from policygrad.errors import InputError
from policygrad.extras import import_extra

FORMATS = ("png", "svg", "pdf")
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "axes.titlesize": 11,
    "font.size": 10,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "policygrad",
    "text.parse_math": False,  # a dollar sign in a user's label is a dollar sign
    "axes.formatter.use_mathtext": False,
}


@contextlib.contextmanager
def create_panels(count: int, n_columns: int = 3) -> Iterator[tuple[Any, list[Any]]]:
    """Yield a figure and its `count` axes in up to `n_columns`.

    The style holds inside the block.
    """
    matplotlib = import_extra("matplotlib", "plot")
    n_columns = min(count, n_columns)
    n_rows = -(-count // n_columns)
    with matplotlib.rc_context(STYLE):
        size = max(4.2 * n_columns, 6.4), 3.1 * n_rows + 0.5
        figure = import_extra("matplotlib.figure", "plot").Figure(size, layout="constrained")
        figure.get_layout_engine().set(wspace=0.06)
        yield figure, [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(count)]


def get_line_style(index: int) -> dict[str, Any]:
    """Return the colour, dashes and width of the line at `index`."""
    dashes = ("-", "--", ":", "-.")[index // len(COLORS) % 4]
    return {"color": COLORS[index % len(COLORS)], "linestyle": dashes, "linewidth": 1.6}


def label_step_axis(axes: Any, text: str = "env steps") -> None:
    """Label the x-axis of `axes` with `text`, and its ticks with SI prefixes."""
    axes.set_xlabel(text)
    axes.xaxis.set_major_formatter(import_extra("matplotlib.ticker", "plot").EngFormatter(sep=""))


def label_log_axis(axis: Any) -> None:
    """Label a logarithmic `axis` with plain numbers, since the style disables mathtext."""
    ticker = import_extra("matplotlib.ticker", "plot")
    axis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axis.set_minor_formatter(ticker.LogFormatter(minor_thresholds=(1, 0.4)))


def add_legend(figure: Any, labels: list[str]) -> None:
    """Add a legend below `figure`, with one line style for each of `labels`."""
    line = import_extra("matplotlib.lines", "plot").Line2D
    handles = [line([], [], **get_line_style(index)) for index in range(len(labels))]
    n_columns = max(1, int(11 * figure.get_figwidth() // (max(map(len, labels)) + 8)))
    figure.legend(handles, labels, loc="outside lower center", ncols=n_columns)


def render_figure(figure: Any, file_format: str) -> bytes:
    """Return `figure` as the bytes of a file in `file_format`."""
    data = io.BytesIO()
    figure.savefig(
        data, format=file_format, dpi=130, metadata={"Date": None} if file_format == "svg" else None
    )
    return data.getvalue()


def get_format(path: str | os.PathLike[str]) -> str:
    """Return the figure format that the suffix of `path` names.

    Raises:
        InputError: If it is not one of `FORMATS`.
    """
    file_format = Path(path).suffix.lower()[1:]
    if file_format not in FORMATS:
        raise InputError(f"{path} must end in one of: {', '.join('.' + x for x in FORMATS)}.")
    return file_format


def save_figure(figure: Any, path: str | os.PathLike[str]) -> None:
    """Write `figure` to `path`, which may replace only another figure."""
    check_output(path, FIGURE)
    write_atomically(path, render_figure(figure, get_format(path)))
