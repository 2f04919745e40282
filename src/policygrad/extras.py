"""Importing optional dependencies on first use."""

import importlib
import importlib.metadata
import re
from types import ModuleType

from policygrad.errors import InputError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import and return `module`, which the optional dependency group `extra` provides.

    Raises:
        InputError: If it is not installed. The message has the command that installs it.
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise create_missing_extra_error(module.partition(".")[0], extra) from error


def create_missing_extra_error(dependency: str, extra: str) -> InputError:
    """Return the error for a missing `dependency` of the optional dependency group `extra`.

    The message lists the group's packages, so that its command works however policygrad itself
    was installed.
    """
    packages = []
    for requirement in importlib.metadata.requires("policygrad") or ():
        package, _, marker = requirement.partition(";")
        if re.search(rf"\b{extra}\b", marker):
            packages.append(f'"{package.strip()}"')
    command = f"pip install {' '.join(packages)}"
    return InputError(f"{dependency} is not installed. Get the {extra} extra by: {command}")
