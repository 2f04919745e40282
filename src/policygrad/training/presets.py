"""Presets: named settings that override the defaults, and that the user's settings override."""

import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from policygrad.algorithms import Algorithm
from policygrad.errors import InputError, create_unknown_name_error
from policygrad.settings.schedule import with_schedule_lengths

PRESET_HELP = "base settings that yours override: textbook, tuned, or tuned:ID for another env's"
# A gradient summed over each episode is as many times larger as an episode has steps, and plain
# SGD, unlike Adam, is sensitive to that. Weighting each step by γᵗ reduces the factor.
SUMMED_RATE = 5e-5
DISCOUNTED_RATE = 1e-4


def tuned_presets() -> dict[str, dict[str, dict[str, Any]]]:
    """Return the tuned settings by algorithm name and env id, each with its `total_timesteps`."""
    return tomllib.loads(resources.files(__package__).joinpath("tuned.toml").read_text("utf-8"))


def get_preset_values(
    algorithm: Algorithm, preset: str | None, env_name: str, explicit: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Return the settings of a preset.

    Args:
        algorithm: The algorithm that they are for.
        preset: None, "textbook", "tuned" or "tuned:ENV-ID".
        env_name: The env that "tuned" refers to.
        explicit: The user's settings, on which the textbook learning rate depends.

    Raises:
        InputError: If there is no such preset.
    """
    if preset == "textbook":
        config_class = algorithm.config_class
        default_average = getattr(config_class.model_fields.get("average"), "default", None)
        is_summed = explicit.get("average", default_average) == "episodes"
        is_sgd = explicit.get("optimizer", config_class.textbook.get("optimizer")) == "sgd"
        rate = DISCOUNTED_RATE if explicit.get("discount_gradient") else SUMMED_RATE
        return {
            **config_class.textbook,
            **({"learning_rate": rate} if is_summed and is_sgd else {}),
        }
    values = _load_tuned_presets(algorithm, preset, env_name)
    steps = values.pop("total_timesteps", 0)
    return with_schedule_lengths(algorithm.config_class, values, steps)


def get_preset_timesteps(algorithm: Algorithm, preset: str | None, env_name: str) -> int | None:
    """Return the steps that `preset` of `algorithm` was tuned for on `env_name`, or None."""
    return _load_tuned_presets(algorithm, preset, env_name).get("total_timesteps")


def _load_tuned_presets(algorithm: Algorithm, preset: str | None, env_name: str) -> dict[str, Any]:
    """Return a tuned preset with its `total_timesteps`, or nothing for any other `preset`."""
    if preset in (None, "textbook"):
        return {}
    name, _, other_env = str(preset).partition(":")
    if name != "tuned":
        raise create_unknown_name_error("preset", preset, ("textbook", "tuned"))
    presets = tuned_presets()
    env = other_env or env_name
    by_env = presets.get(algorithm.name, {})
    if env in by_env:
        return by_env[env]
    remedies = ["Leave the preset out for the defaults"]
    others = [other for other, envs in presets.items() if env in envs]
    if others:
        remedies.append(f"choose an algorithm that has one ({', '.join(others)})")
    if by_env:
        remedies.append(f"borrow another env's as tuned:ID ({', '.join(by_env)})")
    raise InputError(f"{algorithm.name} has no tuned preset for {env}. {', or '.join(remedies)}.")
