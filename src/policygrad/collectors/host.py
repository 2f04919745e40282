"""Collecting from envs that the host steps."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, override

import jax
import numpy as np

from policygrad.backend.packing import Packed
from policygrad.collectors.batch_spec import BatchSpec, EpisodeBatchSpec
from policygrad.collectors.buffer import (
    Act,
    RolloutBuffer,
    pad_rows,
    play_steps,
    play_steps_in_worker,
)
from policygrad.collectors.episode_player import EpisodePlayer
from policygrad.envs.vector.batch import EnvBatch
from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.envs.vector.workers import WorkerEnvs
from policygrad.errors import EnvError
from policygrad.inference.actor import (
    Actor,
    act_on_step_inputs,
    can_run_in_numpy,
    duplicate_carry,
    get_step_inputs,
)
from policygrad.inference.forward import act, draw_noise
from policygrad.inference.traced_function import TracedFunction
from policygrad.inference.tracer import get_block_size, trace
from policygrad.maths.raw_rollout import RawRollout
from policygrad.maths.rollout import merge_envs
from policygrad.networks.distributions import Head
from policygrad.random_streams import draw_env_seeds
from policygrad.spaces import Spaces

# Sampling noise is drawn about this many numbers at a time.
NOISE_BLOCK_SIZE = 4096


class HostPlayer[Spec: BatchSpec](ABC):
    """Plays batches on host envs with a packed policy and packed statistics.

    Args:
        envs: This process's envs.
        batch: What to collect.
        local_slice: The columns of the batch that `envs` fill.
        device: Runs a policy that NumPy cannot.
    """

    def __init__(self, envs: EnvBatch, batch: Spec, local_slice: slice, device: Any) -> None:
        self.envs = envs
        self._batch = batch
        self._local_slice = local_slice
        self._device = device
        self._traced: TracedFunction | None = None

    def restart(self, rng: np.random.Generator, head: Head) -> None:
        """Start new episodes. `rng` gives their seeds, and the noise that `head` needs."""
        self._rng = rng
        self._noise_rows = _generate_noise_rows(head, rng, self._batch.n_envs, self._local_slice)
        if self._traced is None:  # a traced policy reads this very array
            self._noise = np.zeros((self.envs.size, head.noise_size), np.float32)
        self._reset_envs(draw_env_seeds(rng, self._batch.n_envs)[self._local_slice])
        self.envs.take_info()

    @abstractmethod
    def play(self, policy: Packed, stats: Packed, carry: np.ndarray | None) -> RawRollout:
        """Return one batch played by `policy`, with the normaliser in `stats`, from `carry` on."""

    def _reset_envs(self, seeds: list[int]) -> None:
        """Reset each env with its seed."""
        self.envs.reset(seeds)

    def _bind_policy(self, policy: Packed, stats: Packed, carry: np.ndarray | None) -> Act:
        """Return a function that draws new noise and samples actions for the envs."""
        choose_actions = self._load_policy(policy, stats, carry)
        noise = self._noise
        noise_rows = self._noise_rows

        def sample_actions() -> np.ndarray:
            noise[...] = next(noise_rows)
            return choose_actions()

        return sample_actions

    def _load_policy(self, policy: Packed, stats: Packed, carry: np.ndarray | None) -> Act:
        """Return the policy as a function of the envs' arrays and `_noise`, traced if possible."""
        step_buffer = self.envs.buffer
        if carry is not None:
            carry = carry[self._local_slice]
        carry_pair = duplicate_carry(carry)
        if self._traced is None:
            network = policy.on_host().network
            if step_buffer.sets or not can_run_in_numpy(network):
                actor = Actor(network, stats.on_host().normalizer, self._device)
                return actor.bind_to_buffer(step_buffer, carry, self._noise)
            inputs = get_step_inputs(step_buffer, carry, self._noise)
            self._traced = trace(_act_packed, (policy, stats), carry_pair, inputs, len(self._noise))
        # Fetching an array takes microseconds, and acting reads none of the integers.
        arrays = policy.arrays + stats.arrays + (() if carry_pair is None else (carry_pair,))
        self._traced.load([x if x.dtype.kind == "f" else None for x in arrays])
        return self._traced


class StepBatchPlayer(HostPlayer[BatchSpec]):
    """Plays a fixed number of steps. Workers act for their own envs if the policy is traced."""

    def __init__(self, envs: EnvBatch, batch: BatchSpec, local_slice: slice, device: Any) -> None:
        super().__init__(envs, batch, local_slice, device)
        self._worker_policies: dict[int, bytes] = {}  # by their number of rows

    @override
    def play(self, policy: Packed, stats: Packed, carry: np.ndarray | None) -> RawRollout:
        n_steps = self._batch.row_count
        sample_actions = self._bind_policy(policy, stats, carry)
        if not (self._traced and isinstance(self.envs, WorkerEnvs)):
            return play_steps(self.envs, sample_actions, n_steps)
        noise = np.stack(list(islice(self._noise_rows, n_steps)))
        get_arguments = partial(self._get_worker_arguments, self._traced, (policy, stats), noise)
        return merge_envs(self.envs.run(play_steps_in_worker, get_arguments))

    def _get_worker_arguments(
        self, traced: TracedFunction, packed: tuple[Packed, Packed], noise: np.ndarray, envs: slice
    ) -> tuple[Any, ...]:
        """Return a worker's arguments. Its policy covers each block that has one of its `envs`."""
        block_size = get_block_size(self.envs.size)
        start = envs.start // block_size * block_size
        stop = -(-envs.stop // block_size) * block_size
        carry = None if traced.carry is None else traced.carry[start:stop]
        if stop - start not in self._worker_policies:
            inputs = get_step_inputs(self.envs.buffer, carry, self._noise)
            inputs = jax.tree.map(lambda x: x[start:stop].copy(), inputs)
            policy = trace(_act_packed, packed, carry, inputs, self.envs.size)
            self._worker_policies[stop - start] = policy.serialize()
        weights = traced.weights if carry is None else [*traced.weights[:-1], carry]
        rows = slice(envs.start - start, envs.stop - start)
        return rows, self._worker_policies[stop - start], weights, noise[:, envs]


class EpisodeBatchPlayer(HostPlayer[EpisodeBatchSpec]):
    """Plays each env's quota of whole episodes."""

    def __init__(
        self, envs: EnvBatch, batch: EpisodeBatchSpec, local_slice: slice, device: Any
    ) -> None:
        super().__init__(envs, batch, local_slice, device)
        self._episodes = EpisodePlayer(envs, batch.episode_cap)

    @override
    def play(self, policy: Packed, stats: Packed, carry: np.ndarray | None) -> RawRollout:
        batch = self._batch
        envs = self.envs
        sample_actions = self._bind_policy(policy, stats, carry)
        buffer = RolloutBuffer(envs.buffer, sample_actions, batch.row_count, batch.grow_row_count)
        if batch.group_size > 1:
            self._start_groups()
        quotas = np.asarray(batch.compute_quotas(stats.on_host().next_n_episodes))
        quotas = quotas[self._local_slice]
        active_rows = []
        has_steps = not quotas.any()
        while not has_steps:  # a game may end before any agent moves
            for active in self._episodes.play(quotas, buffer.act):
                buffer.record()
                active_rows.append(active)
                has_steps = has_steps or bool((active & ~envs.buffer.skipped).any())
        was_active = np.array(active_rows, bool).reshape(-1, envs.size)
        return buffer.to_rollout(was_active, envs.spaces.signals, envs.skips_steps)

    @override
    def _reset_envs(self, seeds: list[int]) -> None:
        self._episodes.reset(seeds)

    def _start_groups(self) -> None:
        """Reset each group of envs with one seed, and check that they start alike."""
        size = self._batch.group_size
        group_seeds = draw_env_seeds(self._rng, self._batch.n_envs // size)
        seeds = np.repeat(group_seeds, size)[self._local_slice]
        self._episodes.queue_seeds(seeds.tolist())
        is_same_group = seeds[1:] == seeds[:-1]
        if any((x[1:] != x[:-1])[is_same_group].any() for x in self.envs.buffer.observation):
            raise EnvError(
                f"{self.envs.name} gave different starts for one seed, so episodes cannot share a "
                "start. Call super().reset(seed=seed), and draw only from self.np_random."
            )


def create_rollout_template(spaces: Spaces, batch: BatchSpec, frame_stack: int) -> RawRollout:
    """Return the shapes and dtypes of a raw rollout for `spaces`, `batch` and `frame_stack`."""
    step_buffer = StepBuffer.from_spaces(spaces, 1, frame_stack)
    buffer = RolloutBuffer(step_buffer, lambda: np.zeros(0), 1)
    active = np.ones((1, 1), bool) if isinstance(batch, EpisodeBatchSpec) else None
    single_step = buffer.to_rollout(active, spaces.signals, has_timeline=False)

    def resize_to_batch(x: np.ndarray) -> Any:
        shape = (batch.row_count, batch.n_envs, *x.shape[2:]) if x.ndim > 1 else (batch.n_envs,)
        return jax.ShapeDtypeStruct(shape, np.float32 if x.dtype == np.float64 else x.dtype)

    return jax.tree.map(resize_to_batch, single_step)


def pad_rollout(rollout: RawRollout, row_count: int) -> RawRollout:
    """Return a `rollout` of whole episodes in a buffer of `row_count` rows."""
    return jax.tree.map(lambda x: pad_rows(x, row_count) if x.ndim > 1 else x, rollout)


def _act_packed(packed: tuple[Packed, Packed], carry: Any, inputs: Any) -> Any:
    """Return the next carry and the actions, from the packed policy and statistics."""
    policy, stats = (part.unpack() for part in packed)
    return act_on_step_inputs(partial(act, policy.network, stats.normalizer), carry, inputs)


def _generate_noise_rows(
    head: Head, rng: np.random.Generator, n_envs: int, local_slice: slice
) -> Iterator[np.ndarray]:
    """Yield each step's noise for the local envs. All processes draw that of all `n_envs`."""
    row_count = max(1, NOISE_BLOCK_SIZE // (n_envs * head.noise_size))
    while True:
        yield from draw_noise(head, rng, (row_count, n_envs))[:, local_slice]
