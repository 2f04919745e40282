"""Formatting a command so that it can be pasted into the user's shell."""

import re
import shlex
import sys
from collections.abc import Iterable

# Arguments made of these characters need no quotes in cmd.exe or in PowerShell.
WINDOWS_PLAIN_ARGUMENT = re.compile(r"[\w+=:./\\-]+")


def format_command(arguments: Iterable[str]) -> str:
    """Return `arguments` quoted for a POSIX shell, or on Windows for cmd.exe and PowerShell."""
    if sys.platform == "win32":
        return " ".join(map(_quote_for_windows, arguments))
    return shlex.join(arguments)


def _quote_for_windows(argument: str) -> str:
    """Quote `argument`, if necessary, in a way that both Windows shells accept."""
    if WINDOWS_PLAIN_ARGUMENT.fullmatch(argument):
        return argument
    # Backslashes are doubled before a quote. A doubled quote is a literal one in both shells.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', '""')
    return f'"{escaped}"'
