"""The flags that select a teacher to imitate before training."""

import argparse
from typing import Any

from policygrad.cli.options import to_flag
from policygrad.cli.values import parse_assignments, resolve_policy_reference
from policygrad.errors import InputError

# By the flag's key: the parameter of `Trainer.imitate`, and the help text.
NUMERIC_FLAGS = {
    "imitate_timesteps": ("total_timesteps", "env steps to collect for imitation (default: 20000)"),
    "imitate_exploration": ("exploration", "action noise that the clone keeps (default: 0.15)"),
    "imitate_epochs": ("n_epochs", "epochs over the examples in each round (default: 10)"),
}
IMITATION_KEYS = ("imitate", *NUMERIC_FLAGS, "imitate_columns")


def add_imitation_options(parser: argparse.ArgumentParser) -> None:
    """Add `--imitate` and the `--imitate-...` flags to `parser`."""
    group = parser.add_argument_group("imitation before training")
    group.add_argument(
        "--imitate",
        metavar="TEACHER",
        help="file.py:function, an agent, a .csv, .parquet, .jsonl or .npz file, or minari:ID",
    )
    group.add_argument(
        "--imitate-columns",
        nargs="+",
        action="extend",
        metavar="FIELD=A,B,...",
        help="column names of recordings, as in observations=x,speed actions=force",
    )
    for key, (_, help_text) in NUMERIC_FLAGS.items():
        group.add_argument(to_flag(key), metavar="X", help=help_text)


def parse_imitation_options(options: argparse.Namespace) -> dict[str, Any] | None:
    """Return the keyword arguments for `Trainer.imitate` in `options`, or None without a teacher.

    Raises:
        InputError: An `--imitate-...` flag is given without `--imitate`.
    """
    keywords = {}
    for key, (parameter, _) in NUMERIC_FLAGS.items():
        value = getattr(options, key)
        if value is not None:
            keywords[parameter] = value
    if options.imitate_columns:
        pairs = parse_assignments(options.imitate_columns)
        keywords["columns"] = {field: _parse_column_names(text) for field, text in pairs}
    if options.imitate:
        return {"teacher": resolve_policy_reference(options.imitate), **keywords}
    if keywords:
        raise InputError("The --imitate-... flags require a teacher. Give one with --imitate.")
    return None


def _parse_column_names(text: str) -> str | list[str] | None:
    """Return `text` as one name or prefix, a list of names, or None to ignore the field."""
    if text in ("", "None"):
        return None
    return text.split(",") if "," in text else text
