"""A study's report: CSV files, figure files, and one self-contained HTML page."""

import base64
import html
import importlib.util
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from policygrad.checkpoint.files import write_atomically
from policygrad.errors import PolicygradWarning
from policygrad.extras import create_missing_extra_error
from policygrad.study.compare.archive import REPORT_TABLES
from policygrad.study.compare.results import Study
from policygrad.study.reporting.plots import (
    EncodedFigure,
    draw_aggregates,
    draw_diagnostics,
    draw_returns,
)
from policygrad.study.reporting.tables import Table, encode_records_as_csv

# With more labels than this, the settings table has a row for each label, and not a column.
MAX_LABEL_COLUMNS = 6
META_TAGS = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
)
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff;
       max-width: 70rem; margin: 2.5rem auto; padding: 0 1rem; }
h1 { margin-bottom: 0.25rem; }
h2 { margin-top: 2.5rem; padding-top: 1rem; border-top: 1px solid #d0d7de; }
p { color: #4b535d; margin: 0.4rem 0; max-width: 48rem; }
h2, p, td.label { overflow-wrap: anywhere; }
img { width: 100%; margin-top: 1.25rem; }
summary { cursor: pointer; margin: 0.8rem 0; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.35rem 0.8rem; border-bottom: 1px solid #e4e8ec; }
th { font-weight: 600; border-bottom-color: #8c959f; }
.label { text-align: left; min-width: 6rem; }
.number { text-align: right; white-space: nowrap; }
"""


def write_report(
    study: Study,
    directory: Path,
    title: str = "Comparison",
    leading_notes: Sequence[str] = (),
    leading_tables: Sequence[Table] = (),
) -> None:
    """Write the CSV files, `figures/` and `report.html`. Without Matplotlib, warn and omit figures.

    Args:
        study: The results.
        directory: Where to write them.
        title: The page's title.
        leading_notes: Paragraphs to put before the study's notes.
        leading_tables: Tables to put before the study's tables.
    """
    for name in REPORT_TABLES:
        rows = getattr(study, name)()
        write_atomically(directory / f"{name}.csv", encode_records_as_csv(rows))
    can_draw = importlib.util.find_spec("matplotlib") is not None
    if not can_draw:
        message = f"The report has no figures. {create_missing_extra_error('matplotlib', 'plot')}"
        warnings.warn(message, PolicygradWarning, stacklevel=3)

    def write_figure(stem: str, draw: Callable[..., EncodedFigure], *arguments: str) -> str:
        """Save a figure in every format, and return its `<img>` element, or "" if there is none."""
        images = draw(study, *arguments) if can_draw else {}
        if not images:
            return ""
        for extension, image in images.items():
            write_atomically(directory / "figures" / f"{stem}.{extension}", image)
        encoded = base64.b64encode(images["svg"]).decode()
        return f'<img src="data:image/svg+xml;base64,{encoded}" alt="{stem}">'

    lines = [
        '<!doctype html>\n<html lang="en">',
        META_TAGS,
        f"<title>{title}</title><style>{STYLE}</style>",
        f"<h1>{title}</h1>",
    ]
    lines += [f"<p>{html.escape(note)}</p>" for note in [*leading_notes, *study.notes()]]
    lines += [_render_table(table, heading_level=2) for table in leading_tables]
    overall_tables = study.overall_tables()
    if overall_tables:
        statistics_table, ranges_table = overall_tables
        lines.append(_render_table(statistics_table, heading_level=2))
        lines.append(write_figure("all-envs", draw_aggregates))
        lines.append(_render_table(ranges_table, heading_level=3))
    for number, env in enumerate(study.envs, 1):
        score_table, *other_tables = study.tables(env)
        stem = f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', env)[:60]}"
        lines.append(_render_table(score_table, heading_level=2))
        lines.append(write_figure(f"{stem}-returns", draw_returns, env))
        lines.append(write_figure(f"{stem}-diagnostics", draw_diagnostics, env))
        lines += [_render_table(table, heading_level=3) for table in other_tables]
        lines.append(_render_settings(study, env))
    write_atomically(directory / "report.html", "\n".join(lines).encode(errors="replace"))


def _render_table(table: Table, heading_level: int) -> str:
    """Return `table` as HTML, under its title."""
    heading = f"<h{heading_level}>{html.escape(table.title)}</h{heading_level}>"
    return f'{heading}\n<div class="scroll">{table.to_html()}</div>'


def _render_settings(study: Study, env: str) -> str:
    """Return HTML for the settings that differ by label on `env`, and the shared ones collapsed."""
    entries = [entry for entry in study.entries if entry.env == env and not entry.is_rule]
    differing_rows = []
    shared_rows = []
    for key in dict.fromkeys(key for entry in entries for key in entry.settings):
        values = [str(entry.settings.get(key, "–")) for entry in entries]
        if len(set(values)) > 1:
            differing_rows.append([key, *values])
        else:
            shared_rows.append([key, values[0]])
    section = "<h3>Settings</h3>"
    if differing_rows:
        grid = [["", *(entry.label for entry in entries)], *differing_rows]
        if len(entries) > MAX_LABEL_COLUMNS:
            grid = [list(column) for column in zip(*grid, strict=True)]
        table = Table("Settings", grid[0], grid[1:], n_label_columns=1)
        section = _render_table(table, heading_level=3)
    shared_table = Table("", ["key", "value"], shared_rows, n_label_columns=2)
    return (
        f"{section}\n<details><summary>Shared by all</summary>"
        f'<div class="scroll">{shared_table.to_html()}</div></details>'
    )
