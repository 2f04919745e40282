"""Parsing the text of a flag: KEY=VALUE pairs, lists, and references to policies or data."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from policygrad.envs.factory import find_env_creator
from policygrad.errors import InputError
from policygrad.imitation.recordings import load_minari
from policygrad.settings import files

THOUSANDS_SEPARATED_NUMBER = re.compile(r"[-+]?\d{1,3}(,\d{3})+(\.\d*)?")
# No list has an item with a leading zero, so this comma is inside a number, as in 0,01 or 1,024.
COMMA_BEFORE_ZERO = re.compile(r"\d,0\d")
COMMA_HINT = (
    "Commas separate values, so write numbers without a thousands separator and with a decimal "
    "point, as in 1024 or 0.01."
)


def parse_assignments(texts: Iterable[str]) -> list[tuple[str, str]]:
    """Return each of `texts` split at its first "=". Raise `InputError` if one has none."""
    pairs = []
    for text in texts:
        key, equals_sign, value = text.partition("=")
        if not equals_sign:
            raise InputError(f"Expected KEY=VALUE; got {text!r}.")
        pairs.append((key, value))
    return pairs


def parse_settings(texts: Iterable[str]) -> dict[str, Any]:
    """Return the KEY=VALUE `texts` of `--set` as a config dict."""
    return {key: parse_value(key, text) for key, text in parse_assignments(texts)}


def parse_value(key: str, text: str) -> Any:
    """Return the value `text` of the setting `key`, which may be a list in brackets.

    Raises:
        InputError: `text` is not valid YAML, or has a comma inside a number.
    """
    is_single_number = THOUSANDS_SEPARATED_NUMBER.fullmatch(text) and key != "hidden_sizes"
    if is_single_number or COMMA_BEFORE_ZERO.search(text):
        unbracketed = text.removeprefix("[").removesuffix("]")
        raise InputError(f"{key}={unbracketed} has a comma inside a number. {COMMA_HINT}")
    return parse_yaml_value(key, text)


def parse_list(key: str, text: str) -> list[Any]:
    """Return the comma-separated values in `text` for `key`. Raise `InputError` for a duplicate."""
    values = parse_value(key, f"[{text}]")
    for index, value in enumerate(values):
        if value in values[:index]:
            raise InputError(f"{key}={text} lists the value {value} twice. {COMMA_HINT}")
    return values


def parse_yaml_value(key: str, text: str) -> Any:
    """Return `text` parsed as a YAML value. Raise `InputError`, naming `key`, if it is invalid."""
    try:
        return files.parse_value(text)
    except yaml.YAMLError, ValueError:
        raise InputError(
            f"The value of {key} must be a number, text, or a YAML list or mapping; got {text!r}. "
            "Put text in quotes."
        ) from None


def resolve_policy_reference(text: str) -> Any:
    """Resolve the argument of `--rule` or `--imitate`.

    Args:
        text: The path of an agent or of recordings, `minari:ID`, or `file.py:name`.

    Returns:
        The path, the Minari data set, or the imported object.

    Raises:
        InputError: `text` is none of these.
    """
    if Path(text).expanduser().exists() and not text.endswith(".py"):
        return Path(text)
    if text.startswith("minari:"):
        return load_minari(text.removeprefix("minari:"))
    if not re.search(r":[\w.]+$", text):
        raise InputError(
            f"There is no agent or data at {text}. Give an existing path, or a function as in "
            "rules.py:base_stock."
        )
    return find_env_creator(text)
