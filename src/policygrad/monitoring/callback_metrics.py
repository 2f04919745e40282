"""The metrics that callbacks add by `Trainer.log`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from policygrad.envs.info_names import MAX_CHARACTERS
from policygrad.errors import InputError
from policygrad.training.update_validation import is_reserved_metric

MAX_NAMES = 200


class CallbackMetrics:
    """Validates logged values, and holds them until their rows are written.

    Attributes:
        pending: The values by the timesteps of their update, and then by name.
    """

    def __init__(self) -> None:
        self.pending: dict[int, dict[str, float]] = {}
        self._names: set[str] = set()

    def add(self, row: dict[str, Any], values: Mapping[str, Any]) -> None:
        """Add `values` to `row`, the metrics of one update.

        Raises:
            InputError: If a name is invalid or reserved, or a value is not one number.
        """
        for name, value in values.items():
            if name not in self._names:
                self._check_new_name(name, row)
                self._names.add(name)
            try:
                row[name] = float(np.asarray(value).astype(float, casting="same_kind").item())
            except TypeError, ValueError:
                raise InputError(f"{name} must be one number; got {value!r:.80}.") from None
            self.pending.setdefault(row["timesteps"], {})[name] = row[name]

    def _check_new_name(self, name: Any, row: Mapping[str, Any]) -> None:
        """Raise an `InputError` unless `name` can be a new column beside those of `row`."""
        is_plain = isinstance(name, str) and name.isprintable() and name[:1].isalnum()
        if not (is_plain and name == name.strip()[:MAX_CHARACTERS]):
            raise InputError(
                f"A metric's name must be text of up to {MAX_CHARACTERS} characters that begins "
                f"with a letter or digit; got {name!r:.80}."
            )
        if name in row or is_reserved_metric(name):
            raise InputError(f"The metric name {name!r} is reserved. Write {f'my_{name}'!r}.")
        if len(self._names) >= MAX_NAMES:
            raise InputError(f"Callbacks may log {MAX_NAMES} names. Use the same ones each time.")
