"""Flags that several commands share, and flags generated from settings classes."""

import argparse
import typing
from collections.abc import Iterable
from typing import Any

from pydantic.fields import FieldInfo

from policygrad.checkpoint.file_format import locate_checkpoint
from policygrad.cli.values import parse_assignments, parse_yaml_value
from policygrad.envs.factory import find_env_creator
from policygrad.errors import InputError
from policygrad.settings.config import Config
from policygrad.settings.schedule import NUMBER_OR_SCHEDULE
from policygrad.trainer import Trainer

ALGORITHM_HELP = "a custom algorithm as file.py:Class or module:Class"
ENV_HELP = "a Gymnasium id, module:Env-v0, module:Class or file.py:Class"

# A parser, or one of its argument groups.
type ArgumentContainer = argparse._ActionsContainer


def to_flag(key: str) -> str:
    """Return the flag of the setting `key`, such as --n-envs for n_envs."""
    return "--" + key.replace("_", "-")


def to_arguments(options: argparse.Namespace, keys: Iterable[str]) -> list[str]:
    """Return command-line arguments that repeat those of `keys` that are set in `options`."""
    arguments = []
    for key in keys:
        value = getattr(options, key, None)
        if isinstance(value, list):
            arguments += [to_flag(key), *value]
        elif value is not None:
            arguments += [to_flag(key), str(value)]
    return arguments


def add_list_option(group: ArgumentContainer, flag: str, metavar: str, help_text: str) -> None:
    """Add a repeatable, multi-valued `flag` to `group`, shown with `metavar` and `help_text`."""
    group.add_argument(
        flag, nargs="+", action="extend", default=[], metavar=metavar, help=help_text
    )


def add_setting(
    group: ArgumentContainer, key: str, field: FieldInfo, is_hidden: bool = False, note: str = ""
) -> None:
    """Add the flag of one field of a settings class. The parsed options omit it unless it is given.

    The value stays text until the settings class validates it, so errors are the same as in Python.

    Args:
        group: The parser or group to add it to.
        key: The field's name.
        field: The field, whose type and description determine the flag.
        is_hidden: Whether to omit the flag from the help.
        note: Text for the help, in place of the default value.
    """
    keywords: dict[str, Any] = {"dest": key, "default": argparse.SUPPRESS, "metavar": "X"}
    default = field.default
    if field.annotation is bool:
        group.add_argument(
            to_flag(f"no_{key}"),
            action="store_false",
            help=argparse.SUPPRESS,
            dest=key,
            default=argparse.SUPPRESS,
        )
        keywords |= {"nargs": "?", "const": True, "metavar": "true|false"}
    elif isinstance(default, tuple):
        keywords |= {"nargs": "*", "metavar": "N"}
        default = " ".join(map(str, default))
    elif key.endswith(("_inputs", "_sums", "_finals")) and key in Config.model_fields:
        keywords |= {"nargs": "+", "metavar": "KEY"}
    elif typing.get_origin(field.annotation) is typing.Literal:
        keywords["metavar"] = "|".join(typing.get_args(field.annotation))
    elif NUMBER_OR_SCHEDULE in field.metadata:
        keywords["metavar"] = "X|SCHEDULE"
    note = note or f"default: {default}".lower()
    help_text = f"{field.description or ''} ({note})".replace("%", "%%")
    group.add_argument(to_flag(key), help=argparse.SUPPRESS if is_hidden else help_text, **keywords)


def add_env_options(group: ArgumentContainer, has_wrappers: bool = True) -> None:
    """Add `--env-kwargs` to `group`, and with `has_wrappers` also `--wrappers`."""
    group.add_argument(
        "--env-kwargs",
        nargs="+",
        metavar="KEY=VALUE",
        default=argparse.SUPPRESS,
        help="keyword arguments for the env's constructor",
    )
    if has_wrappers:
        group.add_argument(
            "--wrappers",
            nargs="+",
            metavar="MODULE:NAME",
            default=argparse.SUPPRESS,
            help="wrappers to apply, in order",
        )


def add_missing_wrappers_option(group: ArgumentContainer) -> None:
    """Add `--allow-missing-wrappers` to `group`."""
    group.add_argument(
        "--allow-missing-wrappers",
        action="store_true",
        default=argparse.SUPPRESS,
        help="accept an env that lacks wrappers of the training env",
    )


def parse_env_options(options: argparse.Namespace) -> dict[str, Any]:
    """Return the env flags that are in `options` as keyword arguments for `Trainer`.

    Raises:
        InputError: A value is invalid, or a wrapper is not given as MODULE:NAME.
    """
    keywords: dict[str, Any] = {}
    if "env_kwargs" in options:
        pairs = parse_assignments(options.env_kwargs)
        keywords["env_kwargs"] = {key: parse_yaml_value(key, text) for key, text in pairs}
    if "wrappers" in options:
        for text in options.wrappers:
            if ":" not in text:
                raise InputError(
                    f"--wrappers takes MODULE:NAME, as in gymnasium.wrappers:{text}; got {text!r}."
                )
        keywords["wrappers"] = [find_env_creator(text) for text in options.wrappers]
    if "allow_missing_wrappers" in options:
        keywords["allow_missing_wrappers"] = True
    return keywords


def add_algorithm_option(parser: argparse.ArgumentParser) -> None:
    """Add `--algorithm` to `parser`, for commands that load a checkpoint."""
    parser.add_argument(
        "--algorithm",
        metavar="FILE.py:CLASS",
        help="required if a custom algorithm trained the agent",
    )


def add_agent_options(parser: argparse.ArgumentParser, plays_episodes: bool) -> None:
    """Add the arguments that select an agent to `parser`; with `plays_episodes`, also an env."""
    parser.add_argument("agent", help="a checkpoint, or a run directory")
    parser.add_argument(
        "--best", action="store_true", help="use the run's best checkpoint, not its latest"
    )
    add_algorithm_option(parser)
    if plays_episodes:
        parser.add_argument("--env", help=f"{ENV_HELP} (default: the training env)")
        add_env_options(parser)
        add_missing_wrappers_option(parser)
        parser.add_argument("--seed", type=int, default=0, help="seed of the episodes (default: 0)")
        parser.add_argument(
            "--sampled", action="store_true", help="sample actions instead of acting greedily"
        )


def load_agent(options: argparse.Namespace) -> Trainer:
    """Return a trainer for the agent that `options`, from `add_agent_options`, selects."""
    path = locate_checkpoint(options.agent, options.best)
    env_keywords = parse_env_options(options)
    config = {key: value for key, value in vars(options).items() if key in Config.model_fields}
    env = getattr(options, "env", None)
    return Trainer.from_checkpoint(
        path, env, algorithm=options.algorithm, config=config, **env_keywords
    )
