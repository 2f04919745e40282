"""Recording the steps of host envs, in this process or in a worker. This module needs no JAX."""

import functools
import pickle
from collections.abc import Callable, Sequence

import numpy as np

from policygrad.envs.vector.batch import EnvBatch
from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.maths.episode_tracker import Timeline
from policygrad.maths.raw_rollout import RawRollout
from policygrad.spaces.entities import get_corner, resize_axis

# Returns the actions for the envs' current observations.
Act = Callable[[], np.ndarray]
# The columns of `StepBuffer.flags`.
TERMINATED, TRUNCATED, SKIPPED = range(3)
# The index of the policy's first input among the columns of a `RolloutBuffer`.
INPUTS_START = 3


class RolloutBuffer:
    """Records observations, actions and their results. Call `act`, step the envs, call `record`.

    Args:
        step_buffer: The arrays in which the envs report each step.
        act: The policy.
        row_count: The initial length.
        grow: Maps the length of a full buffer to that of its replacement.
    """

    def __init__(
        self,
        step_buffer: StepBuffer,
        act: Act,
        row_count: int,
        grow: Callable[[int], int] = lambda row_count: 2 * row_count,
    ) -> None:
        self._step_buffer = step_buffer
        self._act = act
        self._grow = grow
        self._row = 0
        templates = (
            step_buffer.action,
            step_buffer.reward.astype(np.float32),
            step_buffer.flags,
            *step_buffer.policy_inputs,
        )
        self._set_columns([np.zeros((row_count, *x.shape), x.dtype) for x in templates])
        self._signals: list[np.ndarray] | None = [] if step_buffer.signals.size else None
        # (row, which envs were done, their final observations)
        self._final_observations: list[tuple[int, np.ndarray, list[np.ndarray]]] = []
        self._outcomes: list[tuple[int, np.ndarray]] = []

    def act(self) -> np.ndarray:
        """Record the current observations, and record and return the policy's actions."""
        row = self._row
        if self._sources is not self._step_buffer.policy_inputs:
            self._set_columns(self._columns)
        if row == len(self.action):
            row_count = self._grow(row)
            self._set_columns([pad_rows(column, row_count) for column in self._columns])
        for column, source in self._input_columns:
            column[row] = source
        self.action[row] = action = self._act()
        return action

    def record(self) -> None:
        """Record the result of the step that the envs have just taken."""
        row = self._row
        step_buffer = self._step_buffer
        self.reward[row] = step_buffer.reward
        if self._signals is not None:
            self._signals.append(step_buffer.signals.copy())
        if step_buffer.has_flags:
            if step_buffer.has_agents:
                self.action[row] = step_buffer.action
            self.flags[row] = step_buffer.flags
            done = step_buffer.done
            self._final_observations.append(
                (row, done, [x[done] for x in step_buffer.final_observation])
            )
            if np.count_nonzero(step_buffer.outcome):
                self._outcomes.append((row, step_buffer.outcome.copy()))
        self._row = row + 1

    def to_rollout(
        self, active: np.ndarray | None, signal_names: Sequence[str], has_timeline: bool
    ) -> RawRollout:
        """Return the recorded steps, with each env's real steps moved to the front.

        Args:
            active: [time, env], false where an env was idle. None if every row is a real step.
            signal_names: The names of the columns of `step_buffer.signals`.
            has_timeline: Whether to keep the steps in the order of time too, for the scores.
        """
        leaf_count = len(self._step_buffer.observation)
        if self._sources is not self._step_buffer.policy_inputs:
            self._set_columns(self._columns)
        inputs = self._columns[INPUTS_START:]
        observation = inputs[:leaf_count]
        next_observation = self._build_next_observation(observation)
        outcome = np.zeros((len(self.reward), *self._step_buffer.outcome.shape), np.float32)
        for row, values in self._outcomes:
            outcome[row] = values
        signals = self._build_signals(signal_names)
        timeline = self._create_timeline(active, outcome, signals) if has_timeline else None
        lengths = None
        if active is not None:
            real = active & ~self.flags[: len(active), :, SKIPPED]
            _move_real_steps_first(real, [*self._columns, *next_observation, *signals.values()])
            lengths = real.sum(0, dtype=np.int32)
        return RawRollout(
            observation=tuple(observation),
            mask=inputs[leaf_count] if len(inputs) > leaf_count else None,
            action=self.action,
            reward=self.reward,
            terminated=self.flags[:, :, TERMINATED].copy(),
            truncated=self.flags[:, :, TRUNCATED].copy(),
            next_observation=tuple(next_observation),
            lengths=lengths,
            outcome=None if has_timeline else outcome,
            signals=signals,
            timeline=timeline,
        )

    def _build_next_observation(self, observation: list[np.ndarray]) -> list[np.ndarray]:
        """Return `observation` shifted by one row, with the final one at each episode's end."""
        last_row = max(self._row - 1, 0)
        columns = [np.zeros(x.shape, x.dtype) for x in observation]
        for index, column in enumerate(columns):
            column[:last_row] = observation[index][1 : last_row + 1]
            current = self._step_buffer.observation[index]
            get_corner(column[last_row], current.shape)[...] = current
            for row, done, final in self._final_observations:
                rows = final[index]
                column[row, done] = resize_axis(rows, 1, column.shape[2]) if rows.ndim > 1 else rows
        return columns

    def _build_signals(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return a [time, env] array for each signal."""
        signals = {}
        for index, name in enumerate(names):
            signals[name] = np.zeros_like(self.reward)
            for row, values in enumerate(self._signals or ()):
                signals[name][row] = values[:, index]
        return signals

    def _create_timeline(
        self, active: np.ndarray | None, outcome: np.ndarray, signals: dict[str, np.ndarray]
    ) -> Timeline:
        """Return the steps in the order of time. `info` has the `signals`, sorted by name."""
        is_active = np.ones(self.reward.shape, bool)
        if active is not None:
            is_active = pad_rows(active, len(self.reward))
        terminated, truncated, skipped = np.moveaxis(self.flags, -1, 0)
        is_step = is_active & ~skipped
        return Timeline(
            reward=np.where(is_active, self.reward, 0),
            is_step=is_step,
            done=(terminated | truncated) & is_step,
            outcome=outcome * is_active[..., None],
            info=np.stack([signals[name] for name in sorted(signals)], -1) if signals else None,
        )

    def _set_columns(self, columns: list[np.ndarray]) -> None:
        """Use `columns` as storage: actions, rewards, flags, and then the policy's inputs.

        The column of an entity set is widened to the most rows that the set has had.
        """
        self._columns = columns
        self.action, self.reward, self.flags = columns[:INPUTS_START]
        self._sources = self._step_buffer.policy_inputs
        self._input_columns = []
        for index, source in enumerate(self._sources, INPUTS_START):
            if source.shape[1:2] > columns[index].shape[2:3]:
                columns[index] = resize_axis(columns[index], 2, source.shape[1])
            view = get_corner(columns[index], (len(self.reward), *source.shape))
            self._input_columns.append((view, source))


def play_steps(envs: EnvBatch, act: Act, n_steps: int, has_timeline: bool = False) -> RawRollout:
    """Return a rollout of `n_steps` steps of `envs` under the policy `act`.

    It has a timeline if `has_timeline` is true, or if the envs can skip steps.
    """
    buffer = RolloutBuffer(envs.buffer, act, n_steps)
    for _ in range(n_steps):
        envs.step(buffer.act())
        buffer.record()
    if not envs.skips_steps:
        return buffer.to_rollout(None, envs.spaces.signals, has_timeline)
    if buffer.flags[:, :, SKIPPED].all():  # an update needs at least one step
        return play_steps(envs, act, n_steps)
    active = np.ones(buffer.reward.shape, bool)
    return buffer.to_rollout(active, envs.spaces.signals, has_timeline=True)


def play_steps_in_worker(
    envs: EnvBatch, rows: slice, policy: bytes, weights: Sequence[np.ndarray], noise: np.ndarray
) -> RawRollout:
    """Return a rollout of a worker's envs.

    Args:
        envs: The worker's envs.
        rows: Their rows in the batch for which `policy` was traced.
        policy: A pickled `TracedFunction`.
        weights: Its current weights.
        noise: [time, env, noise], for sampling the actions.
    """
    traced = _load_policy(policy)
    traced.load(weights)
    inputs = envs.buffer.policy_inputs
    if traced.carry is not None:
        inputs += (envs.buffer.flags,)
    noise_rows = iter(noise)
    return play_steps(
        envs, lambda: traced.call_on_rows(rows, (*inputs, next(noise_rows))), len(noise)
    )


def pad_rows(column: np.ndarray, row_count: int) -> np.ndarray:
    """Return `column`, extended with zeros to `row_count` rows."""
    padded = np.zeros((row_count, *column.shape[1:]), column.dtype)
    padded[: len(column)] = column
    return padded


def _move_real_steps_first(real: np.ndarray, columns: list[np.ndarray]) -> None:
    """Sort each env's rows of `columns` in place, so that its `real` steps come first."""
    env_indices = np.flatnonzero((real[1:] > real[:-1]).any(0))
    if len(env_indices):
        rows = np.argsort(~real[:, env_indices], axis=0, kind="stable")
        for column in columns:
            column[: len(rows), env_indices] = column[rows, env_indices]


_load_policy = functools.lru_cache(maxsize=1)(pickle.loads)
