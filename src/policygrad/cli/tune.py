"""`policygrad tune ALGORITHM ENV`."""

import argparse
from pathlib import Path
from typing import Any

from policygrad.cli.imitation_options import (
    IMITATION_KEYS,
    add_imitation_options,
    parse_imitation_options,
)
from policygrad.cli.options import (
    ALGORITHM_HELP,
    ENV_HELP,
    add_env_options,
    add_list_option,
    add_missing_wrappers_option,
    parse_env_options,
    to_arguments,
    to_flag,
)
from policygrad.cli.shell import format_command
from policygrad.cli.study_options import add_backend_options, print_resume_hint_on_interrupt
from policygrad.cli.values import parse_assignments, parse_list, parse_settings, parse_value
from policygrad.settings.schedule import SHAPES
from policygrad.study.tuning.api import tune
from policygrad.study.tuning.result import SETTINGS_FILE
from policygrad.training.presets import PRESET_HELP

# By parameter of `tune`: the flag's default and its help text.
INTEGER_FLAGS = {
    "total_timesteps": (100_000, "env steps of each run that is not pruned"),
    "n_trials": (40, "number of configs to try"),
    "seed": (0, "seed of the search"),
    "n_fresh_seeds": (5, "number of new seeds that score the winner and the defaults"),
    "eval_episodes": (20, "greedy episodes that score a run"),
}


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    """Parse `arguments` with `parser`, run the search, and print how to train with its result."""
    _add_arguments(parser)
    options = parser.parse_args(arguments)
    domain_texts = parse_assignments(options.search)
    with print_resume_hint_on_interrupt():
        result = tune(
            options.algorithm,
            options.env,
            config=parse_settings(options.set),
            search={key: _parse_domain(key, text) for key, text in domain_texts},
            imitate=parse_imitation_options(options),
            eval_env=options.eval_env,
            only=options.only,
            preset=options.preset,
            folder=options.folder,
            n_jobs=options.n_jobs,
            executor=options.scheduler,
            progress=True,
            **{key: getattr(options, key) for key in INTEGER_FLAGS},
            **parse_env_options(options),
        )
    directory = Path(options.folder).expanduser()
    command = _format_train_command(options, directory / SETTINGS_FILE)
    print(f"\n{result}\n\nReport: {directory / 'report.html'}\nTo train: {command}")


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("algorithm", help=f"a name, or {ALGORITHM_HELP}")
    parser.add_argument("env", help=ENV_HELP)
    add_env_options(parser)
    parser.add_argument("--eval-env", metavar="ENV", help="a separate env on which to score trials")
    add_missing_wrappers_option(parser)
    for key, (default, description) in INTEGER_FLAGS.items():
        help_text = f"{description} (default: {default})"
        # As floats, so that 1e6 is accepted. `tune` checks that they are whole numbers.
        parser.add_argument(to_flag(key), type=float, default=default, metavar="N", help=help_text)
    add_list_option(parser, "--set", "KEY=VALUE", "settings that stay fixed")
    add_list_option(
        parser,
        "--search",
        "KEY=LOW:HIGH",
        "a range, or as KEY=A,B,... a list of values, to add to the default search space",
    )
    parser.add_argument("--only", action="store_true", help="search only the keys of --search")
    parser.add_argument("--preset", help=PRESET_HELP)
    add_imitation_options(parser)
    add_backend_options(parser, "tuning")


def _parse_domain(key: str, text: str) -> tuple[Any, ...] | list[Any]:
    """Parse LOW:HIGH as a tuple, and anything else as a list of values."""
    has_schedule = any(shape in text for shape in SHAPES) or "{" in text
    if text.count(":") == 1 and not has_schedule:
        return tuple(parse_value(key, bound) for bound in text.split(":"))
    return parse_list(key, text)


def _format_train_command(options: argparse.Namespace, settings_path: Path) -> str:
    """Return the `train` command, with a flag for all that a settings file cannot name."""
    code_keys = [key for key in ("algorithm", "env") if ":" in getattr(options, key)]
    command = ["policygrad", "train", "--config", str(settings_path)]
    command += to_arguments(options, [*code_keys, "wrappers", "eval_env", *IMITATION_KEYS])
    if "allow_missing_wrappers" in options:
        command.append("--allow-missing-wrappers")
    return format_command(command)
