import shlex
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from policygrad.cli.shell import format_command


@given(st.lists(st.text()))
def test_a_posix_shell_reads_back_the_arguments(arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "platform", "linux")
        command = format_command(arguments)
    assert shlex.split(command) == arguments


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (r"C:\runs\ppo-1", r"C:\runs\ppo-1"),
        (r"C:\My Runs\ppo", r'"C:\My Runs\ppo"'),
        ("C:\\My Runs\\", r'"C:\My Runs\\"'),
        ("R&D", '"R&D"'),
        ("a,b", '"a,b"'),
        ('say "hi"', '"say ""hi"""'),
        ("", '""'),
    ],
)
def test_windows_arguments_get_double_quotes_where_needed(argument, expected):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        command = format_command(["policygrad", argument])
    assert command == f"policygrad {expected}"
