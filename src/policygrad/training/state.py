"""Everything that training changes. A state is immutable, so a failed update cannot corrupt one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from policygrad.backend.packing import Packed
from policygrad.backend.placement import use_cpu_device
from policygrad.collectors.compiled import EnvState
from policygrad.collectors.replay import ReplayBuffer
from policygrad.collectors.running_stats import RunningStats
from policygrad.maths.arrays import is_key
from policygrad.maths.carries import Carries
from policygrad.maths.learner import Agent, Learner
from policygrad.networks.models import Critic

# The keys of a `PackedTrainState`. Each extra has the prefix and its name.
POLICY = "policy"
CRITIC = "critic"
STATS = "stats"
CARRIES = "memory"
REPLAY = "replay"
EXTRAS_PREFIX = "extras/"
# A `TrainState` in the parts that different threads may compute.
PackedTrainState = dict[str, Packed[Any]]


class TrainState(NamedTuple):
    """What every update reads and replaces."""

    agent: Agent
    stats: RunningStats
    carries: Carries
    replay: ReplayBuffer | None = None

    @classmethod
    def from_parts(
        cls, parts: PackedTrainState, unpack: Callable[[Packed], Any] = Packed.unpack
    ) -> TrainState:
        """Return the state whose `pack` gave `parts`, with each part read by `unpack`."""
        trees = {name: unpack(part) for name, part in parts.items()}
        extras = {
            name.removeprefix(EXTRAS_PREFIX): tree
            for name, tree in trees.items()
            if name.startswith(EXTRAS_PREFIX)
        }
        agent = Agent(trees[POLICY], trees.get(CRITIC), extras)
        return cls(agent, trees[STATS], trees.get(CARRIES, {}), trees.get(REPLAY))

    def pack(self) -> PackedTrainState:
        """Return the state as named parts, each with one array for each dtype."""
        policy, critic, extras = self.agent
        trees = {POLICY: policy, CRITIC: critic, STATS: self.stats, CARRIES: self.carries or None}
        trees[REPLAY] = self.replay
        trees |= {EXTRAS_PREFIX + name: tree for name, tree in extras.items()}
        return {name: Packed.from_tree(tree) for name, tree in trees.items() if tree is not None}


@dataclass(frozen=True)
class State:
    """A run at one update: its arrays, and its counters on the host.

    Attributes:
        parts: The agent, the statistics, the carries and any replay buffer.
        envs: The compiled envs, in groups that run concurrently. It is empty until they start.
        timesteps: The env steps so far.
        episodes: The finished episodes so far.
        updates: The accepted updates so far.
        metrics: Those of the last update.
    """

    parts: PackedTrainState
    envs: tuple[Packed[EnvState], ...] = ()
    timesteps: int = 0
    episodes: int = 0
    updates: int = 0
    metrics: Mapping[str, float] = field(default_factory=dict)

    @property
    def policy(self) -> Packed[Learner]:
        """The policy's learner."""
        return self.parts[POLICY]

    @property
    def stats(self) -> Packed[RunningStats]:
        """The running statistics."""
        return self.parts[STATS]

    @property
    def policy_carry(self) -> np.ndarray | None:
        """[env, size], the carry of a recurrent policy, or None."""
        return self.parts[CARRIES].on_host().get(POLICY) if CARRIES in self.parts else None

    def unpack(self) -> TrainState:
        """Return `parts` as trees of read-only NumPy arrays."""
        return TrainState.from_parts(self.parts, Packed.on_host)

    def with_carries(self, carries: Carries) -> State:
        """Return this state with other `carries`."""
        if not carries:
            return self
        return replace(self, parts=self.parts | {CARRIES: Packed.from_tree(carries)})

    def with_stats(self, **changes: Any) -> State:
        """Return this state with the fields of `RunningStats` in `changes` replaced."""
        stats = Packed.from_tree(replace(self.stats.on_host(), **changes))
        return replace(self, parts=self.parts | {STATS: stats})

    def get_env_arrays(self) -> list[np.ndarray]:
        """Return the leaves of the compiled envs' state, with all groups concatenated."""

        def to_numpy(x: Any) -> np.ndarray:
            return np.asarray(jax.random.key_data(x) if is_key(x) else x)

        with use_cpu_device():  # keys stay JAX arrays
            groups = [jax.tree.leaves(jax.device_get(group).unpack()) for group in self.envs]
            return [np.concat(list(map(to_numpy, leaves))) for leaves in zip(*groups, strict=True)]


def get_critic(agent: Agent) -> Critic | None:
    """Return the value function of `agent`, which may be its policy's last output, or None."""
    policy = agent.policy.network
    if policy.has_value:
        return Critic(policy.network)
    return None if agent.critic is None else agent.critic.network
