"""Determining what a wrapper does, by running a copy of it on fixed inputs.

A stub replaces the real env, which is never stepped. So a wrapper is identified by its behaviour,
regardless of its class name and of where its code is.
"""

import contextlib
import copy
import inspect
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from policygrad.deep_copy import copy_deeply
from policygrad.envs.layers import find_inner_attribute
from policygrad.envs.wrapper_stubs import EnvStub

FIRST_STEP_COUNT = 2
STEP_COUNT = 16
# The numbers by which `compute_signature` describes its inputs, and again its outputs.
PROJECTION_COUNT = 4
SAMPLE_COUNT = 8
# To detect running statistics, the inputs of an earlier episode are scaled and offset by this.
HISTORY_SHIFT = 10
TOLERANCE = 1e-3


@dataclass(frozen=True)
class WrapperBehavior:
    """The result of a probe.

    Attributes:
        changes_interface: Whether the wrapper changes observations or actions.
        signature: Numbers that summarize the probe's inputs, followed by as many for its outputs.
            None if the outputs are random, or depend on the real env's state.
        running_statistics: "observations" or "rewards", if those depend on earlier episodes.
    """

    changes_interface: bool
    signature: list[float] | None = None
    running_statistics: str | None = None


class _Trace(NamedTuple):
    """The flattened outputs of a wrapper, with one array for each step."""

    observations: list[np.ndarray]
    actions: list[np.ndarray]
    rewards: list[np.ndarray]


def probe_wrapper(
    wrapper: Any, stub_class: type[EnvStub], is_disposable: bool
) -> WrapperBehavior | None:
    """Return the behaviour of `wrapper`, or None if it cannot be copied or run on a stub.

    Args:
        wrapper: The wrapper instance, which is not modified.
        stub_class: The stub with the wrapper's API.
        is_disposable: Whether the real env is a copy that nothing else will use.
    """
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        return _Probe(wrapper, stub_class).run(is_disposable)
    return None


def compute_signature(inputs: Any, outputs: Any) -> list[float]:
    """Return a few projections of the nested `inputs` and `outputs` that are robust to rounding."""
    signature = []
    for values in _flatten(inputs), _flatten(outputs):
        norm = np.linalg.norm(values) + 1e-30
        for frequency in 1, 2**0.5, 3**0.5:
            weights = np.cos(frequency * np.arange(values.size) ** 2)
            signature.append(float(weights @ values / norm))
        signature.append(float(np.log(norm)))
    return signature


def compare_signatures(first: list[float] | None, second: list[float] | None) -> bool | None:
    """Return whether `first` and `second` have the same outputs, or None if that is unknown.

    Observations and actions are compared separately, since a pointer's action space changes with
    the env's size. A part whose inputs differ shows nothing.
    """
    if first is None or second is None or len(first) != len(second):
        return None
    is_close = np.isclose(first, second, rtol=0, atol=10 * TOLERANCE)
    has_same_inputs, has_same_outputs = is_close.reshape(2, -1, PROJECTION_COUNT).all(axis=2)
    if (has_same_inputs & ~has_same_outputs).any():
        return False
    return True if has_same_inputs.all() else None


class _Probe:
    """Runs copies of one wrapper around a stub, on samples of its spaces."""

    def __init__(self, wrapper: Any, stub_class: type[EnvStub]) -> None:
        self._wrapper = wrapper
        self._class = _copy_class(type(wrapper))
        self._attribute = str(find_inner_attribute(wrapper))
        self._stub = stub_class(getattr(wrapper, self._attribute))
        self._observations = _draw_samples(self._stub.get_spaces(self._stub.real_env)[0])
        self._actions = _draw_samples(self._stub.get_spaces(wrapper)[1])

    def run(self, is_disposable: bool) -> WrapperBehavior:
        """Return the wrapper's behaviour. See `probe_wrapper` for `is_disposable`."""
        wrapper = self._copy_wrapper()
        inputs = self._run_episode(self._stub, FIRST_STEP_COUNT)
        outputs = self._run_episode(wrapper, FIRST_STEP_COUNT)
        changes_interface = not _has_same_interface(inputs, outputs)
        if not changes_interface and _are_equal(inputs.rewards, outputs.rewards):
            signature = self._compute_trace_signature(self._run_episode(self._stub))
            return WrapperBehavior(changes_interface=False, signature=signature)
        # Further steps could modify state that the wrapper keeps in the real env.
        if self._stub.is_state_read and not is_disposable:
            return WrapperBehavior(changes_interface)
        trace = self._run_episode(wrapper)
        is_repeatable = _has_same_interface(trace, self._run_episode(wrapper))
        has_signature = is_repeatable and not self._stub.is_state_read
        return WrapperBehavior(
            changes_interface=changes_interface,
            signature=self._compute_trace_signature(trace) if has_signature else None,
            running_statistics=self._find_running_statistics(),
        )

    def _find_running_statistics(self) -> str | None:
        """Return "observations" or "rewards" if they depend on earlier episodes, or else None.

        A control run with the same history distinguishes that dependence from noise.
        """

        def run_after_history(field: str, shifted_field: str | None) -> np.ndarray:
            wrapper = self._copy_wrapper()
            self._run_episode(wrapper, shifted_field=shifted_field)
            return getattr(self._run_episode(wrapper), field)[-1]

        for field in "observations", "rewards":
            baseline = run_after_history(field, None)
            control = run_after_history(field, None)
            shifted = run_after_history(field, field)
            is_deterministic = np.array_equal(baseline, control)
            if is_deterministic and not np.allclose(baseline, shifted, TOLERANCE, TOLERANCE):
                return field
        return None

    def _copy_wrapper(self) -> Any:
        """Return a deep copy around the stub, so that no probe step reaches a user's log."""
        real_env = self._stub.real_env
        wrapper = object.__new__(self._class)
        vars(wrapper).update(
            copy_deeply(vars(self._wrapper), is_shared=lambda value: value is real_env)
        )
        vars(wrapper)[self._attribute] = self._stub
        return wrapper

    def _run_episode(
        self, env: Any, step_count: int = STEP_COUNT, shifted_field: Any = None
    ) -> _Trace:
        """Return the trace of `env` on the samples, with `shifted_field` shifted."""
        stub = self._stub
        trace = _Trace([], [], [])
        stub.next_observation = self._observations[0]
        env.reset()
        for step in range(step_count):
            observation = self._observations[(step + 1) % SAMPLE_COUNT]
            reward = 1.5 - step % 3
            stub.next_observation = (
                _shift(observation) if shifted_field == "observations" else observation
            )
            stub.next_reward = _shift(reward) if shifted_field == "rewards" else reward
            stub.received_actions.clear()
            observation, reward = stub.play_step(env, self._actions[step % SAMPLE_COUNT])
            trace.observations.append(_flatten(observation))
            trace.actions.append(_flatten(stub.received_actions))
            trace.rewards.append(_flatten(reward))
        return trace

    def _compute_trace_signature(self, trace: _Trace) -> list[float]:
        """Summarize observations and actions separately, since their scales may differ."""
        observation_signature = compute_signature(self._observations, trace.observations)
        action_signature = compute_signature(self._actions, trace.actions)
        # Each signature has a half for its inputs and a half for its outputs. Keep that layout.
        halves = np.reshape(observation_signature, (2, -1)), np.reshape(action_signature, (2, -1))
        return np.hstack(halves).ravel().tolist()


def _copy_class(wrapper_class: type) -> Any:
    """Return a subclass with copies of the methods' closures and globals, and of class state."""
    members = {
        name: member
        for name, member in inspect.getmembers_static(wrapper_class)
        if isinstance(member, FunctionType | list | dict) and not name.startswith("__")
    }
    return type(wrapper_class.__name__, (wrapper_class,), copy_deeply(members))


def _draw_samples(space: gym.Space) -> list[Any]:
    """Return `SAMPLE_COUNT` fixed samples of `space`, without advancing its generator."""
    space = copy.deepcopy(space)
    space.seed(0)
    return [space.sample() for _ in range(SAMPLE_COUNT)]


def _shift(value: Any) -> Any:
    """Return the nested `value` with another scale and offset. Integer scalars are unchanged."""
    if isinstance(value, Mapping):
        return {key: _shift(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_shift, value))
    if np.asarray(value).dtype.kind == "f":
        return HISTORY_SHIFT * (value + 1)
    return value // HISTORY_SHIFT if isinstance(value, np.ndarray) else value


def _flatten(value: Any) -> np.ndarray:
    """Return all numbers of a nested structure as one finite vector."""
    parts = [array.ravel() for array in _iterate_arrays(value) if array.dtype.kind in "biuf"]
    return np.nan_to_num(np.concat([np.zeros(0), *parts]), posinf=1e38, neginf=-1e38)


def _iterate_arrays(value: Any) -> Iterator[np.ndarray]:
    """Yield each leaf of the nested `value` as an array."""
    if isinstance(value, Mapping | tuple | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _iterate_arrays(part)
    else:
        yield np.asarray(value)


def _has_same_interface(first: _Trace, second: _Trace) -> bool:
    """Return whether two traces have the same actions and observations."""
    has_same_actions = _are_equal(first.actions, second.actions)
    return has_same_actions and _are_equal(first.observations, second.observations)


def _are_equal(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
    """Return whether two lists of arrays are equal, up to the rounding of a cast to float32."""
    pairs = zip(first, second, strict=True)
    return all(
        left.shape == right.shape and np.allclose(left, right, rtol=1e-6, atol=0)
        for left, right in pairs
    )
