"""Training the runs of a cell: one seed at a time, or many seeds in one vmapped program."""

import contextlib
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from policygrad.checkpoint.metadata import RunRecord, serialize_checkpoint
from policygrad.checkpoint.tensor_names import find_custom_networks
from policygrad.deep_copy import copy_user_object
from policygrad.envs.record import EnvRecorder
from policygrad.evaluation.compiled_evaluator import CompiledEvaluator
from policygrad.evaluation.evaluator import Evaluator
from policygrad.fork_guard import check_not_forked
from policygrad.imitation.dagger import imitate
from policygrad.settings.hardware import HardwareSettings
from policygrad.study.compare.cell import Cell
from policygrad.study.compare.curves import (
    CurveRecorder,
    get_curve_timesteps,
    get_thresholds_by_timestep,
)
from policygrad.study.compare.input_files import track_input_files
from policygrad.study.compare.records import Run
from policygrad.training.initial_state import create_state_template
from policygrad.training.loop import TrainingLoop
from policygrad.training.options import RunOptions
from policygrad.training.run_spec import ResourceSharing, RunSpec
from policygrad.training.runner import Runner
from policygrad.training.snapshot import Snapshot
from policygrad.training.state import TrainState
from policygrad.training.vmapped_runs import VmappedRuns

# The scores of one run's evaluation, or the exception that the evaluation raised.
type EvaluationResult = dict[str, Any] | Exception


class SharedRunState:
    """The state that the threads of one study share.

    Attributes:
        is_cancelled: Whether runs should stop early. Their results are then discarded.
        compilation_locks: By `Cell.program_key`. The first run compiles while the others wait.
        evaluators: The compiled evaluators, by program key and evaluation settings.
    """

    def __init__(self) -> None:
        self.is_cancelled = False
        self.compilation_locks: dict[object, threading.Lock] = defaultdict(threading.Lock)
        self.evaluators: dict[object, CompiledEvaluator] = {}


def train_single_run(
    cell: Cell, seed: int, device: str, shared_state: SharedRunState | None = None
) -> Run:
    """Train and score one run in the calling thread.

    Args:
        cell: What to train.
        seed: The run's seed.
        device: "auto", "cpu" or "gpu".
        shared_state: The state shared with the study's other threads, if there are any.

    Returns:
        The run, with the digests of the files that it read. An exception becomes its `error`.
    """
    with track_input_files(cell.identity.named_files) as input_files:
        run = _SingleRunTrainer(cell, seed, shared_state or SharedRunState()).train(device)
    return run.model_copy(update={"files": input_files.digests})


class _SingleRunTrainer:
    """Trains one seed of a cell with a `Runner`, and records its curve."""

    _runner: Runner  # created by `train`

    def __init__(self, cell: Cell, seed: int, shared_state: SharedRunState) -> None:
        self._cell = cell
        self._seed = seed
        self._shared_state = shared_state
        self._recorder = CurveRecorder(cell, seed)

    def train(self, device: str) -> Run:
        """Return the finished, pruned or failed run, trained on `device`."""
        cell = self._cell
        options = RunOptions(
            HardwareSettings.from_options(device, 1),
            eval_env=cell.eval_source,
            allow_missing_wrappers=True,  # `resolve_eval_source` has checked them
            sharing=ResourceSharing((self._shared_state, cell.program_key), has_one_core=True),
        )
        try:
            check_not_forked()
            with contextlib.ExitStack() as stack:
                with self._shared_state.compilation_locks[cell.program_key]:
                    spec = cell.create_agent_spec(self._seed)
                    self._runner = Runner(spec, options, lambda: cell.source)
                    stack.callback(self._runner.close)
                    if not cell.imitation_config:
                        self._run_first_update()
                # Imitation takes too long for the other runs to wait, so it is outside the lock.
                imitation_config = cell.copy_imitation_config()
                if imitation_config:
                    imitate(self._runner, imitation_config)
                    self._run_first_update()
                return self._train_to_end()
        except Exception as error:
            return self._recorder.to_failed_run(error)

    def _run_first_update(self) -> None:
        """Evaluate the initial policy and take one update. Both compile, so neither is timed."""
        self._evaluate_point_if_due()
        self._train_until(1)

    def _train_to_end(self) -> Run:
        """Train through the curve's points, and return the finished or pruned run."""
        cell = self._cell
        runner = self._runner
        thresholds = get_thresholds_by_timestep(cell)
        seconds = 0.0
        for timestep in get_curve_timesteps(cell):
            start_time = time.perf_counter()
            self._train_until(timestep)
            seconds += time.perf_counter() - start_time
            self._recorder.add_point({"timesteps": 0, **runner.state.metrics}, seconds)
            self._evaluate_point_if_due()
            threshold = thresholds.get(timestep)
            if threshold is not None and self._recorder.rung_score < threshold:
                return self._recorder.to_pruned_run()
        score = None
        if cell.eval_episodes and not self._shared_state.is_cancelled:
            runner.close()  # an env may keep state across resets, so a new copy gives the score
            score = self._evaluate(cell.eval_episodes, is_final=True)["mean_reward"]
        checkpoint = None
        if cell.saves_checkpoints:
            checkpoint = serialize_checkpoint(
                runner.spec, runner.state, runner.create_env_record(), RunRecord()
            )
        return self._recorder.to_finished_run(score, checkpoint)

    def _train_until(self, timestep: int) -> None:
        """Train until the run has at least `timestep` steps, or the study is cancelled."""
        TrainingLoop(self._runner).run_until(timestep, lambda: self._shared_state.is_cancelled)

    def _evaluate_point_if_due(self) -> None:
        """Evaluate the curve's latest point, if the recorder asks for that."""
        if self._recorder.needs_evaluation and not self._shared_state.is_cancelled:
            scores = self._evaluate(self._recorder.episodes_per_point, is_final=False)
            self._recorder.add_evaluation(scores["mean_reward"], scores["mean_length"])

    def _evaluate(self, n_episodes: int, is_final: bool) -> dict[str, Any]:
        """Play greedy episodes, and return their scores.

        For a Gymnasium id with a JAX implementation, that implementation evaluates the curve's
        points, and the Gymnasium env gives the final score.
        """
        runner = self._runner
        episode_seed = self._cell.get_evaluation_seed(self._seed)
        source = self._cell.eval_source or runner.open().source
        if source.compiled is None or (is_final and source.is_built_in_jax):
            return runner.evaluate(n_episodes, episode_seed, True)
        config = runner.spec.config
        key = (self._cell.program_key, config.frame_stack, config.episode_cap, config.tracked_info)
        evaluator = self._shared_state.evaluators.setdefault(key, CompiledEvaluator(source, config))
        with jax.default_device(runner.snapshot.device):
            return evaluator.evaluate(runner.snapshot.policy, n_episodes, episode_seed, True)


class VmappedSeeds:
    """Trains the seeds of a cell with a compiled env, as many at once as fit on the device.

    Args:
        cell: What to train.
        seeds: The seeds of the runs.
        device: "auto", "cpu" or "gpu".
        n_cores: The number of CPU cores that the runs could use instead, which guides "auto".

    Attributes:
        spec: The spec of the runs. Its `placement` is the chosen device.
    """

    def __init__(self, cell: Cell, seeds: Sequence[int], device: str, n_cores: int) -> None:
        self._cell = cell
        self._seeds = seeds
        agent_spec = cell.create_agent_spec(0)
        if find_custom_networks(create_state_template(agent_spec)):
            # Each seed's module may have different code, so seeds cannot share a program.
            sharing = ResourceSharing(None, True, 1, n_cores)
        else:
            sharing = ResourceSharing(self, True, len(seeds), n_cores)
        self._source = cell.source.with_signals(agent_spec.signals)
        hardware = HardwareSettings.from_options(device, 1)
        self.spec = RunSpec.create(agent_spec, self._source, hardware, sharing)
        self._evaluator = None
        if cell.is_compiled:
            self._evaluator = CompiledEvaluator(cell.scoring_source, agent_spec.config)

    def train_runs(self) -> Iterator[Run]:
        """Yield the run of each seed. A batch of seeds that runs out of memory is split in two."""
        n_batches = math.ceil(len(self._seeds) / self.spec.n_runs)
        pending = deque(self._seeds[index::n_batches] for index in range(n_batches))
        while pending:
            seeds = pending.popleft()
            recorders = [CurveRecorder(self._cell, seed) for seed in seeds]
            try:
                batch = self._train_batch(recorders)
                results = self._evaluate_batch(batch, seeds, self._cell.eval_episodes)
            except Exception as error:
                if "RESOURCE_EXHAUSTED" in str(error) and len(seeds) > 1:
                    pending.extend([seeds[::2], seeds[1::2]])
                else:
                    yield from (recorder.to_failed_run(error) for recorder in recorders)
                continue
            for index, recorder in enumerate(recorders):
                yield self._create_run(batch, index, recorder, results[index])

    def _train_batch(self, recorders: Sequence[CurveRecorder]) -> VmappedRuns:
        """Train the seeds of `recorders` in one program, and record their curves."""
        seeds = [recorder.seed for recorder in recorders]
        agent_specs = [self._cell.create_agent_spec(seed) for seed in seeds]
        batch = VmappedRuns(self.spec, self._source, agent_specs)
        seconds = 0.0
        for timestep in [0, *get_curve_timesteps(self._cell)]:
            start_time = time.perf_counter()
            has_advanced = False
            while batch.advance(timestep):
                has_advanced = True
            if timestep > 1:  # the first update compiles, so it is not timed
                seconds += time.perf_counter() - start_time
            if has_advanced:
                for index, recorder in enumerate(recorders):
                    recorder.add_point(batch.get_metrics(index), seconds)
            if any(recorder.needs_evaluation for recorder in recorders):
                results = self._evaluate_batch(batch, seeds, recorders[0].episodes_per_point)
                for recorder, result in zip(recorders, results, strict=True):
                    if recorder.needs_evaluation and isinstance(result, dict):
                        recorder.add_evaluation(result["mean_reward"], result["mean_length"])
        return batch

    def _evaluate_batch(
        self, batch: VmappedRuns, seeds: Sequence[int], n_episodes: int
    ) -> Sequence[EvaluationResult]:
        """Evaluate every run of `batch`. A run whose env fails gets the exception."""
        if not n_episodes:
            return [{} for _ in seeds]
        episode_seeds = [self._cell.get_evaluation_seed(seed) for seed in seeds]
        if self._evaluator is None:
            return [
                self._evaluate_on_host(batch, index, n_episodes, seed)
                for index, seed in enumerate(episode_seeds)
            ]
        agent, stats, *_ = jax.vmap(TrainState.from_parts)(batch.parts)
        with jax.default_device(self.spec.placement.local_device):
            return self._evaluator.evaluate_many(
                agent.policy.network, stats.normalizer, n_episodes, episode_seeds
            )

    def _evaluate_on_host(
        self, batch: VmappedRuns, index: int, n_episodes: int, seed: int
    ) -> EvaluationResult:
        """Evaluate the run at `index` on a new copy of a host `eval_env`."""
        source = copy_user_object(self._cell.scoring_source, "eval_env", copy_globals=False)
        snapshot = Snapshot.from_state(batch.get_state(index), self.spec.placement.local_device)
        try:
            with contextlib.closing(Evaluator(source, self.spec.agent.config)) as evaluator:
                return evaluator.evaluate(snapshot.policy, n_episodes, seed, True)
        except Exception as error:
            return error

    def _create_run(
        self, batch: VmappedRuns, index: int, recorder: CurveRecorder, result: EvaluationResult
    ) -> Run:
        """Return the run at `index`, which has failed if its training or its evaluation has."""
        if index in batch.errors:
            return recorder.to_failed_run(batch.errors[index])
        if isinstance(result, Exception):
            return recorder.to_failed_run(result)
        checkpoint = None
        if self._cell.saves_checkpoints:
            try:
                env_record = EnvRecorder(self._cell.source).create_record()
                spec = self._cell.create_agent_spec(recorder.seed)
                checkpoint = serialize_checkpoint(
                    spec, batch.get_state(index), env_record, RunRecord()
                )
            except Exception as error:
                return recorder.to_failed_run(error)
        return recorder.to_finished_run(result.get("mean_reward"), checkpoint)
