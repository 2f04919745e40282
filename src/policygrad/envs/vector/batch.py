"""`EnvBatch`, the interface of several envs that the host steps together."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from policygrad.envs.layers import get_env_attribute
from policygrad.envs.vector.errors import EnvCopyError, create_env_error
from policygrad.envs.vector.shared_state import digest_shared_state
from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.errors import EnvError
from policygrad.maths.episode_tracker import CAPPED, STATUS
from policygrad.spaces import Spaces

# The maximum number of distinct `info` keys that are accumulated and logged.
MAX_INFO_KEYS = 100
# For each env, the sum and the count of each numeric `info` value.
InfoTotals = list[dict[str, list[float]]]


class LateMaskError(EnvError):
    """A step returned an action mask, but `reset` did not.

    The caller can reopen the envs from `EnvSource.with_late_masks`.
    """


class EnvBatch(ABC):
    """A batch of envs with autoreset, whose results are validated and written to a `StepBuffer`.

    The batch has one slot for each env, or for each agent of each multi-agent game. An `env_index`
    is the index of a slot. The public methods raise `EnvError` if an env fails or returns an
    invalid value.

    Attributes:
        can_idle: Whether `step` can leave out the slots that are not active.
        skips_steps: Whether a step may be reported as `StepBuffer.skipped`.
        can_restart: Whether `restart` can reset single slots in the middle of an episode.
        first_env_index: The offset of this batch's slots, if it is part of a larger batch.
        name: The env's name in error messages.
        spaces: Its spaces.
        time_limit: Its maximum episode length, if any.
        envs: The env objects in this process.
        frames: The results of the latest step.
        size: The number of slots.
        shared_arguments: The user's objects that all envs received, by their name in warnings.
        replayed_call_count: The number of calls of the `CallLog` that the envs have received.
    """

    can_idle = True
    skips_steps = False
    can_restart = False
    first_env_index = 0

    def __init__(
        self,
        name: str,
        spaces: Spaces,
        time_limit: int | None,
        envs: Sequence[Any],
        is_owner: bool,
        buffer: StepBuffer | None = None,
    ) -> None:
        """Create the batch, with a new `buffer` by default. If `is_owner`, it closes `envs`."""
        self.name = name
        self.spaces = spaces
        self.time_limit = time_limit
        self.envs = envs
        self.buffer = buffer or StepBuffer.from_spaces(spaces, len(envs) * spaces.n_agents)
        self.buffer.has_turn.fill(True)
        self.size = len(self.buffer.reward)
        self.shared_arguments: dict[str, Any] = {}
        self.replayed_call_count = 0
        self._is_owner = is_owner
        self._info_totals: InfoTotals = [{} for _ in envs]
        self._step_count = 0
        self._idle_step_counts = np.zeros(self.size, int)

    @property
    def is_broken(self) -> bool:
        """Whether an error has made this batch unusable, so that it can only be closed."""
        return False

    def reset(self, seeds: Sequence[int] | None) -> None:
        """Reset every slot, with `seeds` if they are given, one for each slot."""
        self._run_validated("reset", self._reset, seeds)

    def queue_episodes(self, seeds: Sequence[int]) -> None:
        """Reset the batch to play one episode from each of `seeds`, assigned round-robin.

        An env is not reset after its last episode, since a reset may be slow or consume data.
        """
        agent_count = self.spaces.n_agents
        env_count = self.size // agent_count
        queues = []
        for env_index in range(self.size):
            copy_index = env_index // agent_count
            # An env without an episode to play still needs a seed for its first reset.
            queues.append(list(seeds[copy_index::env_count] or [seeds[0] // 2 + copy_index]))
        self._run_validated("reset", self._reset_with_queues, queues)

    def restart(self, is_selected: np.ndarray) -> None:
        """Start new episodes in the slots where `is_selected` is true. Requires `can_restart`."""
        self._run_validated("reset", self._restart, is_selected)
        self.buffer.flags.fill(False)

    def step(self, action: np.ndarray, active: np.ndarray | None = None) -> None:
        """Step the envs, and write the results to the buffer.

        Args:
            action: The policy's action vectors, [slot, width].
            active: The slots to step, or None for all. Unless `can_idle`, all are stepped anyway.
        """
        self._step_count += 1
        if active is not None and self.can_idle:
            self._idle_step_counts += ~active
        self._run_validated("step", self._step, action, active)

    def truncate(self, is_selected: np.ndarray) -> None:
        """Mark the last step as capped where `is_selected` is true. Those slots need a reset."""
        self.buffer.truncated[is_selected] = True
        self.buffer.store_final_observations(is_selected)
        self._store_partial_outcomes(is_selected)
        self.buffer.outcome[is_selected, STATUS] = CAPPED

    def get_raw_observation(self, env_index: int) -> Any:
        """Return the nested observation at `env_index` as the env gave it, or None if unknown."""
        return self.buffer.raw_observations[env_index]

    def take_info(self) -> dict[Any, float]:
        """Return the mean of each numeric `info` value since the last call."""
        sums: dict[str, float] = {}
        counts: dict[str, float] = {}
        for totals in filter(None, self.take_info_totals()):
            for key, (total, count) in totals.items():
                sums[key] = sums.get(key, 0.0) + total
                counts[key] = counts.get(key, 0) + count
        return {key: total / counts[key] for key, total in sums.items()}

    def take_info_totals(self) -> InfoTotals:
        """Return the `info` totals of each env since the last call, and clear them."""
        totals = self._info_totals
        self._info_totals = [{} for _ in self.envs]
        return totals

    def digest_shared_state(self) -> list[dict[str, int]]:
        """Return, for each process with envs, a digest of each object that its envs share."""
        return [digest_shared_state(self.shared_arguments)]

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call `method` on each env with `args` and `kwargs`, and return the results.

        Raises:
            EnvError: If an env lacks the method, or the method raises.
        """
        try:
            return self._call(method, args, kwargs)
        except EnvCopyError as error:
            raise self._create_env_error(error, method) from error.__cause__

    def close(self) -> None:
        """Release what this batch created. Envs that the user created stay open."""
        if self._is_owner:
            close_all(self.envs)

    @abstractmethod
    def _reset(self, seeds: Sequence[int] | None) -> None:
        """Implement `reset`, raising `EnvCopyError` on failure."""

    @abstractmethod
    def _step(self, action: np.ndarray, active: np.ndarray | None) -> None:
        """Implement `step`, raising `EnvCopyError` on failure."""

    def _reset_with_queues(self, queues: list[list[int]]) -> None:
        """Implement `queue_episodes`, given the seeds of each slot.

        By default only the first seed is used, since a vector env resets itself.
        """
        self._reset([queue[0] for queue in queues])

    def _restart(self, is_selected: np.ndarray) -> None:
        """Implement `restart`, in a subclass that sets `can_restart`."""
        raise NotImplementedError

    def _call(self, method: str, args: tuple, kwargs: dict) -> list[Any]:
        """Implement `call`, raising `EnvCopyError` on failure."""
        if len(self.envs) > 1:
            arguments = [*args, *kwargs.values()]
            self.shared_arguments[f"an argument of call_envs({method!r})"] = arguments
        results = []
        for index, env in enumerate(self.envs):
            with attribute_errors_to(index * self.spaces.n_agents):
                results.append(get_env_attribute(env, method)(*args, **kwargs))
        return results

    def _store_partial_outcomes(self, is_selected: np.ndarray) -> None:  # noqa: B027 (optional)
        """Store the monitors' totals of the selected unfinished episodes as their outcomes."""

    def _on_env_error(self) -> None:  # noqa: B027 (optional)
        """Clean up after an env has failed. Envs in this process need only their next reset."""

    def _run_validated(self, event: str, operation: Callable[..., None], *arguments: Any) -> None:
        """Clear the flags, run the "reset" or "step" `operation`, and validate its results."""
        buffer = self.buffer
        if buffer.has_flags:
            buffer.flags.fill(False)
            buffer.outcome.fill(0)
        try:
            operation(*arguments)
            if buffer.sets:
                buffer.fit_to_sets()
            self._validate_observations()
            if buffer.mask is not None:
                self._complete_and_validate_masks(buffer.mask)
        except EnvCopyError as error:
            self._on_env_error()
            raise self._create_env_error(error, event) from error.__cause__
        if event == "reset":
            buffer.flags.fill(True)
            buffer.active.fill(True)

    def _validate_observations(self) -> None:
        """Raise `EnvCopyError` if a current or final observation is not a valid network input."""
        buffer = self.buffer
        observations = self.spaces.observations
        invalid_row = observations.find_invalid_row(buffer.observation)
        if invalid_row:
            raise EnvCopyError(*invalid_row)
        if buffer.has_flags:
            done_indices = np.flatnonzero(buffer.done)
            finals = [array[done_indices] for array in buffer.final_observation]
            invalid_row = observations.find_invalid_row(finals)
            if invalid_row:
                row, problem = invalid_row
                raise EnvCopyError(int(done_indices[row]), problem)

    def _complete_and_validate_masks(self, mask: np.ndarray) -> None:
        """Fill in masks from observations. Raise `EnvCopyError` if a mask allows no action."""
        spaces = self.spaces
        if spaces.mask_source == "observation":
            mask[:] = spaces.extract_mask(self.buffer.observation)
        if spaces.actions.has_pointer:
            if not spaces.masked:
                mask.fill(True)
            presence = spaces.get_presence(self.buffer.observation)
            mask[:] = spaces.actions.limit_to_entities(mask, presence)
        if self.skips_steps:
            mask[~self.buffer.has_turn] = True
        invalid_row = self.spaces.actions.find_invalid_row(mask)
        if invalid_row:
            raise EnvCopyError(*invalid_row)

    def _create_env_error(self, error: EnvCopyError, event: str) -> EnvError:
        """Return `error` with the env's name, its copy index, and the step or method `event`."""
        copy_index = None
        step_number = self._step_count
        if error.env_index is not None:
            copy_index = (self.first_env_index + error.env_index) // self.spaces.n_agents
            step_number -= self._idle_step_counts[error.env_index]
        when = f"at step {step_number}" if event == "step" else f"in {event}()"
        problem = error.problem.rstrip(".")
        if self.spaces.may_need_pointer and problem.startswith(("it raised", "action_mask")):
            problem += ". If the action is the index of an entity, set pointer_input"
        return create_env_error(self.name, copy_index, when, problem)


@contextlib.contextmanager
def attribute_errors_to(env_index: int | None) -> Iterator[None]:
    """Raise any exception of the user's env in this block as an `EnvCopyError` at `env_index`."""
    try:
        yield
    except LateMaskError, EnvCopyError:
        raise
    except Exception as error:
        raise EnvCopyError.from_exception(env_index, error) from error


def close_all(envs: Sequence[Any]) -> None:
    """Close each of `envs`, even if one of them raises."""
    with contextlib.ExitStack() as stack:
        for env in reversed(envs):
            stack.callback(env.close)
