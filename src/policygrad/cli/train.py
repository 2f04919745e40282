"""`policygrad train ALGORITHM ENV`."""

import argparse
import re
import secrets
import time
from pathlib import Path
from typing import Any

from policygrad.algorithms import ALGORITHMS, find_algorithm, get_algorithm_label
from policygrad.cli.imitation_options import (
    IMITATION_KEYS,
    add_imitation_options,
    parse_imitation_options,
)
from policygrad.cli.options import (
    ALGORITHM_HELP,
    ENV_HELP,
    add_env_options,
    add_missing_wrappers_option,
    add_setting,
    parse_env_options,
)
from policygrad.cli.run_settings import RunSettings, split_settings
from policygrad.cli.train_session import (
    DISTRIBUTED_KEYS,
    add_distributed_options,
    join_processes_if_requested,
    train_and_report,
)
from policygrad.errors import InputError
from policygrad.settings.files import UNSERIALIZED_ARGUMENTS_KEY, read_settings
from policygrad.settings.monitor import MonitorConfig
from policygrad.trainer import Trainer

SCHEDULE_HELP = (
    "A SCHEDULE is SHAPE:START:END[:STEPS], as in linear:3e-4:0. Its shape is linear, cosine or "
    "exponential, and its steps default to the whole run."
)


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    """Parse `arguments` with `parser`, train a new agent, and print its final scores."""
    _add_run_arguments(parser)
    _add_config_flags(parser, _find_algorithm_argument(arguments))
    _add_monitor_flags(parser)
    options, unknown_arguments = parser.parse_known_intermixed_args(arguments)
    _merge_positional_flags(options)
    values = _collect_values(options)
    wrappers = values.pop("wrappers", ())
    run_directory = values.pop("run_dir", None)
    eval_env = values.pop("eval_env", None)
    allow_missing_wrappers = values.pop("allow_missing_wrappers", False)
    if unknown_arguments:
        # `split_settings` rejects the key, and suggests the nearest valid one.
        values[_to_unknown_key(unknown_arguments[0])] = None
    settings, config, monitor = split_settings(values)

    # An interrupted run prints a `resume` command, which repeats only the options that name code.
    options.env = settings.env if ":" in settings.env or wrappers else None
    options.algorithm = settings.algorithm if ":" in settings.algorithm else None
    options.eval_env = eval_env
    imitation_arguments = parse_imitation_options(options)
    with join_processes_if_requested(options):
        trainer = Trainer(
            **settings.model_dump(exclude={"total_timesteps"}),
            config=config,
            wrappers=wrappers,
            eval_env=eval_env,
            allow_missing_wrappers=allow_missing_wrappers,
            monitor=monitor,
            run_dir=_choose_run_directory(run_directory, settings),
        )
        train_and_report(trainer, settings.total_timesteps, options, imitation_arguments)


def _find_algorithm_argument(arguments: list[str]) -> str | None:
    """Return the algorithm in `arguments` before parsing them, since its settings become flags."""
    words = []
    for argument in arguments:
        words += argument.split("=", 1) if argument.startswith("--") else [argument]
    if "--algorithm" in words[:-1]:
        name = words[words.index("--algorithm") + 1]
        return name if ":" in name else name.lower()
    if words and ":" in words[0] and not words[0].startswith("-"):
        return words[0]
    for argument in arguments:
        if argument.lower() in ALGORITHMS:
            return argument.lower()
    return None


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that do not depend on the algorithm or the monitor."""
    parser.usage = "%(prog)s ALGORITHM ENV [settings]"
    parser.epilog = SCHEDULE_HELP
    parser.add_argument(
        "algorithm", nargs="?", help=f"{', '.join(ALGORITHMS)}, or {ALGORITHM_HELP}"
    )
    parser.add_argument("env", nargs="?", help=ENV_HELP)
    group = parser.add_argument_group("run settings", argument_default=argparse.SUPPRESS)
    group.add_argument(
        "--algorithm",
        dest="algorithm_flag",
        metavar="X",
        help="the algorithm as a flag; required with --config for a custom algorithm",
    )
    group.add_argument(
        "--env",
        dest="env_flag",
        metavar="ENV",
        help="the env as a flag, for when --config gives the algorithm",
    )
    group.add_argument("--eval-env", metavar="ENV", help="a separate env for evaluation")
    group.add_argument(
        "--config", metavar="FILE", help="a TOML or YAML file of settings, which flags override"
    )
    group.add_argument(
        "--run-dir",
        metavar="DIRECTORY",
        help="a new run directory, or none (default: one under runs/)",
    )
    for key, field in RunSettings.model_fields.items():
        if field.description:
            add_setting(group, key, field)
    add_env_options(group)
    add_missing_wrappers_option(group)
    add_imitation_options(parser)
    add_distributed_options(parser)


def _add_config_flags(parser: argparse.ArgumentParser, algorithm: str | None) -> None:
    """Add a flag for each setting of any algorithm. The help shows only those of `algorithm`."""
    group = parser.add_argument_group(f"settings of {algorithm or 'the algorithms'}")
    fields = {name: built_in.config_class.model_fields for name, built_in in ALGORITHMS.items()}
    if algorithm:
        fields[algorithm] = find_algorithm(algorithm).config_class.model_fields
    for key in dict.fromkeys(key for class_fields in fields.values() for key in class_fields):
        owners = [name for name in fields if key in fields[name]]
        last_field = fields[owners[-1]][key]
        if not algorithm:
            note = "all" if len(owners) == len(fields) else ", ".join(owners)
            add_setting(group, key, last_field, note=note)
        elif algorithm in owners:
            add_setting(group, key, fields[algorithm][key])
        else:
            add_setting(group, key, last_field, is_hidden=True)


def _add_monitor_flags(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each field of `MonitorConfig`."""
    group = parser.add_argument_group("evaluation, logging and checkpoints")
    for key, field in MonitorConfig.model_fields.items():
        add_setting(group, key, field)


def _merge_positional_flags(options: argparse.Namespace) -> None:
    """Move the values of `--algorithm` and `--env` to the attributes of the positional forms."""
    if "algorithm_flag" in options:  # then a single positional argument is the env
        options.env = options.env or options.algorithm
        options.algorithm = vars(options).pop("algorithm_flag")
    if "env_flag" in options:
        options.env = vars(options).pop("env_flag")


def _collect_values(options: argparse.Namespace) -> dict[str, Any]:
    """Return the settings of the `--config` file, overridden by those of the flags."""
    values = _read_config_file(options) if "config" in options else {}
    flag_values = vars(options) | parse_env_options(options)
    if "env_kwargs" in flag_values and isinstance(values.get("env_kwargs"), dict):
        flag_values["env_kwargs"] = values["env_kwargs"] | flag_values["env_kwargs"]
    for key, value in flag_values.items():
        if value is not None and key not in (*DISTRIBUTED_KEYS, *IMITATION_KEYS):
            values[key] = value
    values.pop("config", None)
    return values


def _to_unknown_key(argument: str) -> str:
    """Return the key of a flag that the parser does not know, or raise if it is not a flag."""
    if not argument.startswith("--"):
        raise InputError(f"Unexpected argument {argument!r}. Settings are flags: --key value.")
    return argument.removeprefix("--").partition("=")[0].replace("-", "_")


def _read_config_file(options: argparse.Namespace) -> dict[str, Any]:
    """Read the `--config` file. Only the command line may name code to import."""
    values = read_settings(options.config)
    required_flag = None
    if ":" in str(values.get("env")) and options.env is None:
        required_flag = f"--env {values['env']}"
    elif "wrappers" in values:
        required_flag = "--wrappers"
    elif re.search(r":|\.py$", str(values.get("algorithm"))) and options.algorithm is None:
        required_flag = f"--algorithm {values['algorithm']}"
    elif ":" in str(values.get("eval_env")) and "eval_env" not in options:
        required_flag = f"--eval-env {values['eval_env']}"
    if required_flag:
        raise InputError(
            f"{options.config} names code to import, which a settings file may not do. "
            f"Give {required_flag} on the command line."
        )
    required_keys = values.pop(UNSERIALIZED_ARGUMENTS_KEY, [])
    if not isinstance(required_keys, list):
        required_keys = [required_keys]
    missing = [key for key in map(str, required_keys) if getattr(options, key, None) is None]
    if missing:
        raise InputError(
            f"The run that wrote {options.config} also had {' and '.join(missing)}. Give the same "
            f"again, or delete {UNSERIALIZED_ARGUMENTS_KEY} from the file to train without."
        )
    return values


def _choose_run_directory(run_directory: Any, settings: RunSettings) -> Path | None:
    """Return the path given as `--run-dir`, None for "none", or by default a new one in `runs/`."""
    if run_directory is not None:
        return None if str(run_directory).lower() == "none" else Path(str(run_directory))
    algorithm = re.sub(r"\W+", "-", get_algorithm_label(find_algorithm(settings.algorithm)))
    env = re.sub(r"[^\w.-]+", "-", settings.env.rpartition(":")[2])[:80]
    timestamp = time.strftime("%Y%m%d-%H%M%S")
    return Path("runs", f"{algorithm}-{env}-{timestamp}-{secrets.token_hex(2)}")
