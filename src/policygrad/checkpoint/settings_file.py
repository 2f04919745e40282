"""A run directory's `config.yaml`: written from the run, and read again for the user's edits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from policygrad.algorithms import ALGORITHMS, find_algorithm
from policygrad.checkpoint.metadata import Metadata, RunRecord
from policygrad.checkpoint.run_directory import SETTINGS
from policygrad.envs.record import EnvRecord
from policygrad.errors import InputError
from policygrad.settings.files import UNSERIALIZED_ARGUMENTS_KEY, read_settings
from policygrad.settings.model import validate_integer
from policygrad.settings.monitor import MonitorConfig
from policygrad.settings.resolve import get_explicit_values
from policygrad.settings.schedule import with_schedule_lengths

OPTIONS = ("env_kwargs", "compiled", "n_workers", "device", "n_devices")
FIXED = ("algorithm", "env", "seed", "preset", "run_dir", "wrappers", "eval_env")


def create_run_settings(
    algorithm: str,
    seed: int,
    config: Mapping[str, Any],
    custom_parts: list[str],
    env: EnvRecord,
    run: RunRecord,
) -> dict[str, Any]:
    """Return the contents of `config.yaml`.

    Args:
        algorithm: The algorithm's name.
        seed: The run's seed.
        config: The settings, as plain data.
        custom_parts: The names of the user's parts, which the file cannot hold.
        env: The training env.
        run: The progress of the run.
    """
    settings: dict[str, Any] = {"algorithm": algorithm}
    if env.id:
        settings["env"] = env.id
    unrecorded = {
        "wrappers": env.wrapped,
        "env_kwargs": env.kwargs is None or env.lost_kwargs,
        "eval_env": run.has_eval_env,
        "imitate": run.has_imitated,
        "a starting checkpoint": run.is_from_checkpoint,
    }
    names = [name for name, is_used in unrecorded.items() if is_used] + custom_parts
    if names:
        settings[UNSERIALIZED_ARGUMENTS_KEY] = names
    if env.kwargs:
        settings["env_kwargs"] = env.kwargs
    if not env.compiled:
        settings |= {"compiled": False, "n_workers": run.n_workers}
    total = run.goal if run.asked is None else run.asked
    return settings | {"seed": seed, "total_timesteps": total} | dict(config) | run.monitor


def get_resume_options(
    directory: Path, saved: Metadata, env: Any, arguments: Mapping[str, Any]
) -> tuple[RunRecord, dict[str, Any]]:
    """Return the record of a run to resume, and the arguments of `from_checkpoint`.

    Args:
        directory: The run directory, whose edited settings override the stored ones.
        saved: The metadata of its latest checkpoint.
        env: The user's `env` argument, or None.
        arguments: The user's other arguments, which override both.

    Raises:
        InputError: If the run's `eval_env` is missing, or an edit cannot apply to a resumed run.
    """
    run = saved.run
    edits = _read_edits(directory, saved, has_env=env is not None)
    if run.has_eval_env and arguments.get("eval_env") is None:
        raise InputError(
            "This run evaluates on a separate env. Pass it again: eval_env= in Python, "
            "--eval-env on the command line."
        )
    total = edits.pop("total_timesteps", None)
    if total is not None:
        total = validate_integer(f"total_timesteps in {SETTINGS}", total, saved.timesteps)
        run = run.model_copy(update={"goal": total, "asked": total})
    options = {"n_workers": run.n_workers} | edits | dict(arguments)
    monitor_arguments = get_explicit_values(MonitorConfig, arguments.get("monitor"))
    saved_monitor = {} if "monitor" in arguments else run.monitor
    options["monitor"] = saved_monitor | edits["monitor"] | monitor_arguments
    if "env_kwargs" in edits:
        options["env_kwargs"] = edits["env_kwargs"] | dict(arguments.get("env_kwargs") or {})
    if edits["config"]:
        # Only the caller may name code to import. If they have not, loading will ask for it.
        algorithm = arguments.get("algorithm") or ALGORITHMS.get(saved.algorithm, "ppo")
        config_class = find_algorithm(algorithm).config_class
        edited = with_schedule_lengths(config_class, edits["config"], run.goal)
        options["config"] = edited | get_explicit_values(config_class, arguments.get("config"))
    return run, options


def _read_edits(directory: Path, saved: Metadata, has_env: bool) -> dict[str, Any]:
    """Return the values in `config.yaml` that differ from the checkpoint's."""
    path = directory / SETTINGS
    run = saved.run
    written = create_run_settings(saved.algorithm, saved.seed, saved.config, [], saved.env, run)
    current = read_settings(path) if path.exists() else {}
    changed = {
        key: x
        for key, x in current.items()
        if key != UNSERIALIZED_ARGUMENTS_KEY and x != written.get(key)
    }
    if run.asked is None and run.goal == saved.timesteps and run.monitor.get("target_score"):
        changed.pop("total_timesteps", None)  # format 1 forgot it on reaching the target
    if has_env:
        changed.pop("env", None)
    for key in changed.keys() & FIXED:
        remedy = "pass it as env= (--env)" if key == "env" else "start a new run from this file"
        raise InputError(
            f"{path} was edited to {key}: {changed[key]}, which a resumed run cannot take from "
            f"it. Undo that, or {remedy}."
        )
    kwargs = current.get("env_kwargs") or {}
    if "env_kwargs" in current and not (
        isinstance(kwargs, dict) and kwargs.keys() >= (saved.env.kwargs or {}).keys()
    ):
        raise InputError(f"In {path}, env_kwargs must keep all its keys. Change their values.")
    options = {key: changed.pop(key) for key in (*OPTIONS, "total_timesteps") if key in changed}
    monitor = {key: changed.pop(key) for key in MonitorConfig.model_fields if key in changed}
    return options | {"monitor": monitor, "config": changed}
