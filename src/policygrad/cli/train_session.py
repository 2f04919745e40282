"""What the `train` and `resume` commands share: joining processes, training and reporting."""

import argparse
import atexit
import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any

from policygrad.algorithms import get_algorithm_label
from policygrad.backend.distributed import join_processes
from policygrad.backend.process_group import exit_process
from policygrad.cli.eval import format_scores
from policygrad.cli.options import to_arguments, to_flag
from policygrad.cli.shell import format_command
from policygrad.envs.step_cost import StepCost
from policygrad.errors import InputError, PolicygradError
from policygrad.trainer import Trainer
from policygrad.training.worker_count import estimate_worker_count

DISTRIBUTED_KEYS = ("coordinator", "n_processes", "process_id")
# The options that name code or hardware, which `resume` does not take from the run directory.
RESUME_KEYS = ("algorithm", "env", "eval_env", "wrappers", "device", "n_devices", *DISTRIBUTED_KEYS)
# How long training is timed before workers may be suggested.
WORKER_SUGGESTION_SECONDS = 1.0


def add_distributed_options(parser: argparse.ArgumentParser) -> None:
    """Add `--coordinator`, `--n-processes` and `--process-id` to `parser`."""
    group = parser.add_argument_group(
        "multi-process training; give all three to each process",
        argument_default=argparse.SUPPRESS,
    )
    group.add_argument(
        "--coordinator", metavar="ADDRESS", help="HOST:PORT of process 0, or a port on 127.0.0.1"
    )
    group.add_argument("--n-processes", type=int, metavar="N", help="number of processes")
    group.add_argument("--process-id", type=int, metavar="N", help="index of this process, from 0")


@contextlib.contextmanager
def join_processes_if_requested(options: argparse.Namespace) -> Iterator[None]:
    """Run the block as one process of a multi-process run, if `options` has the flags for that.

    Raises:
        InputError: Only some of the three flags are given.
    """
    missing_flags = [to_flag(key) for key in DISTRIBUTED_KEYS if key not in options]
    if 0 < len(missing_flags) < len(DISTRIBUTED_KEYS):
        raise InputError(f"A run in several processes also needs {' and '.join(missing_flags)}.")
    is_distributed = not missing_flags
    if is_distributed:
        join_processes(options.coordinator, options.n_processes, options.process_id)
    try:
        yield
    except PolicygradError as error:
        if is_distributed:
            atexit.register(exit_process, error.exit_status)
        raise


def train_and_report(
    trainer: Trainer,
    n_steps: int,
    options: argparse.Namespace,
    imitation_arguments: dict[str, Any] | None = None,
) -> None:
    """Imitate if asked, train with a progress display, print the final scores, and close.

    Args:
        trainer: The trainer.
        n_steps: The number of env steps to train for.
        options: The parsed flags, for messages and for the process id.
        imitation_arguments: The keyword arguments of `Trainer.imitate`, or None to skip it.
    """
    with trainer:
        print(_describe_training(trainer), file=sys.stderr)
        if imitation_arguments:
            report = trainer.imitate(**imitation_arguments)
            print(f"Imitated {options.imitate}: {_format_imitation(report)}.", file=sys.stderr)
        if getattr(options, "process_id", 0):  # only process 0 reports
            trainer.train(n_steps)
            return
        if trainer.run_dir:
            print(f"Run directory: {trainer.run_dir}", file=sys.stderr)
        callbacks = []
        if trainer.collector == "gymnasium" and trainer.runner.options.n_workers == 0:
            callbacks.append(_WorkerSuggestion())
        try:
            trainer.train(n_steps, progress=True, callbacks=callbacks)
        except KeyboardInterrupt, SystemExit:
            print(_describe_interruption(trainer, options), file=sys.stderr)
            raise
        monitor = trainer.monitor
        if monitor.target_score is not None and n_steps:
            outcome = "Reached" if trainer.reached_target else "Did not reach"
            print(f"{outcome} the target score of {monitor.target_score:g}.")
        is_greedy = monitor.eval_deterministic
        scores = trainer.evaluate(monitor.eval_episodes, deterministic=is_greedy)
        print(f"After {trainer.timesteps:,} steps: {format_scores(scores, is_greedy)}")


def _describe_training(trainer: Trainer) -> str:
    """Return the line that names the algorithm, the env, the collector and the device."""
    collector = "the compiled path" if trainer.collector == "compiled" else "the Gymnasium path"
    if trainer.n_workers > 1:
        collector += f" with {trainer.n_workers} workers"
    algorithm = get_algorithm_label(trainer.algorithm)
    return f"Training {algorithm} on {trainer.env_name}, by {collector}, on {trainer.placement}."


def _format_imitation(report: dict[str, Any]) -> str:
    """Return the number of examples and the returns in a report of `Trainer.imitate`."""
    clauses = [f"{report['n_examples']:,} examples"]
    for role in "teacher", "clone":
        if f"{role}_reward" in report:
            clauses.append(f"{role} return {report[f'{role}_reward']:.5g}")
    return ", ".join(clauses)


def _describe_interruption(trainer: Trainer, options: argparse.Namespace) -> str:
    """Return where training stopped and, if it has a run directory, the command to resume it."""
    message = f"Stopped at {trainer.timesteps:,} steps."
    if not trainer.run_dir:
        return message
    command = ["policygrad", "resume", str(trainer.run_dir), *to_arguments(options, RESUME_KEYS)]
    return f"{message} To resume: {format_command(command)}"


class _WorkerSuggestion:
    """A callback that suggests `--n-workers auto` once, early in a long run that envs dominate."""

    def __init__(self) -> None:
        self._start_time: float | None = None
        self._start_timesteps = 0
        self._has_decided = False

    def __call__(self, metrics: dict[str, Any], trainer: Trainer) -> None:
        now = time.perf_counter()
        if self._start_time is None:  # timing starts after the first update, which compiles
            self._start_time = now
            self._start_timesteps = metrics["timesteps"]
        elapsed_seconds = now - self._start_time
        if self._has_decided or elapsed_seconds < WORKER_SUGGESTION_SECONDS:
            return
        self._has_decided = True
        runner = trainer.runner
        seconds_per_step = runner.open().collector.seconds_per_step
        env_seconds = seconds_per_step * (metrics["timesteps"] - self._start_timesteps)
        is_env_bound = env_seconds / elapsed_seconds > 0.5
        is_long_run = seconds_per_step * trainer.remaining_timesteps > 5 * WORKER_SUGGESTION_SECONDS
        if not (is_env_bound and is_long_run):
            return
        cost = StepCost(seconds_per_step)
        if estimate_worker_count(
            runner.spec, runner.open().source, runner.group.size, lambda: cost
        ):
            print(
                "Stepping the envs takes most of the time. With --n-workers auto, worker "
                "processes would step them in parallel, with the same result.",
                file=sys.stderr,
            )
