"""Reading and replacing, by name, the networks' arrays and the statistics that they depend on."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from policygrad.checkpoint.tensor_names import get_leaf_indices, get_named_arrays, is_network_array
from policygrad.errors import InputError, PolicygradWarning, create_unknown_name_error
from policygrad.maths.learner import Agent
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.initial_state import create_initial_state
from policygrad.training.state import State, TrainState

NORMALIZER = "tally/normalizer/"
REWARD_SCALE = "tally/reward_scale/"
IS_FROZEN = "tally/is_frozen"
# Whether each of `ROLES` reads each array of a nested observation.
INPUT_MASK = "tally/input_mask"
ROLES = ("policy", "critic")
# A constant that copies and averages preserve. Any other operation on every array, such as adding
# noise, zeroing or clipping, changes it, and shows that the statistics were edited with the rest.
SENTINEL = "tally/sentinel"
SENTINEL_VALUE = np.array([1e-3 * np.pi, np.pi, 1e3 * np.pi], np.float32)
SENTINEL_VALUE.flags.writeable = False


def get_weights(state: State) -> dict[str, np.ndarray]:
    """Return the arrays of `state` that `Trainer.weights` lists."""
    train_state = state.unpack()
    arrays = {
        name: x
        for name, x in get_named_arrays(train_state).items()
        if is_network_array(name) or name.startswith((NORMALIZER, REWARD_SCALE, IS_FROZEN))
    }
    if len(train_state.stats.normalizer) > 1:
        arrays[INPUT_MASK] = _build_input_mask(train_state)
    return arrays | {SENTINEL: SENTINEL_VALUE}


def set_weights(
    spec: AgentSpec, state: State, arrays: Mapping[str, Any], freeze_normalizer: bool | None
) -> State:
    """Return `state` of the agent `spec` with `arrays` in place of its own.

    `freeze_normalizer` is as in `Trainer.set_weights`. Before the first update, extras that were
    copied from the networks are created again.
    """
    current = get_weights(state)
    arrays = dict(arrays)
    weights = {name: x for name, x in arrays.items() if not name.startswith("tally/")}
    statistics = _select_statistics(arrays, current)
    train_state = _replace_arrays(state.unpack(), current, weights | statistics)
    if train_state.agent.extras and not state.updates:
        train_state = train_state._replace(
            agent=reinitialize_extras(spec, state.unpack().agent, train_state.agent)
        )
    if freeze_normalizer is None:
        # Without measured statistics, new weights assume the current normalisation.
        is_copy = SENTINEL in arrays and not any(
            np.asarray(x).flags.writeable for x in arrays.values()
        )
        is_new = any(_is_input_weight(name) or name.startswith(NORMALIZER) for name in arrays)
        freeze_normalizer = bool(current[IS_FROZEN] or train_state.stats.is_frozen) or (
            is_new and not is_copy and not _has_measurements(statistics)
        )
    stats = replace(train_state.stats, is_frozen=np.float32(freeze_normalizer))
    return replace(state, parts=train_state._replace(stats=stats).pack())


def reinitialize_extras(spec: AgentSpec, before: Agent, after: Agent) -> Agent:
    """Return `after` with each extra that `spec` made from the networks of `before` made again.

    A reference policy, for example, then follows new initial weights.
    """
    current, treedef = jax.tree.flatten(after.extras)

    def create_extras(agent: Agent) -> list[Any]:
        critic = agent.critic and agent.critic.network
        return jax.tree.leaves(
            create_initial_state(spec, agent.policy.network, critic).agent.extras
        )

    old = create_extras(before)
    new = create_extras(after)
    leaves = [
        fresh if np.array_equal(x, stale) else x
        for x, stale, fresh in zip(current, old, new, strict=True)
    ]
    return after._replace(extras=jax.tree.unflatten(treedef, leaves))


def _is_input_weight(name: str) -> bool:
    """Return whether the array called `name` reads the normalised observation."""
    parts = "/network/layers/0/weight", "/network/encoder", "/network/weights/"
    return any(part in name for part in parts)


def _replace_arrays(
    train_state: TrainState, current: Mapping[str, np.ndarray], arrays: Mapping[str, Any]
) -> TrainState:
    """Return `train_state` with `arrays`, each validated against the `current` one of its name."""
    leaves, treedef = jax.tree.flatten(train_state)
    indices = get_leaf_indices(train_state)
    for name, values in arrays.items():
        if name not in current:
            raise create_unknown_name_error("array", name, current)
        array = np.asarray(values, current[name].dtype)
        if array.shape != current[name].shape:
            raise InputError(f"{name} has shape {array.shape}; expected {current[name].shape}.")
        if not np.isfinite(array).all():
            raise InputError(f"{name} must be finite; it has NaN or infinite values.")
        leaves[indices[name]] = array
    return jax.tree.unflatten(treedef, leaves)


def _select_statistics(
    arrays: Mapping[str, Any], current: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """Return the statistics in `arrays` that replace the `current` ones."""
    statistics = {name: x for name, x in arrays.items() if name.startswith("tally/")}
    sentinel = statistics.pop(SENTINEL, SENTINEL_VALUE)
    input_mask = statistics.pop(INPUT_MASK, None)
    if SENTINEL in arrays and _list_normalizer(arrays) != _list_normalizer(current):
        raise InputError(
            "These weights are from a trainer with another normalize_obs or decorrelate_obs, or "
            f"some of their {NORMALIZER} arrays were removed."
        )
    if not np.allclose(sentinel, SENTINEL_VALUE, rtol=1e-5, atol=0):
        return _select_edited_statistics(statistics, current)
    if input_mask is not None and INPUT_MASK in current:
        for role, actual, expected in zip(ROLES, input_mask, current[INPUT_MASK], strict=True):
            is_set = any(name.startswith(f"{role}/") for name in arrays)
            if is_set and expected.any() and not np.array_equal(np.round(actual), expected):
                raise InputError(f"These weights are from a trainer with other {role}_inputs.")
    return statistics


def _select_edited_statistics(
    statistics: Mapping[str, Any], current: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """Return edited statistics only if they are measured and the `current` ones are not."""
    if _has_measurements(current) or not _has_measurements(statistics):
        return {}
    warnings.warn(
        "The tally/ arrays of these weights were edited along with the networks, and this trainer "
        "has no observation statistics of its own, so it uses the edited ones. For the exact "
        "statistics, set the unedited weights first.",
        PolicygradWarning,
        stacklevel=5,
    )
    signed_fields = ("/origin", "/mean", "/whitening", "/correlation", "/last_outlier", "_mean")
    return {
        # A count can have overflowed in a cast to float16.
        name: np.nan_to_num(x if name.endswith(signed_fields) else np.abs(x), nan=np.nan)
        for name, x in statistics.items()
        if name.startswith(NORMALIZER)
    }


def _has_measurements(arrays: Mapping[str, Any]) -> bool:
    """Return whether any of the observation statistics in `arrays` has seen a batch."""
    names = [name for name in _list_normalizer(arrays) if name.endswith(("/count", "/gain"))]
    return any(np.min(arrays[name]) > 0.5 for name in names)


def _list_normalizer(arrays: Mapping[str, Any]) -> set[str]:
    """Return the names of the observation statistics in `arrays`."""
    return {name for name in arrays if name.startswith(NORMALIZER)}


def _build_input_mask(train_state: TrainState) -> np.ndarray:
    """Return [role, array], 1 where the policy or the critic reads an array of the observation."""
    mask = np.zeros((len(ROLES), len(train_state.stats.normalizer)), np.float32)
    for row, role in zip(mask, ROLES, strict=True):
        learner = getattr(train_state.agent, role)
        if learner:
            row[list(learner.network.network.selection.indices)] = 1
    mask.flags.writeable = False
    return mask
