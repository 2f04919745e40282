"""Recreating an agent's training env: when a checkpoint is loaded, and for evaluation."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from policygrad.envs.factory import Wrapper, is_registered
from policygrad.envs.jax import params
from policygrad.envs.multi_agent.opponents import (
    against_random,
    apply_wrapper_to_game,
    get_game_factory,
)
from policygrad.envs.record import EnvRecord
from policygrad.envs.source import EnvSource, find_env
from policygrad.envs.wrappers import WrapperStack
from policygrad.errors import InputError, PolicygradWarning


def find_stored_env(
    record: EnvRecord,
    env: Any,
    kwargs: Mapping[str, Any] | None,
    wrappers: Sequence[Wrapper],
    compiled: bool | None,
    needs_wrappers: bool,
) -> EnvSource:
    """Return the env for an agent that is loaded from a checkpoint.

    An env with the stored name gets the stored arguments, overridden by `kwargs`.

    Args:
        record: The stored description of the training env.
        env: The env that the user passed, or None for the stored id.
        kwargs: The user's `env_kwargs`.
        wrappers: The user's `wrappers`.
        compiled: As for `find_env`. None keeps an env on the host if it was trained there.
        needs_wrappers: Whether the env must have the wrappers that the agent depends on.

    Raises:
        InputError: If the env needs an argument that is not stored, or lacks a wrapper.
    """
    if env is None:
        env = record.id or ""
        if ":" in env or not is_registered(env):  # a file must not choose what gets imported
            raise InputError(
                f"This checkpoint's env, {record.name!r}, is not a registered id that can be made "
                "from the file alone. Pass it again: env= in Python, --env on the command line."
            )
    name = _get_given_name(env)
    if record.is_named(name):
        _require_unstored_arguments(record, name, kwargs, needs_wrappers and not wrappers)
        if compiled is None and not record.compiled:
            compiled = False
    kwargs = _get_training_kwargs(env, record, record.kwargs or {}) | dict(kwargs or {})
    source = find_env(env, kwargs, wrappers, compiled)
    if needs_wrappers:
        is_complete = not record.predates_digests
        _require_wrappers(source, record.get_wrapper_stack(), is_complete)
    return source


def restore_env_changes(record: EnvRecord, source: EnvSource) -> EnvSource:
    """Return `source` with the `env_params` that the run of `record` had when it was saved.

    Parameters that the user has set to other values are kept. Calls of `call_envs` are not
    replayed, since a file must not choose what gets executed; they cause a warning.
    """
    if not record.is_named(source.name):
        return source
    methods = [name for name in record.revisions if name != params.ATTRIBUTE_NAME]
    if methods:
        warnings.warn(
            f"This run changed its envs by call_envs({', '.join(map(repr, methods)):.200}), which "
            "a checkpoint does not hold. Make those calls again.",
            PolicygradWarning,
            stacklevel=1,
        )
    known_checksums = record.initial_params_checksum, record.revisions.get(params.ATTRIBUTE_NAME)
    if record.changed_params and source.initial_params_checksum in known_checksums:
        params.set_leaves(source.compiled, record.changed_params)
        return replace(source, initial_params_checksum=record.initial_params_checksum)
    return source


def find_evaluation_env(
    env: Any, training: EnvSource | EnvRecord, needs_wrappers: bool = True
) -> EnvSource:
    """Return the evaluation env `env`, configured like the training env.

    Args:
        env: An env in any form. If it has the training env's name, it gets that env's arguments.
        training: The training env, or its record if only a checkpoint describes it.
        needs_wrappers: Whether `env` must have the wrappers that the agent depends on. Those of an
            `EnvSource` are added where they are missing.

    Raises:
        InputError: If a required wrapper is missing and cannot be added.
    """
    if isinstance(training, EnvRecord):
        source = find_env(env, _get_training_kwargs(env, training, training.kwargs or {}))
        if needs_wrappers:
            _require_wrappers(source, training.get_wrapper_stack(), is_complete=False)
        return source
    kwargs = _get_training_kwargs(env, EnvRecord.from_source(training), training.kwargs)
    source = find_env(env, kwargs)
    if needs_wrappers:
        source = _add_missing_wrappers(source, partial(find_env, env, kwargs), training)
        _require_wrappers(source, training.wrappers, is_complete=True)
    return source


def _add_missing_wrappers(
    source: EnvSource, wrap_env: Callable[[Sequence[Wrapper]], EnvSource], training: EnvSource
) -> EnvSource:
    """Return `source` with those of the training env's `wrappers` that it lacks, none twice.

    `wrap_env` creates the env of `source` again, inside the given wrappers.
    """
    missing = source.wrappers.find_missing(training.wrappers)
    if not (missing or training.spaces.find_mismatch(source.spaces)):
        return source
    wrappers = training.wrappers.user_functions
    if training.agent_ids:
        wrappers = [partial(apply_wrapper_to_game, wrapper) for wrapper in wrappers]
    for start in range(len(wrappers)):
        wrapped = wrap_env(wrappers[start:])
        if len(wrapped.wrappers.essential) <= len(source.wrappers.essential) + len(missing):
            return wrapped
    return source


def find_random_opponent_env(game: EnvSource) -> EnvSource:
    """Return `game`, with its arguments and wrappers, as one player against random opponents."""
    if game.factory is None:
        source = find_env(against_random(game.env))
    else:
        wrappers = [partial(apply_wrapper_to_game, wrapper) for wrapper in game.factory.wrappers]
        source = find_env(against_random(game.creator), game.kwargs, wrappers)
    return replace(source, name=f"{game.name} against random")


def _get_given_name(env: Any) -> str:
    """Return the id of `env`, or the name of its class or function. An instance has none."""
    return env if isinstance(env, str) else getattr(get_game_factory(env), "__name__", "")


def _get_training_kwargs(
    env: Any, record: EnvRecord, training_kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments that `env` inherits from training: none, unless it has the same name."""
    if not record.is_named(_get_given_name(env)):
        return {}
    # A class or function passes its own arguments to `gym.make`. An id needs them from the record.
    make_kwargs = record.made_with if isinstance(env, str) else {}
    return {**make_kwargs, **training_kwargs}


def _require_unstored_arguments(
    record: EnvRecord, name: str, kwargs: Mapping[str, Any] | None, lacks_wrappers: bool
) -> None:
    """Raise `InputError` if the user has not passed an argument that `record` could not store."""
    missing_keys = [key for key in record.lost_kwargs if key not in (kwargs or {})]
    if missing_keys or (record.kwargs is None and kwargs is None):
        missing = f"env_kwargs {', '.join(missing_keys)}"
    elif lacks_wrappers and record.wrapped:
        missing = f"wrappers {', '.join(record.wrappers)}"
    else:
        return
    raise InputError(
        f"{name} was made with code, data or credentials that are not stored. Pass the "
        f"env again, with its {missing.strip()}."
    )


def _find_randomized_wrappers(source: EnvSource) -> set[str]:
    """Return the names of the wrappers that behave differently in a second copy of `source`.

    Such a wrapper samples its parameters in its constructor, which a probe of one instance cannot
    detect.
    """
    if source.factory is None:
        return set()
    second_copy = find_env(source.factory.creator, source.factory.kwargs, source.factory.wrappers)
    return {wrapper.name for wrapper in source.wrappers.find_missing(second_copy.wrappers)}


def _require_wrappers(
    source: EnvSource, training_wrappers: WrapperStack, is_complete: bool
) -> None:
    """Raise `InputError` if `source` lacks an essential training wrapper. Warn if it has more.

    The warning requires `is_complete`: that `training_wrappers` has every essential wrapper, which
    a record of format 2 may not.
    """
    missing = source.wrappers.find_missing(training_wrappers)
    if missing:
        randomized_names = _find_randomized_wrappers(source)
        missing = [wrapper for wrapper in missing if wrapper.name not in randomized_names]
    if missing:
        missing_names = ", ".join(wrapper.name for wrapper in missing)
        raise InputError(
            f"This agent was trained behind {missing_names}, which "
            f"{source.name} lacks here, or has with another effect or in another order, so the "
            "agent would see or do something else. "
            "Give the env with its wrappers, or if you mean this, pass "
            "allow_missing_wrappers=True (--allow-missing-wrappers)."
        )
    if is_complete and len(source.wrappers.essential) > len(training_wrappers.essential):
        extra_names = ", ".join(
            wrapper.name for wrapper in training_wrappers.find_missing(source.wrappers)
        )
        warnings.warn(
            f"{source.name} is wrapped in {extra_names}, which changes what this agent sees or "
            "does, and which training did not have. If you mean this, pass "
            "allow_missing_wrappers=True (--allow-missing-wrappers).",
            PolicygradWarning,
            stacklevel=1,
        )
