"""Restoring a run's state from a checkpoint's tensors."""

import math
from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np

from policygrad.backend.packing import Packed
from policygrad.backend.placement import use_cpu_device
from policygrad.checkpoint import format_1
from policygrad.checkpoint.metadata import DISTRIBUTION, Checkpoint, list_tensors
from policygrad.checkpoint.tensor_names import (
    OPTIMIZER,
    ROOTS,
    find_custom_networks,
    get_leaf_indices,
    get_named_arrays,
)
from policygrad.errors import InputError
from policygrad.maths.learner import Agent, Learner
from policygrad.spaces.entities import MAX_EDGES
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.initial_state import create_initial_state, create_state_template
from policygrad.training.state import POLICY, State, TrainState

INFO_PREFIX = "tally/info/"
REPLAY_PREFIX = f"{ROOTS['replay']}/"
# The settings that determine the shape of a replay buffer.
REPLAY_KEYS = ("n_envs", "n_steps", "replay_steps")


def restore_state(checkpoint: Checkpoint, spec: AgentSpec, weights_only: bool) -> State:
    """Return the state in `checkpoint` for `spec`. If `weights_only`, all but the networks is new.

    Raises:
        InputError: If the tensors do not fit `spec`, or a custom part computes something else.
    """
    _check_distribution(checkpoint, spec.distribution_signature, weights_only)
    # A custom module gets the key that it had in training.
    template = create_state_template(replace(spec, seed=checkpoint.metadata.seed))
    if not weights_only:
        template = _fit_replay_template(checkpoint, spec, template)
    checkpoint = replace(checkpoint, tensors=_adapt_tensors(checkpoint, spec, template))
    if weights_only:
        state = _restore_weights(checkpoint, spec, template)
    else:
        state = _restore_full_state(checkpoint, template)
    return _apply_initial_std(state, checkpoint, spec)


def _fit_replay_template(
    checkpoint: Checkpoint, spec: AgentSpec, template: TrainState
) -> TrainState:
    """Return `template`, with the stored number of rows for each set in its replay buffer."""
    if template.replay is None:
        return template
    row_counts = []
    for each in spec.spaces.observations.sets:
        stored = checkpoint.tensors.get(f"{REPLAY_PREFIX}steps/observation/{each.presence_index}")
        row_counts.append(0 if stored is None else min(stored.shape[-1], MAX_EDGES))
    return template._replace(replay=template.replay.with_row_counts(spec.spaces, row_counts))


def _adapt_tensors(
    checkpoint: Checkpoint, spec: AgentSpec, template: TrainState
) -> dict[str, np.ndarray]:
    """Return the tensors in the current format, for the envs and `info` keys of `spec`."""
    saved = checkpoint.metadata
    defaults = get_named_arrays(template)
    tensors = dict(checkpoint.tensors)
    if saved.format == 1:
        tensors = format_1.migrate_tensors(tensors, defaults)
    # Earlier files lack these.
    reset_names = {"tally/latest", "tally/next_to_stagger"} - tensors.keys()
    if saved.format < 3:
        reset_names.add("tally/steps_since_done")
    # With another number of envs, the episodes in progress are lost.
    is_resized = saved.config.get("n_envs") != spec.config.n_envs
    if is_resized:
        reset_names |= {"tally/latest", "tally/steps_since_done", "tally/unfinished"}
        reset_names |= {f"{ROOTS['carries']}/{name}" for name in template.carries}
    saved_info = tuple(tuple(saved.config.get(key) or ()) for key in ("info_sums", "info_finals"))
    if is_resized or saved_info != spec.config.tracked_info:
        tensors = {name: x for name, x in tensors.items() if not name.startswith(INFO_PREFIX)}
        reset_names |= {name for name in defaults if name.startswith(INFO_PREFIX)}
    for name in "tally/recent", f"{INFO_PREFIX}recent":
        if name in tensors and tensors[name].ndim == 2:
            tensors[name] = _resize_window(tensors[name], len(template.stats.recent))
    # A replay buffer of another size, or for other batches, starts empty.
    replay_names = {name for name in defaults if name.startswith(REPLAY_PREFIX)}
    if any(saved.config.get(key) != getattr(spec.config, key, None) for key in REPLAY_KEYS):
        reset_names |= replay_names
    return tensors | {name: defaults[name] for name in reset_names}


def _restore_full_state(checkpoint: Checkpoint, template: TrainState) -> State:
    """Return the stored state with its optimisers, counters and compiled envs."""
    saved = checkpoint.metadata
    train_state = _fill_template(checkpoint, template, is_partial=False)
    _check_modules(checkpoint, train_state)
    env_arrays = list_tensors(checkpoint.tensors, "envs")
    envs: tuple[Packed, ...] = (Packed.from_tree(env_arrays),) if env_arrays else ()
    return State(
        parts=train_state.pack(),
        envs=envs,
        timesteps=saved.timesteps,
        episodes=saved.episodes,
        updates=saved.updates,
        metrics={name: math.nan if x is None else x for name, x in saved.metrics.items()},
    )


def _restore_weights(checkpoint: Checkpoint, spec: AgentSpec, template: TrainState) -> State:
    """Return a new state with the stored networks and normalisers."""
    policy, critic, _ = template.agent
    has_critic = critic and any(name.startswith("critic/") for name in checkpoint.tensors)
    networks = Agent(Learner(policy.network), Learner(critic.network) if has_critic else None, {})
    partial_template = TrainState(networks, template.stats, {})
    (policy, critic, _), stats, *_ = _fill_template(checkpoint, partial_template, is_partial=True)
    state = State(create_initial_state(spec, policy.network, critic and critic.network).pack())
    return state.with_stats(
        normalizer=stats.normalizer, is_frozen=stats.is_frozen, reward_scale=stats.reward_scale
    )


def _resize_window(window: np.ndarray, size: int) -> np.ndarray:
    """Return the newest `size` rows of a window of episodes, after empty ones if it has fewer."""
    return np.concat([np.zeros((size, *window.shape[1:]), window.dtype), window])[-size:]


def _apply_initial_std(state: State, checkpoint: Checkpoint, spec: AgentSpec) -> State:
    """Return `state` with the policy's standard deviation set to a changed `initial_std`."""
    initial_std = spec.config.initial_std
    if checkpoint.metadata.config.get("initial_std", initial_std) == initial_std:
        return state
    learner = state.policy.on_host()
    if learner.network.log_std is None:
        return state
    log_std = np.full_like(learner.network.log_std, math.log(initial_std))
    learner = replace(learner, network=replace(learner.network, log_std=log_std))
    return replace(state, parts=state.parts | {POLICY: Packed.from_tree(learner)})


def _check_distribution(checkpoint: Checkpoint, signature: np.ndarray, may_differ: bool) -> None:
    """Raise `InputError` unless `signature` is the stored distribution's, or `may_differ`."""
    saved = checkpoint.tensors.get(DISTRIBUTION, np.zeros(0))
    if saved.shape == signature.shape and (
        may_differ or np.allclose(saved, signature, rtol=1e-3, atol=1e-4, equal_nan=True)
    ):
        return
    raise InputError(
        f"{checkpoint.path} was trained with another distribution, so its policy would act "
        "differently. Give the algorithm that it was trained with, by algorithm= or --algorithm."
    )


def _check_modules(checkpoint: Checkpoint, state: TrainState) -> None:
    """Raise an `InputError` if a custom module's outputs differ from those in `checkpoint`."""
    for name, network in find_custom_networks(state).items():
        signature = checkpoint.tensors.get(f"modules/{name}/examples")
        with use_cpu_device():
            if signature is None or network.module.has_signature(network.weights, signature):
                continue
        raise _create_mismatch_error(
            checkpoint,
            f"your {network.module.role} has matching weight shapes, but its outputs differ from "
            "the saved ones, as they would with another activation or constant",
        )


def _fill_template(checkpoint: Checkpoint, template: TrainState, is_partial: bool) -> TrainState:
    """Return `template` with the checkpoint's arrays, each of which must exist and fit.

    Unless `is_partial`, the checkpoint may have no further arrays of a state.
    """
    tensors: Mapping[str, np.ndarray] = checkpoint.tensors
    if checkpoint.metadata.format > 1:
        for name, network in find_custom_networks(template).items():
            with use_cpu_device():
                network.module.set_constants(list_tensors(tensors, f"modules/{name}/constants"))
    leaves, treedef = jax.tree.flatten(template)
    indices = get_leaf_indices(template)
    for name, index in indices.items():
        actual = tensors.get(name)
        expected = leaves[index]
        if actual is None or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            found = "missing" if actual is None else f"{actual.dtype}{list(actual.shape)}"
            problem = f"{name} is {found}; expected {expected.dtype}{list(expected.shape)}"
            raise _create_mismatch_error(checkpoint, problem, is_partial)
        leaves[index] = actual
    roots = {root + suffix for root in ROOTS.values() for suffix in ("", OPTIMIZER)}
    if is_partial:
        roots = {name.partition("/")[0] for name in indices}
    for name in tensors:
        if name.partition("/")[0] in roots and name not in indices:
            problem = f"it has an unexpected array {name:.200}"
            raise _create_mismatch_error(checkpoint, problem, is_partial)
    return jax.tree.unflatten(treedef, leaves)


def _create_mismatch_error(
    checkpoint: Checkpoint, problem: str, weights_only: bool = False
) -> InputError:
    """Return the error for a checkpoint that does not fit the agent because of `problem`."""
    hint = "" if weights_only else ", or weights_only=True"
    return InputError(
        f"{checkpoint.path} does not fit the networks and optimiser that its settings and your "
        f"arguments describe: {problem}. Pass the same parts as in training{hint}."
    )
