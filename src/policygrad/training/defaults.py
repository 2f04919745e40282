"""The defaults that depend on an env's spaces, on `memory`, and on the number of envs."""

import math
from collections.abc import Mapping
from typing import Any

from policygrad.settings.config import MAX_BATCH_STEPS, Config
from policygrad.spaces import Spaces
from policygrad.spaces.inputs import LARGE_IMAGE_PIXEL_COUNT, count_pixels

# Decorrelation is cubic in an array's size, so it is a default only up to this size.
MAX_DEFAULT_DECORRELATED_SIZE = 512
# With shorter rollouts, a policy degrades for many updates before any return shows it.
MIN_STEPS = 64
MIN_EPOCHS = 4
MAX_RATE_FACTOR = 4
MAX_CRITIC_DISCOUNT_FACTOR = 5
# The defaults suit games of up to this many agents. A larger one counts as several envs.
AGENTS_PER_ENV = 4
MIN_MANY_AGENT_STEPS = 8

# With entity sets a network runs once for each row, and each step is large. These are upper bounds.
MAX_ENTITY_DEFAULTS = {"n_epochs": 4, "replay_steps": 8192, "replay_factor": 8}

type Settings = Mapping[str, Any]


def get_defaults_by_case(config_class: type[Config]) -> dict[str, Settings]:
    """Return the conditional defaults of `config_class`. Later cases override earlier ones."""
    integers = {
        k: x.default for k, x in config_class.model_fields.items() if type(x.default) is int
    }
    return {
        "entity sets": {k: x for k, x in MAX_ENTITY_DEFAULTS.items() if integers.get(k, 0) > x},
        "memory": config_class.memory_defaults,
        "memory, and an integer grid": {"decorrelate_obs": True},
        "images": config_class.image_defaults,
        "continuous actions": config_class.continuous_defaults,
        "continuous actions, and normalised observations without images": {"input_spread": 1.5},
        "continuous actions with bounds": config_class.bounded_defaults,
        "large images": config_class.large_image_defaults,
    }


def compute_defaults(
    config_class: type[Config], spaces: Spaces, chosen: Settings
) -> dict[str, Any]:
    """Return what replaces the field defaults of `config_class`, for `spaces` and `chosen`
    settings.
    """
    observations = spaces.observations
    has_memory = bool(chosen.get("memory"))
    is_continuous = spaces.actions.n_continuous > 0
    pixel_count = count_pixels(observations.inputs)
    largest_size = observations.max_numeric_size * chosen.get("frame_stack", 1)
    has_small_grid = observations.has_integer_grid and largest_size <= MAX_DEFAULT_DECORRELATED_SIZE
    applies = {
        "entity sets": bool(observations.sets),
        "memory": has_memory,
        "memory, and an integer grid": has_memory and has_small_grid,
        "images": pixel_count > 0,
        "continuous actions": is_continuous,
        "continuous actions, and normalised observations without images": (
            is_continuous and not pixel_count and chosen.get("normalize_obs", True)
        ),
        "continuous actions with bounds": is_continuous and spaces.actions.is_bounded,
        "large images": pixel_count >= LARGE_IMAGE_PIXEL_COUNT,
    }
    defaults: dict[str, Any] = {}
    for case, values in get_defaults_by_case(config_class).items():
        if applies[case]:
            defaults |= values
    unscaled = {name: field.default for name, field in config_class.model_fields.items()} | defaults
    if spaces.n_agents <= AGENTS_PER_ENV:
        return defaults | _scale_for_env_count(unscaled, chosen)
    return defaults | _scale_for_agents(unscaled, chosen, spaces.n_agents)


def _scale_for_agents(unscaled: Settings, chosen: Settings, agent_count: int) -> dict[str, Any]:
    """Play fewer games of many agents, and scale the rest as for that many more envs."""
    envs_per_game = -(-agent_count // AGENTS_PER_ENV)
    game_count = int(chosen.get("n_envs", max(unscaled["n_envs"] // envs_per_game, 1)))
    env_count = game_count * envs_per_game
    scaled: dict[str, Any] = {"n_envs": game_count}
    has_default_steps = type(unscaled.get("n_steps")) is int and "n_steps" not in chosen
    if has_default_steps and env_count > unscaled["n_envs"]:
        # The user did not ask for a large batch, so it stays small while rollouts can shorten.
        step_count = unscaled["n_steps"] * unscaled["n_envs"] // env_count
        scaled["n_steps"] = max(step_count, min(MIN_MANY_AGENT_STEPS, unscaled["n_steps"]))
    return _scale_for_env_count(unscaled, {**chosen, **scaled, "n_envs": env_count}) | scaled


def _scale_for_env_count(unscaled: Settings, chosen: Settings) -> dict[str, Any]:
    """Keep the batch's size with fewer envs. With more, take fewer but larger gradient steps."""
    env_ratio = int(chosen.get("n_envs", unscaled["n_envs"])) / unscaled["n_envs"]
    scaled: dict[str, Any] = {}

    def scale(name: str, factor: float, minimum: int = 1) -> float:
        """Scale an integer default. Return the effective factor, the user's if they have set it."""
        value = unscaled.get(name)
        if type(value) is not int or not chosen.get(name, value):
            return 1
        scaled[name] = min(max(round(value * factor), min(minimum, value)), MAX_BATCH_STEPS)
        return int(chosen.get(name, scaled[name])) / value

    if env_ratio <= 1:
        scale("n_steps", 1 / env_ratio)
        return scaled
    growth = env_ratio  # of the batch
    if unscaled.get("n_steps") or chosen.get("n_steps"):
        step_ratio = scale("n_steps", _round_to_power_of_two(env_ratio**-0.5), MIN_STEPS)
        growth = max(env_ratio * step_ratio, 1)
    elif unscaled.get("n_episodes"):  # otherwise most envs would be idle
        envs_per_episode = env_ratio * unscaled["n_envs"] / unscaled["n_episodes"]
        growth = max(scale("n_episodes", max(envs_per_episode, 1)), 1)
    n_steps = int(chosen.get("n_steps") or scaled.get("n_steps", 0))
    # A large batch averages the noise away, so the policy would follow the critic's errors. It
    # therefore relies less on the critic, and the critic fits each batch less closely.
    critic_discount = min(growth ** (1 / 3), MAX_CRITIC_DISCOUNT_FACTOR)
    if n_steps and type(unscaled.get("gae_lambda")) is float:
        scaled["gae_lambda"] = round(1 - (1 - unscaled["gae_lambda"]) / critic_discount, 3)
    scale("n_epochs", growth**-0.25, MIN_EPOCHS)
    minibatch_growth = _round_to_power_of_two(growth**0.6)
    if "vf_batch_size" in unscaled:
        scale("vf_batch_size", minibatch_growth)
        scale("vf_steps", 1 / critic_discount)
    if "cg_batch_size" in unscaled and n_steps and minibatch_growth < growth:
        batch_size = env_ratio * unscaled["n_envs"] * n_steps
        scaled["cg_batch_size"] = round(batch_size * minibatch_growth / growth)
    if "batch_size" in unscaled:
        growth = max(scale("batch_size", minibatch_growth), 1)
    # A gradient from more steps has less variance, and target_kl limits a step that is too long.
    has_kl_limit = {**unscaled, **chosen}.get("target_kl") is not None
    rate_name = "vf_rate_factor" if 0 < n_steps < MIN_STEPS else "learning_rate"
    rate = unscaled.get(rate_name)
    if has_kl_limit and "learning_rate" not in chosen and type(rate) is float:
        scaled[rate_name] = float(f"{rate * min(growth**0.5, MAX_RATE_FACTOR):.2g}")
    return scaled


def _round_to_power_of_two(x: float) -> float:
    """Return the power of two that is nearest to `x` on a log scale."""
    return 2.0 ** round(math.log2(x))
