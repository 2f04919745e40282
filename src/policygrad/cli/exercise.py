"""`policygrad exercise NAME`."""

import argparse
import re
import tomllib
import traceback
from importlib import resources
from pathlib import Path

from policygrad.checkpoint.files import write_atomically
from policygrad.errors import InputError, create_unknown_name_error
from policygrad.importer import import_location


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Parse `arguments` with `parser`, and list the exercises, start one, or check an answer.

    Returns:
        1 if the answer is wrong, and otherwise 0.

    Raises:
        InputError: The exercise is unknown, or the file is not a Python file with its function.
    """
    starters_file = resources.files("policygrad.exercises") / "starters.toml"
    starters = tomllib.loads(starters_file.read_text("utf-8"))
    parser.add_argument("name", nargs="?", help=f"one of: {', '.join(starters)}")
    parser.add_argument(
        "file", nargs="?", help="your answer (default: NAME.py), created if it is missing"
    )
    options = parser.parse_args(arguments)
    if options.name is None:
        for name, starter in starters.items():
            summary = starter.splitlines()[0].strip('"')
            print(f"{name:16}{summary}")
        return 0
    name = Path(options.name).stem.replace("_", "-")
    if name not in starters:
        raise create_unknown_name_error("exercise", options.name, starters)
    default_file = options.name if options.name.endswith(".py") else f"{name.replace('-', '_')}.py"
    path = Path(options.file or default_file).expanduser()
    if path.suffix != ".py":
        raise InputError(f"{path} should be a Python file, whose name ends in .py.")
    if not path.exists():
        write_atomically(path, starters[name].encode())
        print(f"Wrote {path}. Put your answer there, and give this command again to check it.")
        return 0
    (function_name,) = re.findall(r"^def (\w+)", starters[name], re.MULTILINE)
    return _check_answer(name, path, function_name)


def _check_answer(name: str, path: Path, function_name: str) -> int:
    """Check the function in the file at `path`, print feedback, and return the exit status."""
    # Imported here, so that listing and starting exercises does not wait for JAX.
    from policygrad.exercises.checks import CHECKS, WrongAnswerError

    answer = getattr(import_location(str(path)), function_name, None)
    if not callable(answer):
        raise InputError(f"{path} should define {function_name}(). Delete the file to start again.")
    try:
        print(f"Right. {CHECKS[name](answer)}")
        return 0
    except NotImplementedError:
        print(f"Not yet. Write {function_name}() in {path}, in place of its `raise`.")
    except WrongAnswerError as error:
        print(f"Not yet. {error}")
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == str(path.resolve())]
        location = f" on line {line_numbers[-1]}" if line_numbers else ""
        print(f"Not yet. {function_name}() raised {type(error).__name__}{location}: {error}")
    return 1
