"""The `policygrad` command.

Each subcommand is a module of this package, which is imported only when it runs. The module has a
function `run(parser, arguments)` that adds its flags to `parser`, parses `arguments`, executes the
subcommand, and returns the exit status or None for 0.
"""

import argparse
import importlib
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

from policygrad import __version__
from policygrad.errors import EnvError, PolicygradError, create_unknown_name_error
from policygrad.training.signals import Terminated, handle_interrupts

COMMANDS = {
    "train": "train an agent",
    "resume": "resume an interrupted run",
    "eval": "evaluate an agent",
    "play": "render an agent's episodes in a window, or as a GIF or MP4",
    "plot": "plot the metrics of runs",
    "export": "export an agent's policy as ONNX, or with jax.export",
    "check": "check an env for problems that would harm training",
    "compare": "compare algorithms and settings over many seeds",
    "tune": "search for the best hyperparameters on an env",
    "gradients": "measure the variance and bias of gradient estimators",
    "exercise": "start or check an exercise of the course",
}
# As in a shell, these are 128 plus the signal's number.
SIGINT_STATUS = 130
SIGPIPE_STATUS = 141
SIGTERM_STATUS = 143


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line. After SIGINT, SIGTERM or a closed pipe, exit the process at once.

    Args:
        arguments: The arguments after the program's name; by default those of `sys.argv`.

    Returns:
        The exit status: 0 for success, 1 for a failure, and 2 for invalid input.
    """
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # a Windows code page lacks most characters
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), handle_interrupts(catch_sigterm=True):
            warnings.showwarning = _show_warning
            status = _dispatch_command(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
        return status
    except PolicygradError as error:
        # A traceback helps only where the env's code has raised.
        if isinstance(error, EnvError) and not isinstance(error.__cause__, PolicygradError | None):
            traceback.print_exception(error.__cause__)
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except (KeyboardInterrupt, Terminated) as interrupt:
        sys.stdout.flush()
        # Everything is saved by now, and a normal exit would wait for any running compilation.
        os._exit(SIGTERM_STATUS if isinstance(interrupt, Terminated) else SIGINT_STATUS)
    except BrokenPipeError:
        os._exit(SIGPIPE_STATUS)


def _dispatch_command(arguments: list[str]) -> int:
    """Run the subcommand that `arguments` start with, or else print the help or the version."""
    if not arguments or arguments[0].startswith("-"):
        parser = _create_main_parser()
        parser.parse_args(arguments)
        parser.print_help()
        return 0
    name, *command_arguments = arguments
    if name not in COMMANDS:
        raise create_unknown_name_error("command", name, COMMANDS)
    summary = COMMANDS[name]
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = argparse.ArgumentParser(
        f"policygrad {name}", description=description, allow_abbrev=False
    )
    module = importlib.import_module(f"policygrad.cli.{name}")
    return module.run(parser, [_normalize_flag(argument) for argument in command_arguments]) or 0


def _create_main_parser() -> argparse.ArgumentParser:
    """Return the parser for `--version`, and for the help that lists the subcommands."""
    command_lines = "".join(f"  {name:10}  {summary}\n" for name, summary in COMMANDS.items())
    hint = "Try `policygrad train vpg CartPole-v1`, or `policygrad COMMAND --help`."
    parser = argparse.ArgumentParser(
        "policygrad",
        usage="policygrad COMMAND ...",
        description="Policy-gradient reinforcement learning: REINFORCE and its descendants.",
        epilog=f"commands:\n{command_lines}\n{hint}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"policygrad {__version__}")
    return parser


def _normalize_flag(argument: str) -> str:
    """Replace underscores in a flag's name by hyphens, so that it may be spelled like its key."""
    if not argument.startswith("--"):
        return argument
    name, equals_sign, value = argument.partition("=")
    return name.replace("_", "-") + equals_sign + value


def _show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    """Replace `warnings.showwarning`, to print a warning without its source location."""
    print(f"warning: {message}", file=sys.stderr)
