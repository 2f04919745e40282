"""Deciding whether two envs are the same. Results are overwritten or reused only if they are."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import jax
import numpy as np
from jax.extend import core

from policygrad.envs.credentials import redact_arguments
from policygrad.envs.jax import params
from policygrad.envs.source import EnvSource
from policygrad.fingerprint import Fingerprint
from policygrad.maths.arrays import as_stored

# The digest of an env that is fully determined by its id and arguments.
BUILT_IN_DIGEST = "stock"
# An argument whose JSON is longer than this is not stored in an `EnvRecord`.
MAX_KWARGS_CHARACTERS = 2**14


class Match(Enum):
    """The result of comparing two envs."""

    SAME = "same"
    DIFFERENT = "different"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class EnvIdentity:
    """Everything that determines an env's behaviour.

    Attributes:
        settings: The env's name and arguments. If these differ, the envs differ.
        digest: The digest of its code and data, or None if they cannot be inspected. An edit may
            change the digest but not the behaviour, so different digests prove nothing.
        revisions: The changes by `call_envs` and `env_params`, or None if they were not recorded.
    """

    settings: tuple[Any, ...]
    digest: str | None
    revisions: dict[str, int] | None

    def compare(self, other: EnvIdentity) -> Match:
        """Return whether `other` is provably the same env, provably different, or neither."""
        are_recorded = self.revisions is not None and other.revisions is not None
        if self.settings != other.settings or (are_recorded and self.revisions != other.revisions):
            return Match.DIFFERENT
        is_proven = self.digest is not None and self.digest == other.digest
        is_proven &= (self.revisions or {}) == (other.revisions or {})
        return Match.SAME if is_proven else Match.UNKNOWN


def fingerprint_env(source: EnvSource) -> Fingerprint:
    """Return the fingerprint of the code and data that create `source`, without credentials."""
    spec = source.spec
    if spec is not None:
        spec = replace(spec, kwargs=dict(sorted(redact_arguments(spec.kwargs).items())))
    origin = source.creator if source.factory else source.env
    kwargs = sorted(redact_arguments(source.kwargs).items())
    return Fingerprint(origin, kwargs, source.wrappers.user_functions, spec)


def compute_digest(source: EnvSource) -> str | None:
    """Return the `EnvIdentity.digest` of `source`, which excludes the values of `env_params`."""
    is_registered = source.env_id is not None and ":" not in source.env_id
    is_unmodified = source.is_built_in and not source.wrappers.user_functions
    if is_registered and is_unmodified and _is_small_json(source.kwargs):
        return BUILT_IN_DIGEST
    if source.compiled is not None and not source.is_built_in_jax:
        return _digest_program(source)
    fingerprint = fingerprint_env(source)
    if fingerprint.digest is None:
        return None
    digest = hashlib.sha256(fingerprint.digest.encode())
    for path in sorted(filter(os.path.isfile, fingerprint.named_files)):
        with open(path, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def _is_small_json(kwargs: Any) -> bool:
    """Return whether `kwargs` are JSON data that an `EnvRecord` stores completely."""
    try:
        return len(json.dumps(kwargs)) <= MAX_KWARGS_CHARACTERS
    except TypeError, ValueError:
        return False


def _digest_program(source: EnvSource) -> str:
    """Digest the jaxpr of a reset and a step, which comments and Python names do not affect."""
    simulator = source.create_simulator()
    actions = source.spaces.actions

    def reset_and_step(param_values: list[Any], action: Any) -> Any:
        keys = jax.random.split(jax.random.key(0), 1)
        env = simulator.with_params(param_values)
        return env.step_without_reset(env.reset(keys), action, keys)

    action = np.zeros((1, actions.width), actions.dtype)
    param_values = params.get_traced_values(source.compiled)
    program = jax.make_jaxpr(reset_and_step)(param_values, action)
    digest = hashlib.sha256()
    for token in _iterate_tokens(program):
        digest.update(token)
    return digest.hexdigest()[:16]


def _iterate_tokens(value: Any) -> Iterator[bytes]:
    """Yield the operations, wiring and constants of a jaxpr, without names or addresses."""
    if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        jaxpr = getattr(value, "jaxpr", value)
        yield from _iterate_tokens(list(getattr(value, "consts", ())))
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        indices: dict[Any, int] = {variable: index for index, variable in enumerate(inputs)}

        def identify(atoms: Any) -> list[Any]:
            return [atom.val if isinstance(atom, core.Literal) else indices[atom] for atom in atoms]

        for equation in jaxpr.eqns:
            options = [option for name, option in equation.params.items() if name != "name"]
            yield from _iterate_tokens(
                [equation.primitive.name, identify(equation.invars), options]
            )
            for variable in equation.outvars:
                indices[variable] = len(indices)
        yield from _iterate_tokens(identify(jaxpr.outvars))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _iterate_tokens(part)
    elif isinstance(value, int | float | str | np.dtype):
        yield f"{value},".encode()
    elif hasattr(value, "dtype") and hasattr(value, "__array__"):
        yield np.asarray(as_stored(value) if isinstance(value, jax.Array) else value).tobytes()
