"""Detecting that the user has changed an object whose attributes are compiled in."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

# A check must be cheap compared with an update, so it reads at most this many items of a container.
MAX_ITEMS = 4096


class ChangeDetector:
    """Compares the attributes of `objects`, except the one named `ignored`, with a snapshot."""

    def __init__(self, objects: Iterable[Any], ignored: str | None = None) -> None:
        self._attribute_dicts = [vars(x) for x in objects if hasattr(x, "__dict__")]
        self._ignored = ignored
        self.take_snapshot()

    def take_snapshot(self) -> None:
        """Record the current attributes."""
        self._snapshot = self._list_attributes()  # a live reference keeps each id unique
        self._values = _to_comparable(self._snapshot)

    def has_changed(self) -> bool:
        """Return whether any attribute differs from the snapshot."""
        return (
            bool(self._attribute_dicts) and _to_comparable(self._list_attributes()) != self._values
        )

    def has_reassigned_attribute(self) -> bool:
        """Return `has_changed` faster, but missing any change inside a container or array."""
        current = self._list_attributes()
        return list(map(id, current)) != list(map(id, self._snapshot)) and self.has_changed()

    def _list_attributes(self) -> list[Any]:
        """Return the current values of all watched attributes."""
        return [
            x
            for attributes in self._attribute_dicts
            for name, x in attributes.items()
            if name != self._ignored
        ]


def _to_comparable(x: Any, depth: int = 3) -> Any:
    """Return a summary of `x`, down to `depth` levels of containers, that `==` can compare."""
    if isinstance(x, dict | list | tuple) and len(x) <= MAX_ITEMS and depth:
        return [_to_comparable(y, depth - 1) for y in (x.values() if isinstance(x, dict) else x)]
    if isinstance(x, np.ndarray):
        return zlib.crc32(x.flat[:: x.size // MAX_ITEMS + 1].tobytes())
    return repr(x) if isinstance(x, int | float | str | np.generic) else id(x)
