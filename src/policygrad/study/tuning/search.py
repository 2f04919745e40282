"""The search loop: Optuna proposes each trial, and median pruning stops poor ones early."""

import hashlib
import statistics
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from policygrad.checkpoint.files import write_atomically
from policygrad.errors import InputError, PolicygradWarning
from policygrad.extras import import_extra
from policygrad.study.compare.cell import Cell
from policygrad.study.compare.curves import RUNG_FRACTIONS, get_rung_scores
from policygrad.study.compare.records import Run
from policygrad.study.compare.study_runner import StudyRunner
from policygrad.study.tuning.search_space import SearchSpace
from policygrad.study.tuning.trials import Trial, is_tie

# A rung has no pruning threshold until this many trials have a score there.
MIN_TRIALS_PER_RUNG = 5
MIN_TRIALS_FOR_IMPORTANCES = 8

# Creates the cell that has these values of the searched settings.
type CellFactory = Callable[[dict[str, Any]], Cell]


class Proposal(BaseModel):
    """What determines one trial. The field names are the keys of stored JSON files.

    Attributes:
        places: The position of each setting in its domain of the search space.
        bars: The pruning threshold of each rung, or None where it has none.
    """

    places: dict[str, float]
    bars: tuple[float | None, ...]


class ProposalLog(BaseModel):
    """The proposals so far, stored as `searches/KEY.json` so that a search can resume."""

    format: int = 1
    trials: list[Proposal] = []


class Search:
    """A sequence of trials, each proposed from the results of those that ended before.

    Args:
        base_cell: The cell with the default and the fixed settings.
        space: The domain of each searched setting.
        create_cell: Creates the cell of a trial from its values.
        seed: The seed of the sampler.

    Attributes:
        trials: The trials that have ended; ordered by number once `run_trials` has returned.
    """

    def __init__(
        self, base_cell: Cell, space: SearchSpace, create_cell: CellFactory, seed: int
    ) -> None:
        self.trials: list[Trial] = []
        self._optuna = import_extra("optuna", "tune")
        self._base_cell = base_cell
        self._space = space
        self._create_cell = create_cell
        self._seed = seed
        self._distributions = {
            key: domain.create_distribution(self._optuna) for key, domain in space.items()
        }
        self._proposals: list[Proposal] = []

    @property
    def key(self) -> str:
        """A hash of the base cell, the search space and the seed."""
        text = f"{self._base_cell.key} {self._space} {self._seed}"
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def run_trials(self, study_runner: StudyRunner, n_trials: int, first_seed: int) -> None:
        """Run trials, reusing any that the study's directory has, until there are `n_trials`.

        Args:
            study_runner: Trains and stores the runs.
            n_trials: The total number of trials.
            first_seed: Trial n has the seed `first_seed + n`, so that the search does not overfit
                one seed.
        """
        log_path = None
        if study_runner.directory:
            # Each search has a separate file, so a different search overwrites nothing.
            log_path = study_runner.directory.path / "searches" / f"{self.key}.json"
            self._load_proposals(log_path)
        running: dict[Future, tuple[int, Cell]] = {}

        def report_trial(trial: Trial) -> None:
            outcome = "pruned" if trial.state == "pruned" else trial.run.outcome
            count = len(self.trials)
            study_runner.log_progress(f"{count}/{n_trials} trial {trial.number}: {outcome}")

        def wait_for_any_trial() -> None:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                number, cell = running.pop(future)
                run = study_runner.pool.get_result(future, first_seed + number)
                report_trial(self._add_trial(number, study_runner.save_run(cell, run)))

        stored_count = min(len(self._proposals), n_trials)
        if stored_count:
            message = f"The directory has {stored_count} trials of this search already."
            study_runner.log_progress(message)
        for number in range(n_trials):
            seed = first_seed + number
            if len(running) >= study_runner.pool.size:
                wait_for_any_trial()
            if number >= stored_count:
                self._propose_trial([running_number for running_number, _ in running.values()])
                if log_path:
                    log = ProposalLog(trials=self._proposals)
                    write_atomically(log_path, log.model_dump_json().encode())
            try:
                cell = self._create_cell(self._get_settings(number))
            except InputError as error:  # two searched values may be incompatible
                report_trial(self._add_trial(number, Run(seed=seed, error=str(error))))
                continue
            thresholds = self._proposals[number].bars
            cell = replace(cell, label=f"trial {number}", pruning_thresholds=thresholds)
            stored_run = study_runner.find_reusable_run(cell, seed)
            if stored_run:
                self._add_trial(number, stored_run)
            else:
                running[study_runner.pool.submit(cell, seed)] = (number, cell)
        while running:
            wait_for_any_trial()
        self.trials.sort(key=lambda trial: trial.number)

    def compute_importances(self) -> dict[str, float]:
        """Return the PED-ANOVA importance of each setting (Watanabe et al., 2023).

        It measures how much the values of the best quarter of the trials differ from the rest. The
        result is empty if too few trials have distinct results.
        """
        distinct_count = len({trial.sort_key for trial in self.trials})
        if distinct_count < MIN_TRIALS_FOR_IMPORTANCES or is_tie(self.trials):
            return {}
        importance = self._optuna.importance
        evaluator = importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        values = importance.get_param_importances(self._create_optuna_study(), evaluator=evaluator)
        return {key: float(value) for key, value in values.items()}

    def _add_trial(self, number: int, run: Run) -> Trial:
        """Record `run` as the result of trial `number`, and return that trial."""
        rung_scores = get_rung_scores(run, self._base_cell.total_timesteps)
        trial = Trial(number, self._get_settings(number), run, rung_scores)
        self.trials.append(trial)
        return trial

    def _propose_trial(self, running_numbers: Iterable[int]) -> None:
        """Append a proposal. The first has the positions that are nearest to the defaults."""
        if self._proposals:
            study = self._create_optuna_study(running_numbers)
            positions = study.ask(self._distributions).params
        else:
            positions = {
                key: domain.get_position(self._base_cell.config.get(key))
                for key, domain in self._space.items()
            }
        thresholds = tuple(self._compute_threshold(rung) for rung in range(len(RUNG_FRACTIONS)))
        self._proposals.append(Proposal(places=positions, bars=thresholds))

    def _compute_threshold(self, rung: int) -> float | None:
        """Return the median score at index `rung`, or None if too few trials have one."""
        reached = [trial for trial in self.trials if len(trial.rung_scores) > rung]
        all_scores = [trial.rung_scores[rung] for trial in reached]
        scores = [score for score in all_scores if score is not None]
        return statistics.median(scores) if len(scores) >= MIN_TRIALS_PER_RUNG else None

    def _create_optuna_study(self, running_numbers: Iterable[int] = ()) -> Any:
        """Return an in-memory Optuna study of the trials so far.

        Its objective is the rank of a trial, which pruned and failed trials have too.
        """
        optuna = self._optuna
        rng = np.random.default_rng([self._seed, len(self._proposals)])
        sampler = optuna.samplers.TPESampler(seed=int(rng.integers(2**32)))
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        sort_keys = sorted({trial.sort_key for trial in self.trials})
        rank_by_sort_key = {sort_key: rank for rank, sort_key in enumerate(sort_keys)}
        ranks = {trial.number: rank_by_sort_key[trial.sort_key] for trial in self.trials}
        states = optuna.trial.TrialState
        for number in sorted([*ranks, *running_numbers]):
            trial = optuna.trial.create_trial(
                params=self._proposals[number].places,
                distributions=self._distributions,
                value=ranks.get(number),
                state=states.COMPLETE if number in ranks else states.RUNNING,
            )
            study.add_trial(trial)
        return study

    def _get_settings(self, number: int) -> dict[str, Any]:
        """Return the values of the searched settings in trial `number`."""
        positions = self._proposals[number].places
        return {key: domain.get_value(positions[key]) for key, domain in self._space.items()}

    def _load_proposals(self, path: Path) -> None:
        """Read the proposals at `path`. If only other searches have files there, warn."""
        if path.is_file():
            try:
                self._proposals = ProposalLog.model_validate_json(path.read_bytes()).trials
                for number in range(len(self._proposals)):
                    self._get_settings(number)  # raises if a position is outside the space
            except ValidationError, LookupError, OverflowError:
                raise InputError(f"{path} is corrupt. Delete it to search again.") from None
        elif any(path.parent.glob("*.json")):
            message = (
                "The trials in folder had other settings, code or data, so a new search begins. "
                "The state of an object that you pass, such as a teacher, counts as data."
            )
            warnings.warn(message, PolicygradWarning, stacklevel=5)
