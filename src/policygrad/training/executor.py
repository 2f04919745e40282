"""Running the step repeatedly: fused into one program, or stage by stage from Python."""

from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np

from policygrad.backend.packing import Packed, PackedScalars
from policygrad.backend.threads import ThreadPool
from policygrad.collectors.batch_spec import EpisodeBatchSpec
from policygrad.collectors.episode_player import warn_of_cap
from policygrad.collectors.outliers import WARNING_DISTANCE, warn_of_outlier
from policygrad.errors import NonFiniteError
from policygrad.settings.config import Config
from policygrad.training.chunks import Chunk
from policygrad.training.collector import Collector
from policygrad.training.initial_state import fit_replay_to_sets
from policygrad.training.programs import Programs
from policygrad.training.staggering import is_staggering, stagger_envs
from policygrad.training.state import STATS, State
from policygrad.training.status import UpdateReport, UpdateStatus


class _RunResult(NamedTuple):
    """The arrays after the accepted updates, their reports, and the status of a rejected one."""

    state: State
    reports: UpdateReport
    rejected: UpdateStatus | None


class Executor:
    """Runs the `programs` on the envs of `collector`, with the float settings of `config`."""

    def __init__(self, programs: Programs, collector: Collector, config: Config) -> None:
        self.spec = programs.spec
        self.programs = programs
        self.collector = collector
        self.table = self.spec.hyperparameters.create_table(config)
        placement = self.spec.placement
        if placement.n_processes == 1:  # otherwise it is an exchange, which all must make at once
            self.table = jax.device_put(self.table, placement.replicated_sharding)
        self._chunk_steps = self.spec.chunk_steps
        self._threads = ThreadPool()
        self._unstaggered_stats: Packed | None = None
        self._has_warned_of_cap = False
        self._has_warned_of_outlier = False

    def advance(self, state: State, n_steps: int, needs_states: bool = False) -> Chunk:
        """Return the chunk of updates after `state`. It tries at least one.

        Args:
            state: The current state.
            n_steps: The chunk ends at the latest once it has this many steps.
            needs_states: Whether the caller may ask for the states inside the chunk.
        """
        placement = self.spec.placement
        state = self.collector.ensure_started(state)
        # Unpacking the statistics takes 2% of a short update, and no update starts staggering.
        must_stagger = state.stats is not self._unstaggered_stats and is_staggering(state)
        if must_stagger:
            state = stagger_envs(self.collector, state)
            n_steps = 1
        n_steps = min(n_steps, self._chunk_steps - state.timesteps % self._chunk_steps)
        # A GPU does not repeat an update exactly, and one process cannot repeat a shared one alone.
        if placement.n_processes > 1 or (needs_states and placement.kind == "gpu"):
            n_steps = 1
        after, reports, rejected = self._run(state, n_steps)
        chunk = Chunk(state, after, reports, self._recompute_state)
        self._unstaggered_stats = None if must_stagger else chunk.state.stats
        self.warn_if_capped(reports.status)
        self._warn_of_outliers(chunk)
        if rejected is None:
            self.collector.mark_synchronized(chunk.state)
        else:
            chunk.error = self.diagnose_rejection(chunk.state, rejected)
        return chunk

    def diagnose_rejection(self, state: State, status: UpdateStatus) -> Exception:
        """Return the error that explains why the update after `state` has the rejected `status`."""
        failed_parts = [name for name, is_finite in status.is_part_finite.items() if not is_finite]
        name = failed_parts[0] if failed_parts else "loss"
        name = "running statistics" if name == STATS else name
        return self.collector.find_env_error(state) or NonFiniteError(
            f"The update after {state.timesteps:,} steps made the {name} NaN or infinite, and was "
            "discarded; the trainer holds the last good one. Lower the learning rate, or turn on "
            "max_grad_norm, normalize_obs and normalize_rewards."
        )

    def warn_if_capped(self, status: UpdateStatus) -> None:
        """Warn once if any update in `status` truncated an episode at `episode_cap`."""
        if status.is_capped is not None and status.is_capped.any() and not self._has_warned_of_cap:
            self._has_warned_of_cap = True
            warn_of_cap(self.collector.source.name, self.spec.agent.config.episode_cap)

    def _recompute_state(self, state: State, n_steps: int) -> State:
        """Return the arrays of the state `n_steps` after `state`."""
        return self._run(state, n_steps).state

    def _run(self, state: State, n_steps: int) -> _RunResult:
        """Run updates from `state` for about `n_steps`, in the form that the spec selects."""
        run = self._run_fused if self.spec.is_fused else self._run_staged
        return run(state, n_steps)

    def _run_fused(self, state: State, n_steps: int) -> _RunResult:
        """Run the updates in one program, with a longer buffer if the first overflows."""
        batch = self.spec.batch
        row_count = batch.row_count
        while True:
            outputs = self.programs.run_chunk(
                row_count,
                self.collector.env_params,
                self.table,
                (state.parts, state.envs[0]),
                np.int32(n_steps),
            )
            (parts, envs), count, packed = jax.block_until_ready(outputs)
            reports = packed.with_words(np.asarray(packed.words)[: int(count)]).on_host()
            reports, rejected = _split_at_rejection(reports)
            if rejected is not None and rejected.has_overflowed:
                rejected = None
                if count == 1:
                    # The same keys give the same episodes again, so nothing is dropped or cut.
                    assert isinstance(batch, EpisodeBatchSpec)
                    row_count = batch.grow_row_count(row_count)
                    n_steps = 1
                    continue
            return _RunResult(State(parts, (envs,)), reports, rejected)

    def _run_staged(self, state: State, n_steps: int) -> _RunResult:
        """Run the updates by calling the collector and the stages of `learn` in turn."""
        # Calls return before their work is done, so Python queues a whole chunk while XLA runs it.
        states = [state]
        stage_reports = []
        for _ in range(self.collector.count_queued_updates(n_steps)):
            envs, rollouts = self.collector.collect(states[-1])
            fitted = fit_replay_to_sets(self.spec.agent, states[-1], rollouts[0].observation)
            calls = self.programs.bind_stages(self.table, fitted.parts, rollouts)
            results = self._threads.run(len(rollouts[0].reward), *calls)
            parts = {name: part for stage_parts, _ in results for name, part in stage_parts.items()}
            states.append(State(parts, envs))
            stage_reports.append([report for _, report in results])
        for report in stage_reports[-1]:
            jax.block_until_ready(report.words)  # unlike a read, this can be interrupted
        reports = _merge_stage_reports(stage_reports)
        for name, value in self.collector.take_metrics().items():
            reports.metrics[name] = np.array([value])
        reports, rejected = _split_at_rejection(reports)
        return _RunResult(states[len(reports.status.step_count)], reports, rejected)

    def _warn_of_outliers(self, chunk: Chunk) -> None:
        """Warn once of the first update whose rollout has an extreme value."""
        distances = chunk.status.outlier_distance.tolist()
        if max(distances, default=0) > WARNING_DISTANCE and not self._has_warned_of_outlier:
            self._has_warned_of_outlier = True
            index = [distance > WARNING_DISTANCE for distance in distances].index(True)
            before = chunk.get_state_after(index - 1)
            rollout, steps = self.collector.get_rollout_after(before)
            source = self.collector.source
            warn_of_outlier(source.name, source.spaces, before.stats.on_host(), rollout, steps)


def _merge_stage_reports(stage_reports: list[list[PackedScalars[UpdateReport]]]) -> UpdateReport:
    """Return one report with an entry for each update, from each update's report of each stage."""
    reports = [
        stage[0].with_words(np.array([report.words for report in stage])).on_host()
        for stage in zip(*stage_reports, strict=True)
    ]
    if len(reports) == 1:
        return reports[0]
    return jax.tree.map(
        lambda *leaves: next((leaf for leaf in leaves if leaf is not None), None),
        *reports,
        is_leaf=lambda leaf: leaf is None,
    )


def _split_at_rejection(reports: UpdateReport) -> tuple[UpdateReport, UpdateStatus | None]:
    """Return the reports before the first rejected update, and its status if there is one."""
    is_accepted = reports.status.is_accepted.tolist()
    if all(is_accepted):
        return reports, None
    index = is_accepted.index(False)
    accepted = jax.tree.map(itemgetter(slice(index)), reports)
    return accepted, jax.tree.map(itemgetter(index), reports.status)
