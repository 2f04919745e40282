"""Checks, for every kind of env, that reject configurations with wrong scores or masks."""

import warnings
from typing import Any

import gymnasium as gym

from policygrad.envs.layers import is_from
from policygrad.envs.wrappers import WrapperStack
from policygrad.errors import InputError, PolicygradWarning
from policygrad.spaces import MASK_KEYS, Spaces

NORMALIZER_SETTINGS = {"observations": "normalize_obs", "rewards": "normalize_rewards"}


def validate_env(name: str, spaces: Spaces, layers: list[Any], wrappers: WrapperStack) -> None:
    """Check that training on an env would give correct results.

    Args:
        name: The env's name in error messages.
        spaces: Its spaces.
        layers: Its layers, outermost first.
        wrappers: The behaviour of its wrappers.

    Raises:
        InputError: If a wrapper would falsify the scores, or an action mask would be ignored.
    """
    _reject_running_statistics(name, wrappers)
    _reject_restart_at_lost_life(name, layers)
    if spaces.actions.n_logits and not spaces.masked:
        _reject_unused_mask(name, spaces, layers)


def remove_mission(space: gym.Space, name: str) -> gym.Space:
    """Return `space` without MiniGrid's `mission`, with a warning if the env `name` has one.

    The mission is text, which no built-in network can read.
    """
    if not (isinstance(space, gym.spaces.Dict) and is_from(space.get("mission"), "minigrid.")):
        return space
    message = (
        f"{name}: the policy does not see observation['mission'], which is text. If the goal "
        "varies, turn it into numbers, as MiniGrid's DictObservationSpaceWrapper does."
    )
    warnings.warn(message, PolicygradWarning, stacklevel=1)
    return gym.spaces.Dict({key: part for key, part in space.items() if key != "mission"})


def _reject_running_statistics(name: str, wrappers: WrapperStack) -> None:
    """Reject a normalizing wrapper, whose statistics neither evaluation nor a checkpoint has."""
    for index, record in enumerate(wrappers.records):
        field = record.behavior.running_statistics
        # A monitor inside a reward normalizer records the true score.
        has_inner_monitor = any(inner.is_monitor for inner in wrappers.records[index + 1 :])
        if field is None or (field == "rewards" and has_inner_monitor):
            continue
        alternative = " Or put RecordEpisodeStatistics inside it." if field == "rewards" else ""
        raise InputError(
            f"{name} is wrapped in {record.name}, whose {field} depend on earlier episodes. "
            "Neither evaluation nor a checkpoint would have its statistics, so the scores would "
            f"be false. Remove it: {NORMALIZER_SETTINGS[field]}, which is on by default, does the "
            f"same job.{alternative}"
        )


def _reject_restart_at_lost_life(name: str, layers: list[Any]) -> None:
    """Reject Atari preprocessing that restarts the game whenever a life is lost."""
    for layer in layers:
        if isinstance(layer, gym.wrappers.AtariPreprocessing) and layer.terminal_on_life_loss:
            raise InputError(
                f"{name} has terminal_on_life_loss=True, which restarts the game at each lost "
                "life, so no whole game would be scored. Set it to False, or use a wrapper whose "
                "reset continues the game, such as Stable-Baselines3's EpisodicLifeEnv."
            )


def _reject_unused_mask(name: str, spaces: Spaces, layers: list[Any]) -> None:
    """Reject a mask in the observation that has the wrong size, or that a wrapper hides."""
    if spaces.mask_leaves:
        flag_count = sum(spaces.observations.inputs[index].size for index in spaces.mask_leaves)
        raise InputError(
            f"The action_mask in the observation of {name} has {flag_count} flags; expected "
            f"{spaces.actions.n_logits}, one for each option of each discrete choice. Give it "
            "that size, or another key if it is not a mask."
        )
    for layer in layers:
        space = getattr(layer, "observation_space", None)
        if callable(space) and getattr(layer, "possible_agents", None):
            space = space(layer.possible_agents[0])
        if isinstance(space, gym.spaces.Dict) and space.keys() & set(MASK_KEYS):
            raise InputError(
                f"A wrapper hides the action_mask in the observation of {name}, so illegal "
                "actions would be taken. Remove it, since Dict observations need no flattening, "
                "or give it an action_masks() method."
            )
