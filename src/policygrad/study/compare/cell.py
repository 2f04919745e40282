"""A cell of a study's grid, and the key under which its runs are stored."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from policygrad.algorithms import Algorithm, is_built_in
from policygrad.deep_copy import copy_user_object
from policygrad.envs.credentials import redact_arguments
from policygrad.envs.source import EnvSource
from policygrad.fingerprint import Fingerprint, compute_library_digest
from policygrad.imitation.config import ImitationConfig
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.custom_parts import CustomParts

# A change to the source of one of these invalidates the stored runs.
LIBRARIES = ("policygrad", "jax", "optax", "numpy", "gymnasium")


class CellIdentity(NamedTuple):
    """Digests of the code and data of a cell, taken before any run can change them.

    Attributes:
        digests: By component, such as "algorithm" or "env". None where it cannot be computed.
        named_files: The files that strings in that code and data may refer to.
        unreadable_reason: Why a digest is None. The runs of such a cell are never reused.
    """

    digests: dict[str, str | None]
    named_files: frozenset[str]
    unreadable_reason: str | None

    @classmethod
    def from_fingerprints(cls, fingerprints: Mapping[str, Fingerprint]) -> CellIdentity:
        """Return the identity of `LIBRARIES` and of `fingerprints`, which are by component."""
        digests: dict[str, str | None] = {}
        named_files: set[str] = set()
        unreadable_reason = None
        for name, fingerprint in fingerprints.items():
            digests[name] = fingerprint.digest
            named_files.update(fingerprint.named_files)
            if fingerprint.inspection_error and unreadable_reason is None:
                unreadable_reason = f"its {name} cannot be read ({fingerprint.inspection_error})"
        digests["libraries"] = " ".join(map(compute_library_digest, LIBRARIES))
        return cls(digests, frozenset(named_files), unreadable_reason)


@dataclass(frozen=True, eq=False)
class Cell:
    """One algorithm with one config on one env. A study runs it once for each seed.

    Attributes:
        env_label: The env's name in the report.
        label: The name of the algorithm and its varied settings in the report.
        source: The training env.
        algorithm: The user's algorithm object, which each run copies.
        config: All settings, with the defaults and the preset resolved.
        parts: The user's networks, optimiser and extra loss, which each run copies.
        total_timesteps: The number of env steps of a run.
        eval_episodes: The number of greedy episodes that score a run.
        eval_seed: The seed of those episodes, or None for the run's seed.
        identity: Digests of the code and data.
        imitation_config: What a run clones before training, if anything.
        eval_source: The env that scores runs, or None if `source` does.
        saves_checkpoints: Whether a run returns its final checkpoint.
        pruning_thresholds: For a tuning trial, the minimum score at each rung, or None at a rung
            without one. Empty for a trial that is never pruned; None outside tuning.
        program_key: A token that `dataclasses.replace` keeps, so that copies of a cell with other
            float settings share compiled programs.
    """

    env_label: str
    label: str
    source: EnvSource
    algorithm: Algorithm
    config: Mapping[str, Any]
    parts: CustomParts
    total_timesteps: int
    eval_episodes: int
    eval_seed: int | None
    identity: CellIdentity
    imitation_config: ImitationConfig | None = None
    eval_source: EnvSource | None = None
    saves_checkpoints: bool = False
    pruning_thresholds: tuple[float | None, ...] | None = None
    program_key: object = field(default_factory=object)

    @property
    def name(self) -> str:
        """The two labels, for messages."""
        return f"{self.label} on {self.env_label}"

    @property
    def is_trial(self) -> bool:
        """Whether this is a trial of `tune`."""
        return self.pruning_thresholds is not None

    @property
    def settings(self) -> dict[str, Any]:
        """The cell as plain data. It is stored and hashed, so its keys must not change."""
        settings = {
            "algorithm": self.algorithm.name,
            "config": self.config,
            "env": self.source.env_id or self.env_label,
            "env_kwargs": redact_arguments(self.source.kwargs),
            "compiled": self.source.compiled is not None,
            "total_timesteps": self.total_timesteps,
            "eval_episodes": self.eval_episodes,
        }
        if self.eval_seed is not None:
            settings["eval_seed"] = self.eval_seed
        if self.is_trial:
            settings["bars"] = self.pruning_thresholds
        return settings | self.env_settings

    @property
    def env_settings(self) -> dict[str, Any]:
        """The names of `wrappers` and `eval_env`, if there are any."""
        settings: dict[str, Any] = {}
        wrappers = self.source.wrappers.user_functions
        if wrappers:
            settings["wrappers"] = [
                getattr(wrapper, "__name__", type(wrapper).__name__) for wrapper in wrappers
            ]
        if self.eval_source:
            settings["eval_env"] = self.eval_source.name
        return settings

    @property
    def scoring_source(self) -> EnvSource:
        """The env on which runs are evaluated."""
        return self.eval_source or self.source

    @property
    def is_compiled(self) -> bool:
        """Whether training and evaluation both run in XLA, so that runs can use threads."""
        return self.source.compiled is not None and self.scoring_source.compiled is not None

    @property
    def is_built_in(self) -> bool:
        """Whether the cell has no user code or data, so that `settings` determines its runs."""
        env_text = self.source.env_id
        is_registered_id = self.source.is_built_in and env_text is not None and ":" not in env_text
        has_custom_parts = bool(self.parts.names or self.imitation_config)
        return is_registered_id and is_built_in(self.algorithm) and not has_custom_parts

    @cached_property
    def key(self) -> str:
        """A hash of all that determines a run's result, except the seed and the files it reads."""
        # The digests cover `env_kwargs`, whose text may omit most of an array.
        data = self.settings | {"env_kwargs": None, "code": self.identity.digests}
        if self.identity.unreadable_reason:  # two such cells must not share a key
            data["labels"] = (self.label, self.env_label)
        return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]

    def create_agent_spec(self, seed: int) -> AgentSpec:
        """Return the spec of the run with `seed`, with new copies of the algorithm and parts."""
        algorithm, parts = copy_algorithm_and_parts(self.algorithm, self.parts)
        return AgentSpec.create(algorithm, {}, self.config, parts, self.source.spaces, seed)

    def copy_imitation_config(self) -> ImitationConfig | None:
        """Return the imitation config for one run, with a new copy of a callable teacher.

        With a host env the whole cell was pickled for that run, and the teacher may refer to the
        env's state. Recordings are only read. Neither is copied again.
        """
        config = self.imitation_config
        if config and config.has_callable_teacher and self.source.compiled is not None:
            return copy_user_object(config, "the teacher")
        return config

    def get_evaluation_seed(self, seed: int) -> int:
        """Return the seed of the episodes that score the run with `seed`."""
        return seed if self.eval_seed is None else self.eval_seed


def copy_algorithm_and_parts(
    algorithm: Algorithm, parts: CustomParts
) -> tuple[Algorithm, CustomParts]:
    """Return deep copies of `algorithm` and `parts`, in which shared objects stay shared."""
    return copy_user_object((algorithm, parts), " or ".join(["the algorithm", *parts.names]))
