"""The wrappers of an env, and whether another env has those that an agent depends on."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import gymnasium as gym
import jax

from policygrad.envs.adapters import find_adapter
from policygrad.envs.jax import CompiledEnv
from policygrad.envs.layers import find_inner_attribute, is_from
from policygrad.envs.vector.game_monitor import MONITOR_ATTRIBUTES, get_monitor_attributes
from policygrad.envs.wrapper_probe import (
    WrapperBehavior,
    compare_signatures,
    compute_signature,
    probe_wrapper,
)
from policygrad.envs.wrapper_stubs import find_stub_class

# Library wrappers that change no observation and no valid action, and are not probed.
TRANSPARENT_WRAPPERS = frozenset(
    {
        *("Autoreset", "ClipAction", "HumanRendering", "OrderEnforcing", "PassiveEnvChecker"),
        *("RecordVideo", "RenderCollection", "TimeLimit", "VectorWrapper", "Wrapper"),
        *("AssertOutOfBoundsWrapper", "CaptureStdoutWrapper", "ClipOutOfBoundsWrapper"),
        *("OrderEnforcingWrapper", "TerminateIllegalWrapper"),
        *("VecCheckNan", "VecVideoRecorder", "LogWrapper", "MultiToSingleWrapper"),
        *MONITOR_ATTRIBUTES,
    }
)
# The behaviour of library wrappers that cannot be probed, such as those in another process.
ASSUMED_BEHAVIORS = {
    "ClipReward": WrapperBehavior(changes_interface=False),
    "TransformReward": WrapperBehavior(changes_interface=False),
    "NormalizeReward": WrapperBehavior(changes_interface=False, running_statistics="rewards"),
    "NormalizeObservation": WrapperBehavior(
        changes_interface=True, running_statistics="observations"
    ),
    "VecNormalize": WrapperBehavior(changes_interface=True, running_statistics="observations"),
}


@dataclass(frozen=True)
class WrapperRecord:
    """One wrapper: its class name, its behaviour, and whether it records episode statistics."""

    name: str
    behavior: WrapperBehavior
    is_monitor: bool = False

    def can_replace(self, required: WrapperRecord) -> bool:
        """Return whether this behaves like `required`; by name if signatures are incomparable."""
        is_alike = compare_signatures(self.behavior.signature, required.behavior.signature)
        return self.name == required.name if is_alike is None else is_alike


@dataclass(frozen=True)
class WrapperStack:
    """The wrappers of one env.

    Attributes:
        records: One record for each wrapper, outermost first.
        user_functions: The functions that the user passed as `wrappers`.
    """

    records: tuple[WrapperRecord, ...] = ()
    user_functions: Sequence[Callable[[Any], Any]] = ()

    @classmethod
    def from_layers(cls, layers: list[Any], is_disposable: bool) -> WrapperStack:
        """Return the probed wrappers of `layers`. See `probe_wrapper` for `is_disposable`."""
        return cls(tuple(_describe_wrappers(layers, is_disposable)))

    @property
    def essential(self) -> list[WrapperRecord]:
        """The wrappers that change observations or actions, on which a trained agent depends."""
        return [record for record in self.records if record.behavior.changes_interface]

    def find_missing(self, required: WrapperStack) -> list[WrapperRecord]:
        """Return the essential wrappers of `required` that are missing here or out of order."""
        remaining = list(self.records)
        missing = []
        for expected in required.essential:
            matches = [
                index for index, record in enumerate(remaining) if record.can_replace(expected)
            ]
            if matches:
                del remaining[: matches[0] + 1]
            else:
                missing.append(expected)
        return missing


def _describe_wrappers(layers: list[Any], is_disposable: bool) -> Iterator[WrapperRecord]:
    """Yield a record for each wrapper among `layers`. A string is a remote wrapper's class name."""
    for layer, inner in pairwise([*layers, None]):
        name = layer if isinstance(layer, str) else type(layer).__name__
        if not (isinstance(layer, str) or _is_wrapper(layer, inner)):
            continue
        is_monitor = name in MONITOR_ATTRIBUTES or bool(get_monitor_attributes(layer))
        if name in TRANSPARENT_WRAPPERS and (isinstance(layer, str) or _is_library_code(layer)):
            yield WrapperRecord(name, WrapperBehavior(changes_interface=False), is_monitor)
            continue
        is_reward_wrapper = isinstance(layer, gym.RewardWrapper | gym.vector.VectorRewardWrapper)
        assumed = ASSUMED_BEHAVIORS.get(name, WrapperBehavior(not is_reward_wrapper))
        yield WrapperRecord(name, _probe_layer(layer, inner, is_disposable) or assumed, is_monitor)


def _is_wrapper(layer: Any, inner: Any) -> bool:
    """Return whether `layer` wraps `inner`, and is not a base env, container or API converter."""
    attribute = find_inner_attribute(layer)
    is_container = attribute is None or getattr(layer, attribute) is not inner
    is_converter = is_from(layer, "policygrad.") or is_from(layer, "supersuit.vector")
    return not (is_container or is_converter) and find_stub_class(layer) is find_stub_class(inner)


def _is_library_code(layer: Any) -> bool:
    """Return whether the class of `layer` comes from a library, and not from the user."""
    libraries = ("gymnasium", "pettingzoo", "stable_baselines3", "gymnax", "jumanji")
    return type(layer).__module__.partition(".")[0] in libraries


def _probe_layer(layer: Any, inner: Any, is_disposable: bool) -> WrapperBehavior | None:
    """Return the measured behaviour of the wrapper `layer`, or None if it cannot be probed."""
    if isinstance(layer, str):
        return None
    stub_class = find_stub_class(layer)
    if stub_class:
        return probe_wrapper(layer, stub_class, is_disposable)
    with contextlib.suppress(Exception):
        return _probe_jax_wrapper(find_adapter(layer)[1], find_adapter(inner)[1])
    return None


def _probe_jax_wrapper(outer: CompiledEnv, inner: CompiledEnv) -> WrapperBehavior:
    """Compare the first observations. A pure wrapper's effect on actions cannot be observed."""

    def get_observations(key: Any) -> Any:
        return inner.reset(key)[1], outer.reset(key)[1]

    inputs, outputs = map(jax.tree.leaves, jax.jit(get_observations)(jax.random.key(0)))
    return WrapperBehavior(changes_interface=True, signature=compute_signature(inputs, outputs))
