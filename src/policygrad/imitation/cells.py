"""Converting the cells of a column to numbers. Text is parsed as a literal, never evaluated."""

import ast
import contextlib
import json
import re
from decimal import Decimal
from typing import Any

import numpy as np

from policygrad.spaces.nesting import RowError

# Where NumPy prints spaces between the elements of an array, a literal needs commas.
ELEMENT_GAP = re.compile(r"(?<=[\w.\]])\s+(?=[-\w.\[])")
DECIMAL_COMMA = re.compile(r"(^\s*[-+]?\d*),(\d+([eE][-+]?\d+)?\s*$)")
# An integer with points as thousands separators, such as 1.024.
GROUPED_INTEGER = re.compile(r"0|[-+]?[1-9]\d{0,2}(\.\d{3})*")


def parse_column(values: Any) -> Any:
    """Return `values` as a numeric array or a list of parsed cells; a mapping stays unchanged."""
    if hasattr(values, "to_numpy"):
        values = values.to_numpy()
    if isinstance(values, list):
        return [_parse_cell(cell) for cell in values]
    return _parse_cell(values) if isinstance(values, np.ndarray) else values


def convert_decimal_commas(values: np.ndarray, name: str) -> np.ndarray:
    """Replace decimal commas by points, in a text column of a file that has semicolons.

    Args:
        values: The column's cells.
        name: The column's name, for errors.

    Returns:
        The cells as an array of objects.

    Raises:
        RowError: A point could be either a decimal point or a thousands separator.
    """
    texts = [str(cell).strip() for cell in values]
    if all(map(GROUPED_INTEGER.fullmatch, texts)):
        for row, text in enumerate(texts):
            if "." in text:
                raise RowError(
                    row,
                    f"column {name!r} is {text}, where the point may separate thousands or "
                    "decimals. Save the file with decimal commas and without thousands separators",
                )
    cells = [
        DECIMAL_COMMA.sub(r"\1.\2", cell) if isinstance(cell, str) else cell for cell in values
    ]
    return np.array(cells, object)


def _parse_cell(cell: Any) -> Any:
    """Parse text, also inside an array of objects, and convert a `Decimal` to a float."""
    if isinstance(cell, str):
        return _parse_text(cell)
    if isinstance(cell, np.ndarray) and cell.ndim and cell.dtype.kind in "OUT":
        return [_parse_cell(element) for element in cell]
    return float(cell) if isinstance(cell, Decimal) else cell


def _parse_text(cell: str) -> Any:
    """Parse a number, a boolean, or a list or dict of those. Return any other `cell` as text."""
    text = cell.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    # Without a comma, parentheses are not a tuple: in accounting they mark a negative number.
    is_container = text.startswith(("[", "{")) or (text.startswith("(") and "," in text)
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text) if is_container else float(text)
    if is_container:
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return ast.literal_eval(text if "," in text else ELEMENT_GAP.sub(",", text))
    return str(cell)
