"""The base class of all settings, which converts pydantic's errors to `InputError`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from policygrad.errors import InputError, create_unknown_name_error


def _parse_number(value: Any) -> Any:
    """Reject booleans, and convert a NumPy scalar to a Python number."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value.item() if isinstance(value, np.generic) else value


def _parse_integer(value: Any) -> Any:
    """Like `_parse_number`, but also accept scientific notation in a string."""
    # pydantic accepts 1e6 as an int, but not the string "1e6" from a flag or a YAML file.
    if isinstance(value, str) and value[:1].isdigit() and "e" in value.lower():
        return float(value)
    return _parse_number(value)


def _parse_none(value: Any) -> Any:
    """Convert the strings "none" and "null" to None."""
    # TOML and flags have no null.
    return None if isinstance(value, str) and value.lower() in ("none", "null") else value


Real = Annotated[float, BeforeValidator(_parse_number)]
Integer = Annotated[int, BeforeValidator(_parse_integer)]
NoneAsText = BeforeValidator(_parse_none)
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Settings(BaseModel):
    """An immutable group of validated settings. Invalid values raise a single `InputError`.

    Attributes:
        key_label: The term for one key of this group in error messages.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    key_label: ClassVar[str] = "setting"

    def __init__(self, /, **values: Any) -> None:
        for key in values:
            if key not in type(self).model_fields:
                raise self.create_unknown_key_error(key)
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(" ".join(map(self._format_error, error.errors()))) from None

    @classmethod
    def create_unknown_key_error(cls, key: str, extra_keys: Sequence[str] = ()) -> InputError:
        """Return the error for the unknown `key`.

        `extra_keys` lists valid keys that are not fields.
        """
        return create_unknown_name_error(cls.key_label, key, [*cls.model_fields, *extra_keys])

    @classmethod
    def _format_error(cls, error: Mapping[str, Any]) -> str:
        """Return one of pydantic's validation errors as a sentence with the key and its value."""
        reason = error["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
        if not error["loc"]:
            return f"{reason}."
        key = error["loc"][0]
        if error["type"] == "missing":
            return f"The {cls.key_label} {key} is missing."
        valid_range = cls._format_range(key)
        return f"{key}={error['input']!r:.80} is not allowed: {reason}{valid_range}."

    @classmethod
    def _format_range(cls, key: str) -> str:
        """Return the valid range of the field `key` in parentheses, if it has two bounds."""
        bounds = {}
        for constraint in cls.model_fields[key].metadata:
            for name, operator in ("gt", ">"), ("ge", "≥"), ("lt", "<"), ("le", "≤"):
                if getattr(constraint, name, None) is not None:
                    bounds[operator] = getattr(constraint, name)
        conditions = " and ".join(f"{operator} {bound:,}" for operator, bound in bounds.items())
        return f" (the range is {conditions})" if len(bounds) > 1 else ""


def validate_integer(name: str, value: Any, minimum: int, maximum: int = 2**63 - 1) -> int:
    """Return the argument `name`, whose value is `value`, as an int. Floats such as 1e6 are valid.

    Raises:
        InputError: If `value` is not an integer from `minimum` to `maximum`.
    """
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if not (is_number and minimum <= value <= maximum and value % 1 == 0):
        bounds = (
            f"from {minimum} to {maximum:,}" if maximum < 2**63 - 1 else f"of at least {minimum}"
        )
        raise InputError(f"{name} should be a whole number {bounds}, not {value!r}.")
    return int(value)
