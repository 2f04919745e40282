"""The collector of compiled envs, whose state is a part of the run's."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, override

import jax
import numpy as np

from policygrad.backend.packing import Packed
from policygrad.backend.placement import use_cpu_device
from policygrad.backend.threads import ThreadPool
from policygrad.collectors.batch_spec import EpisodeBatchSpec
from policygrad.collectors.compiled import start_envs
from policygrad.collectors.rollout_validation import find_invalid_step
from policygrad.envs.source import EnvSource
from policygrad.envs.vector.errors import create_env_error
from policygrad.errors import PolicygradWarning
from policygrad.maths.arrays import is_key
from policygrad.maths.raw_rollout import RawRollout
from policygrad.maths.rollout import merge_envs
from policygrad.random_streams import draw_key_data
from policygrad.training.collector import Collector, EnvGroups
from policygrad.training.initial_state import fit_replay_to_sets
from policygrad.training.programs import Programs
from policygrad.training.state import State


class CompiledCollector(Collector):
    """Steps compiled envs by the run's `programs`, with one thread for each group."""

    def __init__(self, programs: Programs, source: EnvSource, seed: int) -> None:
        super().__init__(programs.spec, source, seed)
        assert self.spec.simulator is not None
        self._programs = programs
        self._simulator = self.spec.simulator
        self._threads = ThreadPool()

    @override
    def ensure_started(self, state: State) -> State:
        if state.envs:
            return state
        keys = draw_key_data(self._create_env_rng(state), self.spec.batch.n_envs)
        group_keys = np.split(keys, self.spec.env_group_count)
        envs = tuple(self._programs.start(self.env_params, keys) for keys in group_keys)
        with use_cpu_device():
            groups = [jax.device_get(group).unpack().episodes.observation for group in envs]
        first = tuple(np.nan_to_num(np.concat(parts)) for parts in zip(*groups, strict=True))
        state = fit_replay_to_sets(self.spec.agent, state, first)
        return replace(self._start_new_episodes(state, first), envs=envs)

    @override
    def collect(self, state: State) -> tuple[EnvGroups, tuple[RawRollout, ...]]:
        batch = self.spec.batch
        row_count = batch.row_count
        while True:
            collect = partial(self._programs.collect, row_count, self.env_params, state.parts)
            results = self._threads.run(row_count, *(partial(collect, x) for x in state.envs))
            envs, rollouts, has_overflowed = zip(*results, strict=True)
            if not (isinstance(batch, EpisodeBatchSpec) and has_overflowed[0]):
                return envs, rollouts
            # The same keys give the same episodes again, so nothing is dropped or cut.
            row_count = batch.grow_row_count(row_count)

    @override
    def get_rollout_after(self, state: State) -> tuple[RawRollout, Sequence[int]]:
        n_envs = self.spec.batch.n_envs
        _, rollouts = self.collect(state)
        return merge_envs(jax.device_get(rollouts)), [state.timesteps // n_envs] * n_envs

    @override
    def restart_envs(self, state: State, is_restarted: np.ndarray) -> EnvGroups:
        restart = partial(self._programs.restart, self.env_params)
        return tuple(map(restart, state.envs, np.split(is_restarted, len(state.envs)), strict=True))

    @override
    def count_queued_updates(self, n_steps: int) -> int:
        return self.spec.batch.count_min_updates(n_steps)

    @override
    def find_env_error(self, state: State) -> Exception | None:
        rollout, steps_before = self.get_rollout_after(state)
        invalid = find_invalid_step(rollout, self._simulator)
        if invalid is None:
            return None
        location = f"at step {steps_before[invalid.env_index] + invalid.row}"
        return create_env_error(self.source.name, invalid.env_index, location, invalid.problem)

    @override
    def restore_env_state(self, state: State, is_same_env: bool) -> State:
        saved: list[Any] = state.get_env_arrays()
        n_envs = self.spec.batch.n_envs
        if not (is_same_env and saved and len(saved[-1]) == n_envs):
            return replace(state, envs=())
        keys = np.zeros((n_envs, 2), np.uint32)
        template = jax.eval_shape(lambda: start_envs(self._simulator, keys))
        templates, treedef = jax.tree.flatten(template)
        expected = jax.eval_shape(_convert_keys_to_data, templates)
        if [(x.shape, x.dtype) for x in saved] != [(x.shape, x.dtype) for x in expected]:
            message = f"The state of {self.source.name} has changed its form, so episodes restart."
            warnings.warn(message, PolicygradWarning, stacklevel=1)
            return replace(state, envs=())
        group_size = n_envs // self.spec.env_group_count
        groups = []
        with use_cpu_device():
            pairs = zip(saved, templates, strict=True)
            leaves: list[Any] = [jax.random.wrap_key_data(x) if is_key(y) else x for x, y in pairs]
            for start in range(0, n_envs, group_size):
                group = [leaf[start : start + group_size] for leaf in leaves]
                groups.append(Packed.from_tree(jax.tree.unflatten(treedef, group)))
        return replace(state, envs=tuple(groups))


def _convert_keys_to_data(arrays: list[Any]) -> list[Any]:
    """Return `arrays` with each random key as its uint32 data."""
    return [jax.random.key_data(x) if is_key(x) else x for x in arrays]
