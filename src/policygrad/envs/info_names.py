"""The metric names of `info` keys."""

from collections.abc import Mapping
from typing import Any

from policygrad.envs.vector.batch import MAX_INFO_KEYS

INFO_METRIC_PREFIX = "info/"
MAX_CHARACTERS = 200


class InfoNames:
    """Names the first `MAX_INFO_KEYS` keys of a run, so that the log's width is bounded."""

    def __init__(self) -> None:
        self._names: dict[Any, str] = {}

    def as_metrics(self, means: Mapping[Any, float]) -> dict[str, float]:
        """Return `means` keyed by metric name, without the keys beyond the limit."""
        names = self._names
        for key in means:
            if key not in names and len(names) < MAX_INFO_KEYS:
                names[key] = INFO_METRIC_PREFIX + _escape_name(str(key)[:MAX_CHARACTERS])
        return {names[key]: mean for key, mean in means.items() if key in names}


def _escape_name(text: str) -> str:
    """Escape unprintable characters and strip trailing space, so a CSV file preserves the name."""
    characters = (char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)
    return "".join(characters).rstrip()
