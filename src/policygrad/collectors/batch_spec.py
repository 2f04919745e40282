"""How much a collector gathers for one update: a number of steps, or of whole episodes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import override

from policygrad.algorithms.base import Needs
from policygrad.collectors.memory_budget import MemoryBudget
from policygrad.errors import InputError
from policygrad.networks.arrays import Array, get_namespace
from policygrad.settings.config import Config

# Whole episodes are collected this many steps at a time.
EPISODE_STRIDE = 32
# A buffer that whole episodes overflow is replaced by one this many times as long.
BUFFER_GROWTH = 4
MAX_INITIAL_BUFFER_BYTES = 2**26
# For the initial buffer: the episode length assumed without a time limit, and the maximum assumed.
DEFAULT_EPISODE_LENGTH = 250
MAX_ASSUMED_EPISODE_LENGTH = 2000


@dataclass(frozen=True, kw_only=True)
class BatchSpec(ABC):
    """What the two kinds of batch have in common.

    Attributes:
        n_envs: The rollout's columns: one for each agent of each env.
        n_agents: The agents in each env.
        memory: The cost of a step, and the memory available.
    """

    n_envs: int
    n_agents: int = 1
    memory: MemoryBudget

    @property
    @abstractmethod
    def row_count(self) -> int:
        """The initial length of the rollout's buffer."""

    @property
    @abstractmethod
    def typical_step_count(self) -> int:
        """An estimate of the real steps in a batch."""

    @property
    def initial_episode_count(self) -> int:
        """The first value of `RunningStats.next_n_episodes`."""
        return self.n_envs

    def compute_next_episode_count(self, step_count: Array, episode_count: Array) -> Array:
        """Return the episodes to play after a batch with `step_count` and `episode_count`."""
        return get_namespace(step_count).int32(self.initial_episode_count)

    @abstractmethod
    def count_min_updates(self, step_count: int) -> int:
        """Return how many updates are certain to be needed for `step_count` steps."""

    @abstractmethod
    def check_memory(self, other_bytes: Mapping[str, int]) -> int:
        """Return how many batches fit in memory, each with `other_bytes` added."""


@dataclass(frozen=True, kw_only=True)
class StepBatchSpec(BatchSpec):
    """`n_steps` steps of each env. Episodes continue from one batch to the next."""

    n_steps: int

    @property
    @override
    def row_count(self) -> int:
        return self.n_steps

    @property
    @override
    def typical_step_count(self) -> int:
        return self.n_envs * self.n_steps

    @override
    def count_min_updates(self, step_count: int) -> int:
        return -(-step_count // self.typical_step_count)

    @override
    def check_memory(self, other_bytes: Mapping[str, int]) -> int:
        return self.memory.check(self.typical_step_count, "n_steps", other_bytes)


@dataclass(frozen=True, kw_only=True)
class EpisodeBatchSpec(BatchSpec):
    """Whole episodes, in a padded buffer that grows when they overflow it.

    Attributes:
        n_episodes: The episodes in a batch, or None to aim for `steps_per_batch`.
        steps_per_batch: The approximate steps in a batch, if `n_episodes` is None.
        group_size: How many neighbouring envs have the same start.
        time_limit: The env's limit of an episode's length, or None.
        episode_cap: The length at which an episode is truncated without a `time_limit`.
    """

    n_episodes: int | None
    steps_per_batch: int = 0
    group_size: int = 1
    time_limit: int | None
    episode_cap: int

    @property
    @override
    def row_count(self) -> int:
        length = min(self.time_limit or DEFAULT_EPISODE_LENGTH, MAX_ASSUMED_EPISODE_LENGTH)
        if self.n_episodes:
            count = length * -(-self.n_episodes // self.n_envs)
        else:
            count = max(length, BUFFER_GROWTH * self.steps_per_batch // self.n_envs)
        count = min(count, MAX_INITIAL_BUFFER_BYTES // (self.n_envs * self.memory.step_bytes))
        return EPISODE_STRIDE * max(1, -(-count // EPISODE_STRIDE))

    @property
    @override
    def typical_step_count(self) -> int:
        return self.n_envs * self.row_count // BUFFER_GROWTH

    @property
    @override
    def initial_episode_count(self) -> int:
        return self.n_episodes or self.n_envs

    @override
    def compute_next_episode_count(self, step_count: Array, episode_count: Array) -> Array:
        # The previous batch's lengths decide. A batch's own would favour short episodes.
        if self.n_episodes:
            return super().compute_next_episode_count(step_count, episode_count)
        xp = get_namespace(step_count)
        per_env = xp.round(self.steps_per_batch / self.n_envs * episode_count / step_count)
        return self.n_envs * xp.maximum(per_env, 1).astype(xp.int32)

    @override
    def count_min_updates(self, step_count: int) -> int:
        return 1

    @override
    def check_memory(self, other_bytes: Mapping[str, int]) -> int:
        return self._check_rows(self.row_count, other_bytes)

    def compute_quotas(self, episode_count: Array) -> Array:
        """Return how many games each column's env plays, for `episode_count` episodes in all.

        A game of several agents is one episode for each of them.
        """
        env_indices = get_namespace(episode_count).arange(self.n_envs) // self.n_agents
        game_count = -(-episode_count // self.n_agents)
        env_count = self.n_envs // self.n_agents
        return game_count // env_count + (env_indices < game_count % env_count)

    def grow_row_count(self, row_count: int) -> int:
        """Return the length of the buffer that replaces one of `row_count` rows.

        Raises:
            InputError: If it would not fit in memory.
        """
        self._check_rows(BUFFER_GROWTH * row_count, {})
        return BUFFER_GROWTH * row_count

    def _check_rows(self, row_count: int, other_bytes: Mapping[str, int]) -> int:
        """Check the memory of a buffer of `row_count` rows, or of the longest batch if larger."""
        max_length = min(self.time_limit or 1, MAX_ASSUMED_EPISODE_LENGTH)
        step_count = max(self.n_envs * row_count, self.initial_episode_count * max_length)
        if self.n_episodes:
            return self.memory.check(step_count, "n_episodes", other_bytes)
        step_count = max(step_count, 2 * self.steps_per_batch)
        return self.memory.check(step_count, "steps_per_batch", other_bytes)


def create_batch_spec(
    needs: Needs, config: Config, time_limit: int | None, n_agents: int, memory: MemoryBudget
) -> BatchSpec:
    """Return the kind of batch that an algorithm's `needs` ask for.

    Args:
        needs: The first batch size that is set counts.
        config: Gives `n_envs` and `episode_cap`.
        time_limit: The env's, or None.
        n_agents: The agents in each env.
        memory: The cost of a step, and the memory available.

    Raises:
        InputError: If `needs.group_size` does not suit the envs.
    """
    n_envs = config.n_envs * n_agents
    if needs.n_steps and not needs.group_size:
        return StepBatchSpec(n_envs=n_envs, n_agents=n_agents, memory=memory, n_steps=needs.n_steps)
    if needs.group_size and n_agents > 1:
        raise InputError(
            f"group_size is for envs with one agent; this has {n_agents}. Leave it out."
        )
    if needs.group_size and n_envs % needs.group_size:
        raise InputError(
            f"n_envs={n_envs} does not split into groups of {needs.group_size}. Each env plays "
            "one episode of a group, so make it a multiple of group_size."
        )
    return EpisodeBatchSpec(
        n_envs=n_envs,
        n_agents=n_agents,
        memory=memory,
        n_episodes=n_envs if needs.group_size else needs.n_episodes,
        steps_per_batch=needs.steps_per_batch or 0,
        group_size=needs.group_size or 1,
        time_limit=time_limit,
        episode_cap=config.episode_cap,
    )
