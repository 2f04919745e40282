"""Runs on a compiled env that differ only in seeds and float settings, as one program."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from policygrad.collectors.batch_spec import EpisodeBatchSpec
from policygrad.envs.source import EnvSource
from policygrad.maths.arrays import is_key
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.compiled_collector import CompiledCollector
from policygrad.training.executor import Executor
from policygrad.training.initial_state import create_initial_state
from policygrad.training.programs import get_programs
from policygrad.training.run_spec import RunSpec
from policygrad.training.staggering import is_staggering, stagger_envs
from policygrad.training.state import PackedTrainState, State
from policygrad.training.status import UpdateReport


class VmappedRuns:
    """Trains one run for each of `agents` on `source`, under `vmap` of the programs of `spec`.

    Attributes:
        errors: By the index of each run that has failed. Such a run stops, and the others continue.
    """

    _stacked_state: Any
    _is_staggering: bool

    def __init__(self, spec: RunSpec, source: EnvSource, agents: Sequence[AgentSpec]) -> None:
        self.errors: dict[int, Exception] = {}
        self._spec = spec
        self._row_count = spec.batch.row_count
        self._programs = get_programs(spec)
        self._executors = []
        states = []
        for agent in agents:
            collector = CompiledCollector(self._programs, source, agent.seed)
            self._executors.append(Executor(self._programs, collector, agent.config))
            states.append(collector.ensure_started(State(create_initial_state(agent).pack())))
        self._tables = np.stack([spec.hyperparameters.create_table(x.config) for x in agents])
        self._set_states(states)
        self._timesteps, self._episodes, self._updates = np.zeros((3, len(agents)), np.int64)
        self._latest_metrics: dict[str, np.ndarray] = {}

    @property
    def parts(self) -> PackedTrainState:
        """The state of all runs, along a first axis."""
        return self._stacked_state[0]

    def advance(self, goal: int) -> bool:
        """Run one chunk towards `goal` steps. Return False if all runs are there or have failed."""
        n_steps = np.clip(goal - self._timesteps, 0, self._spec.chunk_steps).astype(np.int32)
        n_steps[list(self.errors)] = 0
        if not n_steps.any():
            return False
        if self._is_staggering:
            self._stagger_envs(n_steps > 0)
            n_steps = n_steps.clip(max=1)
        env_params = self._executors[0].collector.env_params
        self._stacked_state, update_counts, reports = self._programs.run_chunks(
            self._row_count, env_params, self._tables, self._stacked_state, n_steps
        )
        self._record(np.asarray(update_counts), reports.on_host())
        return True

    def get_metrics(self, run: int) -> dict[str, float]:
        """Return the counters and latest metrics of the run at index `run`."""
        counters = {
            "timesteps": self._timesteps,
            "episodes": self._episodes,
            "updates": self._updates,
        }
        return {name: x[run].item() for name, x in (self._latest_metrics | counters).items()}

    def get_state(self, run: int) -> State:
        """Return the state of the run at index `run`."""
        self._stacked_state = jax.device_get(self._stacked_state)
        parts, envs = jax.tree.map(itemgetter(run), self._stacked_state)
        return State(
            parts=parts,
            envs=(envs,),
            timesteps=int(self._timesteps[run]),
            episodes=int(self._episodes[run]),
            updates=int(self._updates[run]),
        )

    def _record(self, update_counts: np.ndarray, reports: UpdateReport) -> None:
        """Count the accepted updates in the [run, update] `reports`, and handle rejected ones."""
        status = reports.status
        was_tried = np.arange(status.step_count.shape[1]) < update_counts[:, None]
        is_accepted = was_tried & status.is_accepted
        accepted_counts = is_accepted.sum(1)
        self._timesteps += np.sum(status.step_count, 1, np.int64, where=is_accepted)
        self._episodes += np.sum(status.episode_count, 1, np.int64, where=is_accepted)
        self._updates += accepted_counts
        for name, values in reports.metrics.items():
            latest = values[np.arange(len(update_counts)), accepted_counts - 1]
            previous = self._latest_metrics.get(name, np.nan)
            self._latest_metrics[name] = np.where(accepted_counts, latest, previous)
        self._executors[0].warn_if_capped(status)

        has_overflowed = False
        for run in np.flatnonzero(accepted_counts < update_counts).tolist():
            rejected = jax.tree.map(itemgetter((run, accepted_counts[run])), status)
            if rejected.has_overflowed:
                has_overflowed = True
            else:
                executor = self._executors[run]
                self.errors[run] = executor.diagnose_rejection(self.get_state(run), rejected)
        if has_overflowed:
            assert isinstance(self._spec.batch, EpisodeBatchSpec)
            self._row_count = self._spec.batch.grow_row_count(self._row_count)

    def _stagger_envs(self, is_running: np.ndarray) -> None:
        """Apply `stagger_envs` to each run that is running and still staggers."""
        states = []
        for run, executor in enumerate(self._executors):
            state = self.get_state(run)
            if is_running[run] and is_staggering(state):
                state = stagger_envs(executor.collector, state)
            states.append(state)
        self._set_states(states)

    def _set_states(self, states: Sequence[State]) -> None:
        """Stack `states` along a first axis."""
        fused_states = [(state.parts, state.envs[0]) for state in states]
        self._stacked_state = jax.tree.map(_stack_arrays, *fused_states)
        healthy = [state for run, state in enumerate(states) if run not in self.errors]
        self._is_staggering = any(map(is_staggering, healthy))


def _stack_arrays(*arrays: Any) -> Any:
    """Stack `arrays` on the host, unless they are random keys."""
    return jnp.stack(arrays) if is_key(arrays[0]) else np.stack(arrays)
