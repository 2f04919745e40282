"""`policygrad resume RUN`."""

import argparse

from policygrad.cli.options import (
    ENV_HELP,
    add_algorithm_option,
    add_env_options,
    add_missing_wrappers_option,
    add_setting,
    parse_env_options,
)
from policygrad.cli.train_session import (
    add_distributed_options,
    join_processes_if_requested,
    train_and_report,
)
from policygrad.cli.values import parse_settings
from policygrad.errors import InputError
from policygrad.settings.hardware import HardwareSettings
from policygrad.settings.model import validate_integer
from policygrad.trainer import Trainer


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    """Parse `arguments` with `parser`, and train the run for its remaining steps."""
    _add_arguments(parser)
    options = parser.parse_args(arguments)
    keywords = parse_env_options(options)
    keywords["eval_env"] = options.eval_env
    keywords["algorithm"] = options.algorithm
    keywords["config"] = parse_settings(options.set)
    if options.n_workers is not None:
        keywords["n_workers"] = options.n_workers
    keywords |= {
        key: getattr(options, key) for key in HardwareSettings.model_fields if key in options
    }
    with (
        join_processes_if_requested(options),
        Trainer.resume(options.run_dir, options.env, **keywords) as trainer,
    ):
        remaining_steps = _compute_remaining_steps(trainer, options.total_timesteps)
        if not remaining_steps:
            print("This run has finished. A larger --total-timesteps trains it for longer.")
        train_and_report(trainer, remaining_steps, options)


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("run_dir", metavar="run", help="the run directory")
    parser.add_argument("--env", help=f"{ENV_HELP}; required unless the run used a registered id")
    add_algorithm_option(parser)
    add_env_options(parser)
    add_missing_wrappers_option(parser)
    parser.add_argument(
        "--total-timesteps",
        type=float,
        metavar="N",
        help="a new total of env steps, counted from the run's start",
    )
    parser.add_argument(
        "--n-workers", metavar="N", help="processes that step envs, or auto (default: as before)"
    )
    parser.add_argument(
        "--eval-env", metavar="ENV", help="the evaluation env; required if the run had one"
    )
    parser.add_argument(
        "--set",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="settings to change for the rest of the run",
    )
    for key, field in HardwareSettings.model_fields.items():
        add_setting(parser, key, field)
    add_distributed_options(parser)


def _compute_remaining_steps(trainer: Trainer, total_timesteps: float | None) -> int:
    """Return the steps left until `total_timesteps`, or with None until the run's stored total."""
    if total_timesteps is None:
        return trainer.remaining_timesteps
    total = validate_integer("total_timesteps", total_timesteps, 1)
    # A run ends on a whole batch, so it may be slightly past the total that it was given.
    if total < trainer.timesteps and total != trainer._monitor.goal:
        raise InputError(
            f"--total-timesteps counts from the run's start, and {trainer.timesteps:,} steps are "
            f"done; got {total:,}. For {total:,} more, give {trainer.timesteps + total}."
        )
    return max(total - trainer.timesteps, 0)
