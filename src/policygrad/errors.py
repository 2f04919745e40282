"""The exceptions and warnings of policygrad. Each message states the cause and the fix."""

import difflib
from collections.abc import Iterable


class PolicygradError(Exception):
    """Base class of every error that the user can fix.

    Attributes:
        exit_status: The exit status of a CLI command that fails with this error.
    """

    exit_status = 1


class InputError(PolicygradError, ValueError):
    """A setting, name, file or argument is invalid."""

    exit_status = 2


class EnvError(PolicygradError, RuntimeError):
    """An env raised an exception, or returned an invalid value."""


class NonFiniteError(PolicygradError, FloatingPointError):
    """An update produced NaN or infinity, and was discarded."""


class StorageError(PolicygradError, OSError):
    """A file could not be written."""


class ClusterError(PolicygradError, ConnectionError):
    """Another process of a distributed run, or a study's scheduler, is unreachable."""


class PolicygradWarning(UserWarning):
    """Execution continues, but the result may differ from what the user expects."""


class HealthWarning(PolicygradWarning):
    """A health check indicates that training is failing."""


def create_unknown_name_error(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Return an error that suggests the closest valid name, and lists all if they are few.

    Args:
        kind: What the name identifies, such as "env" or "config key".
        name: The unknown name.
        known: The valid names.
    """
    options = {option.lower(): option for option in known}
    close_matches = difflib.get_close_matches(str(name)[:200].lower(), options, n=1)
    message = f"Unknown {kind} {name!r}."
    if close_matches:
        message += f" Did you mean {options[close_matches[0]]!r}?"
    max_listed = 8 if close_matches else 40
    if len(options) <= max_listed:
        message += f" Choose from: {', '.join(options.values())}."
    return InputError(message)
