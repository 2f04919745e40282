"""The specification of an agent: everything but its weights and its env."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from policygrad.algorithms import Algorithm, is_built_in
from policygrad.algorithms.base import Needs
from policygrad.backend.placement import use_cpu_device
from policygrad.errors import InputError
from policygrad.maths.custom_distributions import compute_distribution_signature
from policygrad.maths.custom_networks import as_module, is_recurrent
from policygrad.settings.config import Config, UnusedSetting
from policygrad.settings.model import validate_integer
from policygrad.settings.resolve import resolve_config
from policygrad.spaces import Spaces
from policygrad.spaces.entities import EntitySettings
from policygrad.training.custom_parts import CustomParts
from policygrad.training.defaults import compute_defaults

MAX_DECORRELATED_SIZE = 2048


@dataclass(frozen=True)
class AgentSpec:
    """An algorithm with its resolved settings, for given spaces.

    Attributes:
        algorithm: The update rule.
        config: All settings, defaults included.
        needs: What the algorithm asks for under `config`.
        custom_parts: The user's networks, optimiser and extra loss.
        spaces: The env's spaces.
        seed: The source of all randomness.
        changed_settings: Those that the user has changed, if the algorithm is not built in.
    """

    algorithm: Algorithm
    config: Config
    needs: Needs
    custom_parts: CustomParts
    spaces: Spaces
    seed: int
    changed_settings: frozenset[str]

    @classmethod
    def create(
        cls,
        algorithm: Algorithm,
        explicit: Mapping[str, Any],
        base: Mapping[str, Any],
        custom_parts: CustomParts,
        spaces: Spaces,
        seed: int,
        fixed_env_count: int | None = None,
    ) -> AgentSpec:
        """Resolve the settings, and return the spec.

        Args:
            algorithm: The update rule.
            explicit: The user's settings.
            base: Settings below those and above the defaults, as from a preset or a checkpoint.
            custom_parts: The user's networks, optimiser and extra loss.
            spaces: The env's spaces.
            seed: The source of all randomness.
            fixed_env_count: The number of envs, if the user has passed instances.

        Raises:
            InputError: If a setting is invalid, has no effect, or contradicts another argument.
        """
        config_class = algorithm.config_class
        if _is_recurrent(custom_parts.policy):  # a built-in critic must then be recurrent too
            base = {"memory": "gru", **base}
        if fixed_env_count:
            if explicit.get("n_envs", fixed_env_count) != fixed_env_count:
                raise InputError(
                    f"n_envs={explicit['n_envs']} contradicts the {fixed_env_count} env(s) given. "
                    "Leave n_envs out, or pass a function that makes an env."
                )
            base = {**base, "n_envs": fixed_env_count}
        spaces = spaces.with_entities(EntitySettings.from_settings({**base, **explicit}))
        base = compute_defaults(config_class, spaces, {**base, **explicit}) | dict(base)
        config = resolve_config(
            config_class,
            explicit,
            base,
            lambda config: _find_unused_settings(algorithm, config, custom_parts, spaces),
        )
        _check_frame_stack(config, spaces)
        _check_decorrelated_size(config, spaces)
        _check_action_bounds(config, spaces)
        needs = algorithm.needs(config)
        _check_custom_critic(custom_parts, needs)
        changed_settings = frozenset(
            name
            for name, value in explicit.items()
            if value != base.get(name, config_class.model_fields[name].default)
        )
        return cls(
            algorithm=algorithm,
            config=config,
            needs=needs,
            custom_parts=custom_parts,
            spaces=spaces,
            seed=validate_integer("seed", seed, 0),
            changed_settings=frozenset() if is_built_in(algorithm) else changed_settings,
        )

    @property
    def custom_part_names(self) -> list[str]:
        """The arguments that are the user's code, which no checkpoint can hold."""
        return self.custom_parts.names + ([] if is_built_in(self.algorithm) else ["algorithm"])

    @property
    def has_custom_policy(self) -> bool:
        """Whether acting runs the user's code."""
        return self.custom_parts.policy is not None or self.algorithm.distribution is not None

    @property
    def signals(self) -> tuple[str, ...]:
        """The keys of `info` that a rollout records."""
        return tuple(dict.fromkeys((*self.needs.signals, *self.config.tracked_info.keys)))

    @cached_property
    def distribution_signature(self) -> np.ndarray:
        """The outputs that identify a custom distribution; empty without one."""
        width = self.spaces.actions.n_continuous
        with use_cpu_device() if self.custom_part_names else contextlib.nullcontext():
            return compute_distribution_signature(self.algorithm.distribution, width)

    def find_unused_settings(self) -> dict[str, UnusedSetting]:
        """Return the settings that have no effect with these parts and spaces, with the reasons."""
        return _find_unused_settings(self.algorithm, self.config, self.custom_parts, self.spaces)

    def get_settings(self) -> dict[str, Any]:
        """Return the config as plain data, without the settings that have no effect."""
        unused = self.find_unused_settings()
        return {name: value for name, value in self.config.to_dict().items() if name not in unused}


def _find_unused_settings(
    algorithm: Algorithm, config: Config, custom_parts: CustomParts, spaces: Spaces
) -> dict[str, UnusedSetting]:
    """Return the settings that `custom_parts` disable, and those of sets that `spaces` lack."""
    sets = spaces.observations.sets
    reasons = {}
    if config.entity_encoder == "pooling" and not any(each.form == "edges" for each in sets):
        reasons["entity_layers"] = "there is neither a graph nor attention"
    if config.pointer_input is None:
        reasons["pointer_action"] = "pointer_input is not set"
    if not sets:
        names = "entity_inputs", "entity_encoder", "entity_size", "entity_layers", "pointer_input"
        reasons |= dict.fromkeys(names, "the observation has no entity set")
    fields = type(config).model_fields
    unused = {name: UnusedSetting(text, (fields[name].default,)) for name, text in reasons.items()}
    return unused | custom_parts.find_unused_settings(algorithm, config)


def _check_frame_stack(config: Config, spaces: Spaces) -> None:
    """Raise an `InputError` if `frame_stack` would stack the rows of an entity set."""
    if config.frame_stack > 1 and spaces.observations.sets:
        raise InputError(
            f"frame_stack={config.frame_stack} does not apply to entity sets, whose rows change "
            "between steps. Leave it out, and set memory='gru'."
        )


def _is_recurrent(policy: Any) -> bool:
    """Return whether the `policy` argument is a recurrent module, or makes one."""
    if policy is None:
        return False
    with use_cpu_device():
        return is_recurrent(as_module("policy", policy, jax.random.key(0)))


def _check_decorrelated_size(config: Config, spaces: Spaces) -> None:
    """Raise an `InputError` if `decorrelate_obs` would need too large a matrix."""
    size = spaces.observations.max_numeric_size * config.frame_stack
    if config.decorrelate_obs and size > MAX_DECORRELATED_SIZE:
        raise InputError(
            f"decorrelate_obs takes arrays of up to {MAX_DECORRELATED_SIZE:,} numbers, and this "
            f"observation has one of {size:,}. Turn it off, or split that array in a Dict."
        )


def _check_action_bounds(config: Config, spaces: Spaces) -> None:
    """Raise an `InputError` if a bounded distribution could not reach all of the action space."""
    if config.action_distribution != "gaussian" and not spaces.actions.is_bounded:
        raise InputError(
            f"action_distribution={config.action_distribution!r} needs two finite bounds for each "
            f"continuous action; got {spaces.actions.space!s:.200}. Give the space bounds, or use "
            "'gaussian'."
        )


def _check_custom_critic(custom_parts: CustomParts, needs: Needs) -> None:
    """Raise an `InputError` if the user's critic would not be used."""
    if custom_parts.critic is None:
        return
    if needs.shared_torso:
        raise InputError(
            "critic was given, but with shared_torso there is one network. Leave critic out, and "
            "make the value your policy's last output."
        )
    if not needs.has_critic:
        raise InputError("critic was given, but these settings use no critic. Leave it out.")
