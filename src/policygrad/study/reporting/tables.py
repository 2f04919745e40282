"""Tables as terminal text, HTML and CSV. The text of a cell is always escaped."""

import html
import math
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len

from policygrad.checkpoint.files import encode_csv
from policygrad.study.compare.statistics import Estimate

NOTE_WIDTH = 96
# In the order of replacement, so a symbol comes before any that it contains.
ASCII_SYMBOLS = {"γᵗ": "gamma^t", "γ": "gamma", "λ": "lambda", "∇J": "grad J", "≈": "is about"}


@dataclass(frozen=True)
class Table:
    """A table of formatted cells.

    Attributes:
        title: The heading above the table.
        header: The column names.
        rows: The cells of each row.
        n_label_columns: How many leading columns align left. The rest are numbers, and align right.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_label_columns: int

    def to_text(self) -> str:
        """Return the title and the table, with columns aligned for a terminal."""
        rows = [list(map(escape_control_characters, row)) for row in [self.header, *self.rows]]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines = [self._format_text_row(row, widths) for row in rows]
        return "\n".join([escape_control_characters(self.title), *lines])

    def to_html(self) -> str:
        """Return a `<table>` element, without the title."""
        head = self._format_html_row("th", self.header)
        body = "\n".join(self._format_html_row("td", row) for row in self.rows)
        return f"<table>\n<thead>{head}</thead>\n<tbody>{body}</tbody>\n</table>"

    def _format_text_row(self, cells: Sequence[str], widths: Sequence[int]) -> str:
        """Pad `cells` to `widths`, which are in terminal columns, and join them."""
        padded = []
        for index, cell in enumerate(cells):
            padding = " " * (widths[index] - cell_len(cell))
            padded.append(cell + padding if index < self.n_label_columns else padding + cell)
        return "  ".join(padded).rstrip()

    def _format_html_row(self, tag: str, cells: Sequence[str]) -> str:
        """Return a `<tr>` element with each of `cells` in a `tag` element."""
        elements = []
        for index, cell in enumerate(cells):
            css_class = "label" if index < self.n_label_columns else "number"
            elements.append(f'<{tag} class="{css_class}">{html.escape(cell)}</{tag}>')
        return f"<tr>{''.join(elements)}</tr>"


def format_notes(notes: Iterable[str]) -> str:
    """Return `notes` wrapped for a terminal, each starting on a new line."""
    return "\n".join(textwrap.fill(escape_control_characters(note), NOTE_WIDTH) for note in notes)


def format_estimate(estimate: Estimate, format_spec: str) -> str:
    """Return a scalar `estimate` as "value (low to high)" in `format_spec`, omitting any NaN."""
    value, low, high = estimate
    text = "–" if math.isnan(value) else format(value, format_spec)
    if math.isnan(low):
        return text
    return f"{text} ({low:{format_spec}} to {high:{format_spec}})"


def replace_unencodable_symbols(text: str) -> str:
    """Return `text` with mathematical symbols spelled out, unless standard output is Unicode.

    A Windows code page lacks them.
    """
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if encoding.lower().startswith("utf"):
        return text
    for symbol, replacement in ASCII_SYMBOLS.items():
        text = text.replace(symbol, replacement)
    return text


def escape_control_characters(text: str) -> str:
    """Return `text` with escapes for characters that could move a cursor or change colours."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def encode_records_as_csv(records: Sequence[Mapping[str, Any]]) -> bytes:
    """Return `records` as a CSV file with their keys as its header. NaN becomes an empty cell."""
    if not records:
        return encode_csv([])
    rows = [[None if value != value else value for value in row.values()] for row in records]
    return encode_csv([list(records[0]), *rows])
