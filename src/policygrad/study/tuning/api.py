"""`tune`: search for the hyperparameters that score best on one env."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from policygrad.algorithms import find_algorithm
from policygrad.checkpoint.metadata import RunRecord
from policygrad.checkpoint.settings_file import create_run_settings
from policygrad.envs.factory import Wrapper
from policygrad.envs.record import EnvRecord
from policygrad.errors import InputError, PolicygradError
from policygrad.settings.model import validate_integer
from policygrad.settings.monitor import MAX_EPISODES
from policygrad.settings.resolve import get_explicit_values
from policygrad.settings.schedule import with_schedule_lengths
from policygrad.study.compare.api import MAX_SEEDS
from policygrad.study.compare.archive import archive_results
from policygrad.study.compare.cell import Cell
from policygrad.study.compare.grid import create_agent_spec, create_cells
from policygrad.study.compare.results import Study
from policygrad.study.compare.sources import check_eval_episodes, find_envs
from policygrad.study.compare.study_runner import StudyBackend, StudyRunner
from policygrad.study.tuning.result import Tuning
from policygrad.study.tuning.search import CellFactory, Search
from policygrad.study.tuning.search_space import SearchSpace, create_search_space
from policygrad.study.tuning.trials import Trial, is_tie, rank_trials
from policygrad.training.presets import get_preset_values
from policygrad.training.signals import handle_interrupts

MAX_TRIALS = 2000
# One seed is a noisy measure of a trial, so the best few run on more seeds before one wins.
N_FINALISTS = 3
N_FINALIST_SEEDS = 3
# Each `seed` of `tune` has a block of run seeds: first the fresh ones, then those at these offsets.
SEED_BLOCK_SIZE = 10_000
FINALIST_SEED_OFFSET = MAX_SEEDS
TRIAL_SEED_OFFSET = FINALIST_SEED_OFFSET + N_FINALIST_SEEDS


@handle_interrupts()
def tune(
    algorithm: Any,
    env: Any,
    *,
    total_timesteps: float,
    n_trials: int = 40,
    config: Mapping[str, Any] | None = None,
    search: Mapping[str, Any] | None = None,
    only: bool = False,
    preset: str | None = None,
    policy: Any = None,
    critic: Any = None,
    optimizer: Any = None,
    extra_loss: Any = None,
    imitate: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] = (),
    eval_env: Any = None,
    allow_missing_wrappers: bool = False,
    compiled: bool | None = None,
    seed: int = 0,
    n_fresh_seeds: int = 5,
    eval_episodes: int = 20,
    folder: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
    executor: Any = None,
    progress: bool = False,
) -> Tuning:
    """Search for the settings that score best after `total_timesteps`. It needs the `tune` extra.

    Args:
        algorithm: An algorithm's name, class or instance, as in `Trainer`.
        env: An id, a function that creates an env, or a compiled env.
        total_timesteps: The number of env steps of each run that is not pruned.
        n_trials: The number of configs to try.
        config: Settings that stay fixed.
        search: Additions to the default search space, by key: a tuple (low, high), a list or array
            of values, or None to leave that setting at its default.
        only: Whether to search only the keys of `search`.
        preset: The name of a preset, which `config` and the searched values override.
        policy: A custom policy network, as in `compare`.
        critic: A custom critic network, as in `compare`.
        optimizer: A custom optimiser, as in `compare`.
        extra_loss: An additional loss term, as in `compare`.
        imitate: A teacher that each run clones before training, as in `compare`.
        env_kwargs: Keyword arguments for the env's constructor.
        wrappers: Functions from an env to a wrapped env, applied in order.
        eval_env: The env on which trials are pruned, ranked and scored.
        allow_missing_wrappers: Whether to accept an `eval_env` that lacks wrappers of the training
            env.
        compiled: Whether to use the env's JAX implementation, as in `Trainer`.
        seed: The seed of the search, from which the seeds of all its runs are derived.
        n_fresh_seeds: The number of new seeds that score the winner and the defaults at the end.
        eval_episodes: The number of greedy episodes that score a run. With 0, the run's last
            `current_reward` is its score.
        folder: A directory for the runs, a report and `best.yaml`. Repeating the call resumes the
            search. The results of a different search in that directory move to `earlier/`.
        n_jobs: The number of concurrent runs; by default one for each CPU core.
        executor: Where to run instead of this machine, as in `compare`.
        progress: Whether to print a line to standard error when each run ends.

    Returns:
        The settings to train with, the trials, and the scores of the winner and the defaults.

    Raises:
        InputError: An argument is invalid.
        PolicygradError: No trial finished with a score.
        ClusterError: `executor` is unreachable, or stops during the search.
    """
    total_timesteps = validate_integer("total_timesteps", total_timesteps, 1, 2**53)
    n_trials = validate_integer("n_trials", n_trials, 1, MAX_TRIALS)
    n_fresh_seeds = validate_integer("n_fresh_seeds", n_fresh_seeds, 1, MAX_SEEDS)
    eval_episodes = validate_integer("eval_episodes", eval_episodes, 0, MAX_EPISODES)
    first_seed = SEED_BLOCK_SIZE * validate_integer("seed", seed, 0, 2**32)
    backend = StudyBackend.from_options(folder, n_jobs, "auto", executor, progress)
    if isinstance(env, list | Mapping):
        raise InputError(f"env must be one env; got {env!r:.80}. Call tune once for each.")
    search = search or {}
    if not isinstance(search, Mapping):
        raise InputError(f"search must be a dict from keys to ranges or lists; got {search!r:.80}.")
    check_eval_episodes(eval_episodes, eval_env)
    study_envs = find_envs([env], env_kwargs, compiled, wrappers, eval_env, allow_missing_wrappers)
    (study_env,) = study_envs.values()
    source = study_env.source
    algorithm = find_algorithm(algorithm)
    fixed_config = with_schedule_lengths(algorithm.config_class, config or {}, total_timesteps)
    parts = dict(
        policy=policy, critic=critic, optimizer=optimizer, extra_loss=extra_loss, imitate=imitate
    )
    (base_cell,) = create_cells(
        algorithm,
        study_envs,
        shared_config=fixed_config,
        vary={},
        preset=preset,
        shared_parts=parts,
        total_timesteps=total_timesteps,
        eval_episodes=eval_episodes,
        eval_seed=None,
    )

    def create_cell(values: dict[str, Any]) -> Cell:
        variant = {"algorithm": algorithm, "preset": preset}
        spec = create_agent_spec(variant, fixed_config | values, parts, source)
        return replace(base_cell, config=spec.get_settings())

    base_spec = base_cell.create_agent_spec(0)
    space = create_search_space(base_spec, fixed_config, search, only, total_timesteps)
    _check_searched_values(space, search, create_cell)
    trial_search = Search(base_cell, space, create_cell, seed)
    explicit = get_explicit_values(algorithm.config_class, fixed_config)
    preset_values = get_preset_values(algorithm, preset, source.name, explicit)
    reported_keys = {*preset_values, *fixed_config, *space}

    with backend.open([base_cell], study_envs) as study_runner:
        trial_search.run_trials(study_runner, n_trials, first_seed + TRIAL_SEED_OFFSET)
        winner = _choose_winner(
            study_runner, trial_search.trials, create_cell, first_seed + FINALIST_SEED_OFFSET
        )
        winner_cell = replace(create_cell(winner.settings), label="tuned")
        default_cell = replace(base_cell, label="defaults")
        fresh_seeds = range(first_seed, first_seed + n_fresh_seeds)
        entries = study_runner.run_cells([winner_cell, default_cell], fresh_seeds)
        path = None
        notes = []
        if study_runner.directory:
            path = study_runner.directory.path
            trial_keys = [f"{trial_search.key} trial {number}" for number in range(n_trials)]
            notes = archive_results(path, trial_keys, fresh_seeds)
        study = Study(
            entries=entries,
            total_timesteps=total_timesteps,
            eval_episodes=eval_episodes,
            targets={base_cell.env_label: study_env.reward_threshold},
            folder=path,
            folder_notes=notes,
        )
        result = Tuning(
            winner_config=_select_settings(winner_cell, reported_keys),
            _default_config=_select_settings(default_cell, reported_keys),
            importances=trial_search.compute_importances(),
            study=study,
            _trials=trial_search.trials,
            _space=space,
        )
        if path:
            result.write(path, _get_file_settings(base_cell, has_eval_env=eval_env is not None))
    return result


def _check_searched_values(
    space: SearchSpace, user_keys: Iterable[str], create_cell: CellFactory
) -> None:
    """Raise before any trial if the user searches a value that the fixed settings do not allow."""
    first_values = {
        key: domain.representative_values[0] for key, domain in space.items() if key in user_keys
    }
    for key in first_values:
        for value in space[key].representative_values:
            try:
                create_cell({key: value})
            except InputError:
                # The value may be valid only together with another searched setting.
                create_cell(first_values | {key: value})


def _choose_winner(
    study_runner: StudyRunner, trials: Sequence[Trial], create_cell: CellFactory, first_seed: int
) -> Trial:
    """Run the best trials on more seeds, and return the one with the best mean score."""
    ranked = rank_trials(trial for trial in trials if trial.state == "finished")
    if not ranked:
        errors = [trial.run.error for trial in trials if trial.run.error]
        reason = errors[0] if errors else "no episode ended in training"
        raise PolicygradError(f"No trial gave a score: {reason}")
    if len(ranked) == 1 or is_tie(ranked):
        return ranked[0]
    finalists = ranked[:N_FINALISTS]
    cells = [
        replace(create_cell(trial.settings), label=f"trial {trial.number}", pruning_thresholds=())
        for trial in finalists
    ]
    entries = study_runner.run_cells(cells, range(first_seed, first_seed + N_FINALIST_SEEDS))
    # A finalist that fails on fewer seeds wins, whatever the means are.
    sort_keys = [
        (len(entry.scores), np.mean([trial.run.score, *entry.scores]))
        for trial, entry in zip(finalists, entries, strict=True)
    ]
    return finalists[sort_keys.index(max(sort_keys))]


def _select_settings(cell: Cell, keys: set[str]) -> dict[str, Any]:
    """Return the items of the config of `cell` whose key is in `keys`."""
    return {key: value for key, value in cell.config.items() if key in keys}


def _get_file_settings(cell: Cell, has_eval_env: bool) -> dict[str, Any]:
    """Return what a settings file needs besides the config, for `policygrad train --config`."""
    run_record = RunRecord(
        goal=cell.total_timesteps,
        has_imitated=bool(cell.imitation_config),
        has_eval_env=has_eval_env,
    )
    custom_parts = cell.create_agent_spec(0).custom_part_names
    env_record = EnvRecord.from_source(cell.source)
    return create_run_settings(cell.algorithm.name, 0, {}, custom_parts, env_record, run_record)
