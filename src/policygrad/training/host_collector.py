"""The collector of envs that the host steps, in this process or in workers."""

import time
import warnings
from collections.abc import Sequence
from typing import Any, override

import jax
import numpy as np

from policygrad.backend.packing import Packed
from policygrad.backend.process_group import ProcessGroup
from policygrad.collectors.batch_spec import EpisodeBatchSpec
from policygrad.collectors.episode_player import warn_of_unseen_keys
from policygrad.collectors.host import EpisodeBatchPlayer, HostPlayer, StepBatchPlayer, pad_rollout
from policygrad.envs.info_names import InfoNames
from policygrad.envs.source import EnvSource
from policygrad.envs.vector.shared_state import describe_modified_state
from policygrad.errors import PolicygradWarning
from policygrad.maths.raw_rollout import RawRollout, subtract_rollout_origins
from policygrad.maths.rollout import merge_envs
from policygrad.spaces.entities import resize_axis
from policygrad.training.collector import Collector, EnvGroups
from policygrad.training.run_spec import RunSpec
from policygrad.training.state import State


class HostCollector(Collector):
    """Steps this process's share of the envs in `group`, in `n_workers` worker processes.

    The envs are no part of any state. They open at their first use.
    """

    def __init__(
        self, spec: RunSpec, source: EnvSource, seed: int, n_workers: int, group: ProcessGroup
    ) -> None:
        super().__init__(spec, source, seed)
        self._n_workers = n_workers
        self._group = group
        self._player: HostPlayer | None = None
        # The statistics of the state whose episodes the envs are in. Any other state restarts them.
        self._synchronized_stats: Packed | None = None
        self._step_counts: Any = 0  # of each env
        self._info_names = InfoNames()
        self._has_outcomes = False
        self._has_checked_signals = False
        self._checks_shared_state = True  # in the first rollout, and the first after a new call
        self._shared_state_warnings: set[str] = set()
        self._unseen_keys = set(spec.agent.config.tracked_info.keys)
        has_float64 = np.float64 in source.spaces.observations.dtypes
        self._subtracts_origins = spec.agent.config.normalize_obs or has_float64

    def open_player(self) -> HostPlayer:
        """Return the player, after opening the envs if they are closed."""
        if self._player is None:
            batch = self.spec.batch
            config = self.spec.agent.config
            env_count = config.n_envs // self._group.size
            local_slice = self._group.get_local_slice(batch.n_envs)
            device = self.spec.placement.local_device
            if isinstance(batch, EpisodeBatchSpec):
                cap = batch.episode_cap
                envs = self.source.open_batch(env_count, config.frame_stack, self._n_workers, cap)
                self._player = EpisodeBatchPlayer(envs, batch, local_slice, device)
            else:
                envs = self.source.open_batch(env_count, config.frame_stack, self._n_workers, None)
                self._player = StepBatchPlayer(envs, batch, local_slice, device)
        return self._player

    @override
    def ensure_started(self, state: State) -> State:
        if not self._group.reduce_max(not self.is_synchronized(state)):
            return state
        player = self.open_player()
        player.restart(self._create_env_rng(state), state.policy.on_host().network.head)
        step_buffer = player.envs.buffer
        by_process = self._gather((step_buffer.has_turn, *step_buffer.observation), row_axis=1)
        has_turn, *observation = map(np.concat, zip(*by_process, strict=True))
        # An agent that has had no turn has only a placeholder observation.
        rows = has_turn if has_turn.any() else slice(None)
        state = self._start_new_episodes(state, tuple(x[rows] for x in observation))
        self.mark_synchronized(state)
        return state

    @override
    def collect(self, state: State) -> tuple[EnvGroups, tuple[RawRollout, ...]]:
        self._synchronized_stats = None
        player = self.open_player()
        digests = player.envs.digest_shared_state() if self._checks_shared_state else None
        start = time.perf_counter()
        rollout = player.play(state.policy, state.stats, state.policy_carry)
        step_count = rollout.reward.size
        if rollout.lengths is not None:
            step_count = int(rollout.lengths.sum())
        self.seconds_per_step = (time.perf_counter() - start) / max(step_count, 1)
        if isinstance(player, EpisodeBatchPlayer):  # each process's buffer grows by itself
            row_count = self._group.reduce_max(len(rollout.reward))
            if row_count > len(rollout.reward):
                rollout = pad_rollout(rollout, row_count)
        if digests is not None:
            self._warn_of_shared_state(digests)
        if self._subtracts_origins:
            rollout = subtract_rollout_origins(rollout, state.stats.on_host().normalizer)
        rollout = merge_envs(self._gather(rollout, row_axis=2))
        self._last_rollout = rollout
        self._earlier_step_counts = self._step_counts
        lengths = len(rollout.reward) if rollout.lengths is None else rollout.lengths
        self._step_counts = self._step_counts + lengths
        # Most envs never report an outcome, and their programs omit it.
        if rollout.outcome is not None and not self._has_outcomes:
            self._has_outcomes = bool(np.count_nonzero(rollout.outcome))
        if not self._has_outcomes:
            # In place, since `replace` takes as long as an env step and no one else has it yet.
            vars(rollout)["outcome"] = None
        return (), (rollout,)

    @override
    def get_rollout_after(self, state: State) -> tuple[RawRollout, Sequence[int]]:
        step_counts = np.broadcast_to(self._earlier_step_counts, self.spec.batch.n_envs)
        return self._last_rollout, step_counts.tolist()

    @override
    def restart_envs(self, state: State, is_restarted: np.ndarray) -> EnvGroups:
        self._synchronized_stats = None
        local_slice = self._group.get_local_slice(len(is_restarted))
        self.open_player().envs.restart(is_restarted[local_slice])
        return ()

    @override
    def take_metrics(self) -> dict[str, float]:
        means = self.open_player().envs.take_info()
        if not self._has_checked_signals:
            self._has_checked_signals = True
            self._warn_of_missing_signals(means)
        self._unseen_keys -= means.keys()
        if self._unseen_keys and self._last_rollout.done.any():
            warn_of_unseen_keys(self.source.name, self._unseen_keys, means)
            self._unseen_keys = set()
        return self._info_names.as_metrics(means)

    @override
    def is_synchronized(self, state: State) -> bool:
        return state.stats is self._synchronized_stats

    @override
    def mark_synchronized(self, state: State | None) -> None:
        self._synchronized_stats = None if state is None else state.stats

    @override
    def call_envs(self, method: str, *args: object, **kwargs: object) -> list[object]:
        calls = self.source.calls
        try:
            self._checks_shared_state |= method not in calls.revisions and bool(args or kwargs)
            return calls.call(self.open_player().envs, method, args, kwargs)
        finally:
            self.close(only_if_broken=True)

    @override
    def close(self, only_if_broken: bool = False) -> None:
        player = self._player
        if player and (player.envs.is_broken or not only_if_broken):
            self._player = None
            self._synchronized_stats = None
            self._step_counts = 0
            player.envs.close()

    @property
    @override
    def _can_restart(self) -> bool:
        return self.open_player().envs.can_restart

    def _gather[T](self, tree: T, row_axis: int) -> list[T]:
        """Return each process's `tree`, with entity sets padded to one size along `row_axis`."""
        if self._group.size > 1 and self.source.spaces.observations.sets:

            def pad_to_widest(x: np.ndarray) -> np.ndarray:
                if x.ndim <= row_axis:
                    return x
                return resize_axis(x, row_axis, self._group.reduce_max(x.shape[row_axis]))

            tree = jax.tree.map(pad_to_widest, tree)
        return self._group.gather(tree)

    def _warn_of_shared_state(self, digests_before: list[dict[str, int]]) -> None:
        """Warn of each shared object that the rollout modified, and then disable this check."""
        self._checks_shared_state = False
        digests = self.open_player().envs.digest_shared_state()
        for text in describe_modified_state(digests_before, digests):
            if text not in self._shared_state_warnings:
                self._shared_state_warnings.add(text)
                warnings.warn(f"{self.source.name} {text}", PolicygradWarning, stacklevel=1)

    def _warn_of_missing_signals(self, info: dict[Any, float]) -> None:
        """Warn of each of the algorithm's signals that the first rollout's `info` lacks."""
        for name, values in (self._last_rollout.signals or {}).items():
            if name in self.spec.needs.signals and name not in info and not values.any():
                warnings.warn(
                    f"{self.source.name} gave no info[{name!r}] in the first batch, so that signal "
                    f"is 0 so far. Its numbers were {list(info)!s:.200}; if one of those is meant, "
                    "correct the algorithm's `signals`.",
                    PolicygradWarning,
                    stacklevel=1,
                )
