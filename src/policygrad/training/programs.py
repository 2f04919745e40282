"""The step, compiled in the forms that executors call. Each compiles at its first call."""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from policygrad.backend.compiler_options import compile_for
from policygrad.backend.packing import Packed, PackedScalars
from policygrad.backend.program_partition import partition_outputs
from policygrad.collectors.compiled import start_envs
from policygrad.maths.arrays import select
from policygrad.maths.raw_rollout import RawRollout
from policygrad.networks.arrays import Array
from policygrad.training import step
from policygrad.training.run_spec import RunSpec
from policygrad.training.state import CARRIES, CRITIC, POLICY, STATS, PackedTrainState
from policygrad.training.status import UpdateReport

MAX_CHUNK_UPDATES = 1024
# The parts that the policy's, the critic's and the statistics' program must return.
STAGE_PARTS = (POLICY, CARRIES), (CRITIC,), (STATS,)
# An output of `learn`: the name of a part of the state, or the index of a leaf of the report.
type OutputKey = str | int
# A stage's parts, and the report with None for the leaves that other stages return.
type StageResult = tuple[PackedTrainState, PackedScalars[UpdateReport]]
type Rollouts = tuple[RawRollout, ...]


class _ChunkState(NamedTuple):
    """The loop state of a fused chunk."""

    update_count: Any
    remaining_steps: jax.Array
    state: step.FusedState
    report_words: jax.Array


class Programs:
    """The compiled programs of one `RunSpec`.

    Attributes:
        start: Starts a group of compiled envs from their keys.
        restart: Starts new episodes in some envs of a group.
        collect: Runs `step.collect`.
        run_chunk: Runs many steps; see `_run_chunk`.
        run_chunks: The same for several runs, under `vmap`.
        learn: `step.learn`, whose one trace all stages share.
    """

    def __init__(self, spec: RunSpec) -> None:
        self.spec = spec
        self._compile = partial(compile_for, spec.placement)
        self.start = self._compile(self._start_envs, "start")
        self.restart = self._compile(self._restart_envs, "restart")
        self.collect = self._compile(partial(step.collect, spec), "collect", static_argnums=0)
        self.run_chunk = self._compile(self._run_chunk, "chunk", static_argnums=0)
        self.run_chunks = self._compile(self._run_chunks, "chunks", static_argnums=0)
        learn = partial(step.learn, spec, defers_compensation=spec.is_split)
        self.learn = jax.jit(learn, inline=True)
        self.stages: list[Any] = []

    def bind_stages(
        self, table: Array, parts: PackedTrainState, rollouts: Rollouts
    ) -> list[Callable[[], StageResult]]:
        """Return calls that together learn from `rollouts`, given `table` and the state `parts`.

        They can run concurrently. With two threads, the policy's has one to itself: the next
        rollout needs only the policy and the statistics, so it does not wait for the critic.
        """
        inputs = table, parts, rollouts
        if not self.stages:
            self.stages = self._build_stages(*inputs)
        if len(self.stages) == 1:
            return [partial(self.stages[0], *inputs)]
        # The networks are compensated for the change of the statistics, so those run first.
        learn_policy, learn_stats, learn_critic = self.stages
        stats_result, changes = learn_stats(*inputs)
        return [
            partial(learn_policy, changes, *inputs),
            lambda: stats_result,
            partial(learn_critic, changes, *inputs),
        ]

    def _build_stages(self, *inputs: Any) -> list[Any]:
        """Return one program for `learn`, or three that each return a share of its outputs."""
        traced = self.learn.trace(*inputs)
        jaxpr = traced.jaxpr.jaxpr
        if not self.spec.is_split or jaxpr.effects:  # each would repeat a print or a callback
            return [self._compile(self._learn_all, "learn")]
        parts, report, _ = jax.tree.unflatten(jax.tree.structure(traced.out_info), jaxpr.outvars)
        outputs = parts | dict(enumerate(jax.tree.leaves(report)))
        required = [[name for name in names if name in parts] for names in STAGE_PARTS]
        policy_keys, critic_keys, stats_keys = partition_outputs(jaxpr, outputs, required)
        return [
            self._compile(partial(self._learn_networks, policy_keys), "learn_policy"),
            self._compile(partial(self._learn_stats, stats_keys), "learn_stats"),
            self._compile(partial(self._learn_networks, critic_keys), "learn_critic"),
        ]

    def _learn_all(self, table: Array, before: PackedTrainState, rollouts: Rollouts) -> StageResult:
        """Return all outputs of `learn`."""
        parts, report, changes = self.learn(table, before, rollouts)
        if self.spec.is_split:
            parts = step.compensate_parts(before, parts, changes)
        return parts, PackedScalars.from_tree(report)

    def _learn_stats(
        self, keys: list[OutputKey], table: Array, before: PackedTrainState, rollouts: Rollouts
    ) -> tuple[StageResult, Packed]:
        """Return the outputs of `learn` in `keys`, and the changes of the statistics."""
        result = self.learn(table, before, rollouts)
        parts, report = _select_outputs(result, keys)
        parts = step.compensate_parts(before, parts, result.input_changes)
        return (parts, report), Packed.from_tree(result.input_changes)

    def _learn_networks(
        self,
        keys: list[OutputKey],
        changes: Packed,
        table: Array,
        before: PackedTrainState,
        rollouts: Rollouts,
    ) -> StageResult:
        """Return the outputs of `learn` in `keys`, compensated for `changes`."""
        parts, report = _select_outputs(self.learn(table, before, rollouts), keys)
        return step.compensate_parts(before, parts, changes.unpack()), report

    def _start_envs(self, env_params: list[jax.Array], key_data: Array) -> Packed:
        """Return a group of new envs, one for each row of `key_data`."""
        assert self.spec.simulator is not None
        return Packed.from_tree(start_envs(self.spec.simulator.with_params(env_params), key_data))

    def _restart_envs(
        self, env_params: list[jax.Array], envs: Packed, is_restarted: Array
    ) -> Packed:
        """Return `envs` with new episodes where `is_restarted` is true."""
        before = envs.unpack()
        restarted = self._start_envs(env_params, before.key_data).unpack()
        return Packed.from_tree(select(is_restarted, restarted, before))

    def _run_chunks(self, row_count: int, env_params: list[jax.Array], *per_run: Any) -> Any:
        """Run `_run_chunk` for several runs, whose other arguments have one more axis."""
        return jax.vmap(partial(self._run_chunk, row_count, env_params))(*per_run)

    def _run_chunk(
        self,
        row_count: int,
        env_params: list[jax.Array],
        table: Array,
        state: step.FusedState,
        n_steps: jax.Array,
    ) -> tuple[step.FusedState, jax.Array, PackedScalars[UpdateReport]]:
        """Update until `n_steps` are done or one is rejected.

        Return the state, count and reports.
        """

        @jax.jit(inline=True)  # traced once, for its shapes and for the loop
        def take_step(state: step.FusedState) -> tuple[Any, ...]:
            state, report = step.step(self.spec, row_count, table, env_params, state)
            status = report.status
            return state, PackedScalars.from_tree(report), status.is_accepted, status.step_count

        def should_continue(chunk: _ChunkState) -> jax.Array:
            return (chunk.remaining_steps > 0) & (chunk.update_count < max_updates)

        def advance(chunk: _ChunkState) -> _ChunkState:
            state, report, is_accepted, step_count = take_step(chunk.state)
            return _ChunkState(
                update_count=chunk.update_count + 1,
                remaining_steps=jnp.where(is_accepted, chunk.remaining_steps - step_count, 0),
                state=state,
                report_words=chunk.report_words.at[chunk.update_count].set(report.words),
            )

        template = jax.eval_shape(take_step, state)[1]
        max_updates = max(MAX_CHUNK_UPDATES // self.spec.n_runs, 16)
        words = jnp.zeros((max_updates, *template.words.shape), template.words.dtype)
        chunk = jax.lax.while_loop(should_continue, advance, _ChunkState(0, n_steps, state, words))
        return chunk.state, chunk.update_count, template.with_words(chunk.report_words)


def get_programs(spec: RunSpec) -> Programs:
    """Return the programs of `spec`, which equal specs share unless they have no owner."""
    return Programs(spec) if spec.owner is None else _get_shared_programs(spec)


def _select_outputs(result: step.LearnResult, keys: list[OutputKey]) -> StageResult:
    """Return the parts and report leaves in `keys`.

    XLA drops the work that only the others need.
    """
    parts = {name: part for name, part in result.parts.items() if name in keys}
    leaves, treedef = jax.tree.flatten(result.report)
    leaves = [leaf if index in keys else None for index, leaf in enumerate(leaves)]
    return parts, PackedScalars.from_tree(jax.tree.unflatten(treedef, leaves))


_get_shared_programs = functools.lru_cache(maxsize=32)(Programs)
