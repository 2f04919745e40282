"""The interface through which an executor uses a run's envs, whether compiled or on the host."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from policygrad.backend.packing import Packed
from policygrad.collectors.batch_spec import StepBatchSpec
from policygrad.envs.jax import params
from policygrad.envs.source import EnvSource
from policygrad.errors import InputError
from policygrad.maths.raw_rollout import RawRollout
from policygrad.networks.arrays import Observation
from policygrad.normalization.normalizers import initialize_statistics
from policygrad.random_streams import Stream, create_generator
from policygrad.training.run_spec import RunSpec
from policygrad.training.state import State

# The state of each group of compiled envs. It is empty for host envs.
type EnvGroups = tuple[Packed, ...]


class Collector(ABC):
    """Starts and steps the envs of `source` for the run `spec`, with episodes drawn from `seed`.

    Attributes:
        env_params: The numbers in a compiled env's parameters when the collector was created.
        seconds_per_step: The time of an env step in the latest rollout; 0 for compiled envs.
    """

    seconds_per_step = 0.0

    def __init__(self, spec: RunSpec, source: EnvSource, seed: int) -> None:
        self.spec = spec
        self.source = source
        self.env_params = params.get_traced_values(source.compiled)
        self._seed = seed

    @abstractmethod
    def ensure_started(self, state: State) -> State:
        """Return `state`, with new episodes unless the envs are in the middle of its own."""

    @abstractmethod
    def collect(self, state: State) -> tuple[EnvGroups, tuple[RawRollout, ...]]:
        """Return the envs after one batch from `state`, and the rollout of each group."""

    @abstractmethod
    def get_rollout_after(self, state: State) -> tuple[RawRollout, Sequence[int]]:
        """Return the rollout that followed `state` in NumPy, and each env's earlier step count."""

    @abstractmethod
    def restart_envs(self, state: State, is_restarted: np.ndarray) -> EnvGroups:
        """Return the envs of `state` with new episodes where `is_restarted` is true."""

    def count_queued_updates(self, n_steps: int) -> int:
        """Return how many updates towards `n_steps` may be queued before a report is read."""
        return 1

    def take_metrics(self) -> dict[str, float]:
        """Return the last rollout's metrics that `learn` does not compute.

        No updates are queued then.
        """
        return {}

    def find_env_error(self, state: State) -> Exception | None:
        """Return the error for an invalid step in the rollout that followed `state`, if any."""
        return None

    def restore_env_state(self, state: State, is_same_env: bool) -> State:
        """Return a loaded `state`.

        It keeps its compiled envs only if `is_same_env` and they fit.
        """
        return replace(state, envs=())

    def is_synchronized(self, state: State) -> bool:
        """Return whether the host envs are in the middle of the episodes of `state`."""
        return False

    def mark_synchronized(self, state: State | None) -> None:  # noqa: B027 (only for host envs)
        """Record that the host envs are in the episodes of `state`; with None, of no state."""

    def call_envs(self, method: str, *args: object, **kwargs: object) -> list[object]:
        """Call `method` with `args` and `kwargs` on each env, and return the results.

        Raises:
            InputError: If the envs are compiled.
        """
        raise InputError(
            "Compiled envs have no methods to call. Use set_env_params, or pass compiled=False."
        )

    def close(self, only_if_broken: bool = False) -> None:  # noqa: B027 (only for host envs)
        """Release the envs, or with `only_if_broken` only after a failure. They reopen on use."""

    @property
    def _can_restart(self) -> bool:
        """Whether single envs can be restarted."""
        return True

    def _create_env_rng(self, state: State) -> np.random.Generator:
        """Return the generator of env seeds. After a load or an error, it gives new episodes."""
        return create_generator(self._seed, Stream.ENVS, state.updates)

    def _start_new_episodes(self, state: State, first_observation: Observation) -> State:
        """Return `state` without episodes in progress, and with the normaliser's origin set."""
        batch = self.spec.batch
        _, stats, carries, _ = state.unpack()
        normalizer = stats.normalizer
        if not stats.is_frozen:
            normalizer = tuple(
                initialize_statistics(scaling, first_observation, index)
                for index, scaling in enumerate(normalizer)
            )
        can_stagger = isinstance(batch, StepBatchSpec) and batch.n_envs > 1 and self._can_restart
        state = state.with_carries({name: np.zeros_like(x) for name, x in carries.items()})
        return state.with_stats(
            next_to_stagger=np.int32(can_stagger and self.spec.agent.config.stagger_episodes),
            normalizer=normalizer,
            unfinished=np.zeros((batch.n_envs, 3), np.float32),
            next_n_episodes=np.array(batch.initial_episode_count, np.int32),
        )
