"""The description of an env that checkpoints and studies store."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from policygrad.envs.credentials import has_credentials
from policygrad.envs.factory import get_known_specs
from policygrad.envs.identity import (
    BUILT_IN_DIGEST,
    MAX_KWARGS_CHARACTERS,
    EnvIdentity,
    Match,
    compute_digest,
)
from policygrad.envs.jax import params
from policygrad.envs.source import BUILT_IN_PACKAGES, EnvSource
from policygrad.envs.wrapper_probe import WrapperBehavior
from policygrad.envs.wrappers import WrapperRecord, WrapperStack


class EnvRecord(BaseModel):
    """The serializable description of an env. It never contains credentials.

    Attributes:
        name: The env's name.
        id: The string that the user passed as the env, if any.
        kwargs: The stored `env_kwargs`. In format 1, None if any was not JSON-serializable.
        lost_kwargs: The names of the `env_kwargs` that are not stored: credentials, objects and
            large data.
        made_with: The non-default arguments that the user's own code passed to `gym.make`.
        wrapped: Whether the user passed `wrappers`.
        wrappers: The class names of the wrappers that the agent depends on.
        wrapper_signatures: The `WrapperBehavior.signature` of each of those.
        compiled: Whether the env ran inside XLA.
        digest: The `EnvIdentity.digest`. Formats 1 and 2 have none.
        revisions: The `CallLog.revisions`, or a checksum of a compiled env's parameters under
            `params.ATTRIBUTE_NAME`.
        initial_params_checksum: That checksum at the start of the run.
        changed_params: The leaves of `env_params`, if they have changed since then. A checkpoint
            stores them among its tensors.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    id: str | None
    kwargs: dict[str, Any] | None
    lost_kwargs: list[str] = []
    made_with: dict[str, Any] = {}
    wrapped: bool
    wrappers: list[str] = []
    wrapper_signatures: list[list[float] | None] = []
    compiled: bool
    digest: str | None = None
    revisions: dict[str, int] = {}
    initial_params_checksum: int | None = None
    changed_params: list[Any] = Field(default=[], exclude=True)

    @classmethod
    def from_source(cls, source: EnvSource, digest: str | None = None) -> EnvRecord:
        """Return the record of the current state of `source`, with `digest` as its identity."""
        essential = source.wrappers.essential
        made_with = {} if source.env_id else _get_make_kwargs(source)
        revisions = get_revisions(source)
        has_changed_params = revisions.get(params.ATTRIBUTE_NAME) != source.initial_params_checksum
        return cls(
            name=source.name,
            id=source.env_id,
            kwargs=_select_storable(source.kwargs),
            lost_kwargs=[
                name for name, value in source.kwargs.items() if not _is_storable(name, value)
            ],
            made_with=_select_storable(made_with),
            wrapped=bool(source.wrappers.user_functions),
            wrappers=[record.name for record in essential],
            wrapper_signatures=[record.behavior.signature for record in essential],
            compiled=source.compiled is not None,
            digest=digest,
            revisions=revisions,
            initial_params_checksum=source.initial_params_checksum,
            changed_params=params.get_leaves(source.compiled) if has_changed_params else [],
        )

    @property
    def predates_digests(self) -> bool:
        """Whether this record was read from format 1 or 2, which have no `digest`."""
        return "digest" not in self.model_fields_set

    @property
    def identity(self) -> EnvIdentity:
        """The env's identity. For an old record, only an unmodified built-in env gets a digest."""
        kwargs = _select_storable(self.kwargs or {})
        settings = (self._short_name, kwargs, self.wrapped, self.compiled)
        if not self.predates_digests:
            return EnvIdentity(settings, self.digest, self.revisions)
        entry_point = str(getattr(get_known_specs().get(self.id or ""), "entry_point", ""))
        is_complete = self.kwargs is not None and not (self.wrapped or self.lost_kwargs)
        is_built_in = is_complete and entry_point.partition(".")[0] in BUILT_IN_PACKAGES
        return EnvIdentity(settings, BUILT_IN_DIGEST if is_built_in else None, None)

    def compare(self, other: EnvRecord) -> Match:
        """Return whether `other` describes the same env."""
        return self.identity.compare(other.identity)

    def is_named(self, name: str) -> bool:
        """Return whether `name` is this env's name, ignoring any module or file prefix."""
        return name.rpartition(":")[2] == self._short_name

    def get_wrapper_stack(self) -> WrapperStack:
        """Return the stored essential wrappers."""
        signatures = dict(enumerate(self.wrapper_signatures))
        records = []
        for index, name in enumerate(self.wrappers):
            behavior = WrapperBehavior(changes_interface=True, signature=signatures.get(index))
            records.append(WrapperRecord(name, behavior))
        return WrapperStack(tuple(records))

    def without_credentials(self) -> EnvRecord:
        """Return a copy of a format 1 or 2 record that is safe to write to a new file."""
        kwargs = self.kwargs and _select_storable(self.kwargs)
        credentials = [name for name in self.kwargs or () if name not in (kwargs or ())]
        fields = {
            "kwargs": kwargs,
            "lost_kwargs": self.lost_kwargs + credentials,
            "made_with": _select_storable(self.made_with),
            "digest": self.identity.digest,
        }
        return self.model_copy(update=fields)

    @property
    def _short_name(self) -> str:
        """The name without its module or file prefix, which can vary for the same env."""
        return self.name.rpartition(":")[2]


class EnvRecorder:
    """Creates the records of one env. Its digest is computed once, when it is first needed."""

    def __init__(self, source: EnvSource) -> None:
        self._source = source

    def create_record(self) -> EnvRecord:
        """Return the record of the env's current state."""
        return EnvRecord.from_source(self._source, self._digest)

    @cached_property
    def _digest(self) -> str | None:
        """The env's digest, which may require tracing it or reading files."""
        return compute_digest(self._source)


def get_revisions(source: EnvSource) -> dict[str, int]:
    """Return the current `EnvRecord.revisions` of `source`."""
    if not hasattr(source.compiled, params.ATTRIBUTE_NAME):
        return dict(source.calls.revisions)
    return {params.ATTRIBUTE_NAME: params.compute_checksum(source.compiled)}


def _get_make_kwargs(source: EnvSource) -> dict[str, Any]:
    """Return the storable arguments of `gym.make` that differ from the env's registration."""
    if source.spec is None:
        return {}
    registered = get_known_specs().get(source.spec.id)
    if registered is None:
        return {}
    defaults = registered.kwargs | {"max_episode_steps": registered.max_episode_steps}
    kwargs = source.spec.kwargs | {"max_episode_steps": source.time_limit, "render_mode": None}
    return {
        name: value
        for name, value in _select_storable(kwargs).items()
        if value not in (None, defaults.get(name))
    }


def _select_storable(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return a deep copy of the arguments for which `_is_storable` is true."""
    storable = {name: value for name, value in kwargs.items() if _is_storable(name, value)}
    return json.loads(json.dumps(storable))


def _is_storable(name: str, value: Any) -> bool:
    """Return whether an argument is small, is preserved by JSON, and contains no credential."""
    try:
        text = json.dumps(value, allow_nan=False)
    except TypeError, ValueError:
        return False
    is_exact = len(text) <= MAX_KWARGS_CHARACTERS and json.loads(text) == value
    return is_exact and not has_credentials(name, value)
