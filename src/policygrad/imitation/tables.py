"""Recordings as named columns, from a mapping, a data frame or a file."""

import csv
import functools
import io
import itertools
import json
import operator
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from policygrad.errors import InputError
from policygrad.extras import import_extra
from policygrad.imitation.cells import convert_decimal_commas
from policygrad.settings.config import MAX_BATCH_STEPS

MAX_ROWS = MAX_BATCH_STEPS // 2
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".zst")
CSV_DELIMITERS = ",;\t|"


def _describe_row(row: int) -> str:
    """Return the location of `row` in a table that has no line numbers or index."""
    return f"row {row}"


@dataclass(frozen=True)
class Table:
    """Named columns. They are read on demand, so an unused one may hold anything.

    Attributes:
        names: The column names. Those of nested columns are joined by dots.
        read_column: Returns the values of the column at an index of `names`.
        describe_row: Returns the location of a row for errors, with any line number or index.
    """

    names: list[str]
    read_column: Callable[[int], Any]
    describe_row: Callable[[int], str] = _describe_row


def load_table(data: Any) -> Table | None:
    """Return the columns of `data`, or None if it is not a table or the path of one."""
    if isinstance(data, str | os.PathLike):
        return _read_file(Path(data).expanduser().absolute())
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return _from_data_frame(data)
    if hasattr(data, "column_names") and hasattr(data, "schema"):
        return _from_arrow(data)
    return None


def check_row_count(row_count: int) -> None:
    """Raise `InputError` if `row_count` exceeds `MAX_ROWS`."""
    if row_count > MAX_ROWS:
        raise InputError(f"there are over {MAX_ROWS:,} recorded steps. Use a subset of them.")


def check_byte_count(byte_count: int) -> None:
    """Raise `InputError` if `byte_count` exceeds an eighth of memory, as fitting copies data."""
    if byte_count > psutil.virtual_memory().total / 8:
        raise InputError(
            f"{byte_count / 1e9:.1f} GB of steps would not fit in memory; use a subset"
        )


def _from_mapping(mapping: Mapping[Any, Any]) -> Table:
    """Return a column for each key, and for each key of a nested `info` or `infos` mapping."""
    paths: list[tuple[Any, ...]] = []
    for key in mapping:
        is_info = isinstance(mapping, dict) and key in ("info", "infos")
        is_nested = is_info and isinstance(mapping[key], Mapping)
        if is_nested:
            paths += [(key, inner_key) for inner_key in mapping[key]]
        else:
            paths.append((key,))

    def read_column(index: int) -> Any:
        return functools.reduce(operator.getitem, paths[index], mapping)

    return Table([".".join(map(str, path)) for path in paths], read_column)


def _from_data_frame(frame: Any) -> Table:
    """Return the columns of a pandas `DataFrame`, followed by its named index levels."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    names = [
        ".".join(map(str, name)).rstrip(".") if isinstance(name, tuple) else str(name)
        for name in [*frame.columns, *levels]
    ]

    def read_column(index: int) -> Any:
        if index < frame.shape[1]:
            return frame.iloc[:, index].to_numpy()
        return frame.index.get_level_values(levels[index - frame.shape[1]]).to_numpy()

    def describe_row(row: int) -> str:
        (label,) = frame.index[row : row + 1].tolist()
        return f"row {row}" if label == row else f"row {row} (index {label})"

    return Table(names, read_column, describe_row)


def _from_arrow(table: Any) -> Table:
    """Return the columns of an Arrow table, with a column for each field of a struct."""
    flattened = table.flatten()
    while flattened.column_names != table.column_names:  # each call flattens one level
        table = flattened
        flattened = table.flatten()
    return Table(table.column_names, lambda index: table.column(index).to_numpy())


def _read_file(path: Path) -> Table:
    """Read a file in the format that its suffix names, before any compression suffix."""
    is_compressed = path.suffix in COMPRESSION_SUFFIXES
    suffix = (path.with_suffix("") if is_compressed else path).suffix.lower()
    if suffix not in READERS:
        raise InputError(
            f"Could not read {path}. Save recordings as an .npz file, or as .csv, .parquet or "
            ".jsonl."
        )
    try:
        return READERS[suffix](path)
    except (OSError, ValueError, EOFError, MemoryError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"Could not read {path}: {str(error).rstrip('.'):.400}.") from None


def _read_npz(path: Path) -> Table:
    """Return the arrays of an .npz file as columns. Pickled objects are not loaded."""
    with zipfile.ZipFile(path) as archive:
        check_byte_count(sum(member.file_size for member in archive.infolist()))
        names = [name.removesuffix(".npy") for name in archive.namelist()]

    def read_column(index: int) -> Any:
        name = names[index]
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return arrays[name]
        except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
            problem = str(error).rstrip(".")
        if "pickle" in problem:
            problem = f"{name} holds objects. Save each part of a Dict by itself, as {name}.KEY"
        raise InputError(f"Could not read {path} as an .npz file of arrays: {problem}.")

    return Table(names, read_column)


def _read_parquet(path: Path) -> Table:
    """Read a Parquet file, or a directory of them with Hive partitioning."""
    dataset = import_extra("pyarrow.dataset", "tables").dataset(path, partitioning="hive")
    check_row_count(dataset.count_rows())
    return _from_arrow(dataset.to_table())


def _read_csv(path: Path) -> Table:
    """Read a text table with a header, detecting its delimiter and skipping empty rows."""
    arrow_csv = import_extra("pyarrow.csv", "tables")
    with _open_text(path) as file:
        header = next((line for line in file if line.strip()), "")
    if not set(header) & set(CSV_DELIMITERS):
        raise ValueError(f"its first line should name the columns, but is {header.strip()!r:.80}")
    delimiter = csv.Sniffer().sniff(header, CSV_DELIMITERS).delimiter
    has_decimal_commas = delimiter == ";"
    table = arrow_csv.read_csv(
        path,
        # Without threads, an error in the number of cells names its row.
        arrow_csv.ReadOptions(use_threads=False),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        ),
        arrow_csv.ConvertOptions(
            null_values=[""],
            strings_can_be_null=True,
            decimal_point="," if has_decimal_commas else ".",
        ),
    )
    validity_masks = (column.is_valid().to_numpy() for column in table.columns)
    table = table.filter(functools.reduce(np.logical_or, validity_masks))

    def read_column(index: int) -> np.ndarray:
        values = table.column(index).to_numpy()
        if has_decimal_commas and values.dtype == object:
            return convert_decimal_commas(values, table.column_names[index])
        return values

    def describe_row(row: int) -> str:
        with _open_text(path) as file:
            reader = csv.reader(file, delimiter=delimiter)
            line_numbers = (reader.line_num for cells in reader if len(cells) > 1 and any(cells))
            return f"row {row} (line {next(itertools.islice(line_numbers, row + 1, None))})"

    return Table(table.column_names, read_column, describe_row)


def _read_json_lines(path: Path) -> Table:
    """Read a file with one JSON object on each line. A missing key gives None."""
    records = []
    line_numbers = []
    with _open_text(path) as file:
        for line_number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                records.append(dict(_flatten_record(json.loads(line))))
            except ValueError, AttributeError, RecursionError:
                raise ValueError(f"line {line_number} is not one JSON object") from None
            line_numbers.append(line_number)
            check_row_count(len(records))
    names = list(dict.fromkeys(name for record in records for name in record))
    return Table(
        names,
        lambda index: [record.get(names[index]) for record in records],
        lambda row: f"row {row} (line {line_numbers[row]})",
    )


def _flatten_record(record: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the leaves of a nested record, with their keys joined by dots."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{name}", inner) for name, inner in _flatten_record(value))
        else:
            yield key, value


def _open_text(path: Path) -> io.TextIOWrapper:
    """Open a file, which is decompressed if its suffix says so."""
    stream = import_extra("pyarrow", "tables").input_stream(path)
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace", newline="")


READERS: dict[str, Callable[[Path], Table]] = {
    ".npz": _read_npz,
    ".csv": _read_csv,
    ".tsv": _read_csv,
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
}
