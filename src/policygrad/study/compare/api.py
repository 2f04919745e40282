"""`compare`: train a grid of algorithms, settings and envs on many seeds."""

import math
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from policygrad.envs.factory import Wrapper
from policygrad.errors import InputError, create_unknown_name_error
from policygrad.settings.model import validate_integer
from policygrad.settings.monitor import MAX_EPISODES, MonitorConfig
from policygrad.study.compare.archive import archive_results
from policygrad.study.compare.baselines import score_baselines
from policygrad.study.compare.grid import create_cells
from policygrad.study.compare.results import MAX_PLOTTED_METRICS, Study
from policygrad.study.compare.sources import check_eval_episodes, find_envs
from policygrad.study.compare.study_runner import StudyBackend
from policygrad.study.reporting.report import write_report
from policygrad.training.signals import handle_interrupts

MAX_SEEDS = 2000


@handle_interrupts()
def compare(
    algorithms: Any,
    envs: Any,
    *,
    total_timesteps: float,
    seeds: int | Sequence[int] = 10,
    config: Mapping[str, Any] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    preset: str | None = None,
    policy: Any = None,
    critic: Any = None,
    optimizer: Any = None,
    extra_loss: Any = None,
    imitate: Any = None,
    baselines: Mapping[str, Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] = (),
    eval_env: Any = None,
    allow_missing_wrappers: bool = False,
    compiled: bool | None = None,
    eval_episodes: int = 10,
    eval_seed: int | None = None,
    target_score: float | None = None,
    score_ranges: Mapping[str, tuple[float, float]] | None = None,
    metrics: Sequence[str] | None = None,
    folder: str | os.PathLike[str] | None = None,
    keep_agents: bool = False,
    n_jobs: int | None = None,
    device: str = "auto",
    executor: Any = None,
    progress: bool = False,
) -> Study:
    """Train every algorithm, with every varied setting, on every env, with every seed.

    Args:
        algorithms: One algorithm, a list, or a mapping from labels. A value of the mapping is an
            algorithm, or a dict with any of the keys `algorithm`, `config`, `preset`, `imitate`,
            `policy`, `critic`, `optimizer` and `extra_loss`.
        envs: One env, a list, or a mapping from labels. An env is an id, a function that creates
            one, or a compiled env.
        total_timesteps: The number of env steps of each run.
        seeds: A list of seeds, or a count N for the seeds 0 to N − 1.
        config: Settings for every algorithm that has the key.
        vary: Lists of values by key. Each algorithm runs every combination of the keys that it has.
        preset: The name of a preset, which `config` and `vary` override.
        policy: A custom policy network for every algorithm, as in `Trainer`. Pass a function of a
            PRNG key to give each seed different initial weights.
        critic: A custom critic network for every algorithm that has a critic.
        optimizer: A custom optimiser for every algorithm, as in `Trainer`.
        extra_loss: An additional loss term for every algorithm, as in `Trainer`.
        imitate: A teacher that each run clones before training, or a dict of the arguments of
            `Trainer.imitate`.
        baselines: Fixed policies to score on the same episodes, by label: functions from an
            observation to an action, or policies.
        env_kwargs: Keyword arguments for each env's constructor.
        wrappers: Functions from an env to a wrapped env, applied to each env in order.
        eval_env: The env that scores runs and baselines, or a mapping from env labels to such envs.
        allow_missing_wrappers: Whether to accept an `eval_env` that lacks wrappers of the training
            env.
        compiled: Whether to use an env's JAX implementation, as in `Trainer`.
        eval_episodes: The number of greedy episodes that score a run. With 0, the run's last
            `current_reward` is its score.
        eval_seed: A seed that gives all runs the same evaluation episodes. By default each run
            uses its training seed.
        target_score: The score for "steps to target" and "seconds to target". By default it is the
            registered `reward_threshold` of each env.
        score_ranges: By env label, the scores that are normalised to 0 and 1 in the statistics
            across envs.
        metrics: The metrics that the report plots beside the score, in place of the default ones.
        folder: A directory for the runs and the report. Repeating the call resumes the study. The
            report of a different study in that directory moves to `earlier/`.
        keep_agents: Whether to save each run's final checkpoint in `folder`.
        n_jobs: The number of concurrent runs; by default one for each CPU core.
        device: "auto", "cpu" or "gpu", as in `Trainer`. A local GPU trains all seeds of a cell with
            a compiled env in one program.
        executor: Where to run instead of this machine: a Dask scheduler's address, a Dask client,
            or any `concurrent.futures` executor.
        progress: Whether to print a line to standard error when each run ends.

    Returns:
        The runs and their statistics. A run that raises is listed in `Study.failures`.

    Raises:
        InputError: An argument or a cell of the grid is invalid. No run has started.
        ClusterError: `executor` is unreachable, or stops during the study.
        StorageError: A file in `folder` cannot be written.
    """
    total_timesteps = validate_integer("total_timesteps", total_timesteps, 1, 2**53)
    eval_episodes = validate_integer("eval_episodes", eval_episodes, 0, MAX_EPISODES)
    if eval_seed is not None:
        eval_seed = validate_integer("eval_seed", eval_seed, 0)
    backend = StudyBackend.from_options(folder, n_jobs, device, executor, progress)
    target_score = MonitorConfig(target_score=target_score).target_score
    seed_list = _parse_seeds(seeds)
    check_eval_episodes(eval_episodes, eval_env)
    study_envs = find_envs(envs, env_kwargs, compiled, wrappers, eval_env, allow_missing_wrappers)
    shared_parts = dict(
        policy=policy, critic=critic, optimizer=optimizer, extra_loss=extra_loss, imitate=imitate
    )
    cells = create_cells(
        algorithms,
        study_envs,
        shared_config=config or {},
        vary=vary or {},
        preset=preset,
        shared_parts=shared_parts,
        total_timesteps=total_timesteps,
        eval_episodes=eval_episodes,
        eval_seed=eval_seed,
    )
    if keep_agents and folder is None:
        raise InputError("keep_agents=True requires folder, to save them in; got folder=None.")
    cells = [replace(cell, saves_checkpoints=bool(keep_agents)) for cell in cells]
    metric_names = _parse_metrics(metrics)
    valid_ranges = _parse_score_ranges(score_ranges or {}, study_envs)
    baseline_entries = score_baselines(baselines or {}, cells, seed_list)
    targets = {
        label: env.reward_threshold if target_score is None else target_score
        for label, env in study_envs.items()
    }

    with backend.open(cells, study_envs) as study_runner:
        entries = study_runner.run_cells(cells, seed_list)
        directory = study_runner.directory
        notes = []
        if directory:
            keys = [cell.key for cell in cells]
            for entry in baseline_entries:
                keys.append(f"{entry.label} on {entry.env}: {entry.runs[0].score}")
            notes = [*directory.notes, *archive_results(directory.path, keys, seed_list)]
        study = Study(
            entries=entries + baseline_entries,
            total_timesteps=total_timesteps,
            eval_episodes=eval_episodes,
            targets=targets,
            folder=directory.path if directory else None,
            folder_notes=notes,
            asked_metrics=metric_names,
            score_ranges=valid_ranges,
        )
        if directory:
            write_report(study, directory.path)
    return study


def _parse_metrics(metrics: Sequence[str] | None) -> list[str]:
    """Return the `metrics` argument as a list without duplicates."""
    names = [metrics] if isinstance(metrics, str) else list(dict.fromkeys(metrics or ()))
    validate_integer("The number of metrics", len(names), 0, MAX_PLOTTED_METRICS)
    return names


def _parse_score_ranges(
    score_ranges: Mapping[str, Any], env_labels: Collection[str]
) -> dict[str, tuple[float, float]]:
    """Validate the `score_ranges` argument, and convert its bounds to floats."""
    parsed = {}
    for env, bounds in score_ranges.items():
        if env not in env_labels:
            raise create_unknown_name_error("env in score_ranges:", env, env_labels)
        is_pair = np.shape(bounds) == (2,) and np.asarray(bounds).dtype.kind in "iuf"
        if not (is_pair and -math.inf < bounds[0] < bounds[1] < math.inf):
            raise InputError(
                f"score_ranges[{env!r}] must be (low, high), finite and with low < high; "
                f"got {bounds!r:.80}."
            )
        parsed[env] = (float(bounds[0]), float(bounds[1]))
    return parsed


def _parse_seeds(seeds: Any) -> list[int]:
    """Return the `seeds` argument, a count or a sequence, as a list of distinct seeds."""
    if not hasattr(seeds, "__len__") or isinstance(seeds, str):
        return list(range(validate_integer("seeds", seeds, 1, MAX_SEEDS)))
    validate_integer("The number of seeds", len(seeds), 1, MAX_SEEDS)
    seed_list = [validate_integer("seed", seed, 0) for seed in seeds]
    for seed, count in Counter(seed_list).items():
        if count > 1:
            raise InputError(
                f"seeds must be distinct; got {seed} more than once, which would count as several "
                "runs. Remove the duplicates."
            )
    return seed_list
