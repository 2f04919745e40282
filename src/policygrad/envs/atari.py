"""The standard Atari preprocessing, and a check that an Atari vector env reports true scores."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec

from policygrad.errors import InputError
from policygrad.extras import import_extra

PROBE_STEP_COUNT = 1500
PONG_ACTIONS = ["NOOP", "FIRE", "RIGHT", "LEFT", "RIGHTFIRE", "LEFTFIRE"]


def make_preprocessed(spec: EnvSpec, kwargs: Mapping[str, Any]) -> gym.Env:
    """Return the Atari env of `spec`, created with `kwargs`, with the standard preprocessing.

    It follows Mnih et al. (2015), except that a lost life does not end the episode (Machado et al.,
    2018).
    """
    import_extra("cv2", "atari")
    game = gym.make(spec, **{**kwargs, "frameskip": 1, "disable_env_checker": True})
    env: gym.Env = wrappers.AtariPreprocessing(game, noop_max=30, frame_skip=4, screen_size=84)
    env = wrappers.RecordEpisodeStatistics(wrappers.FrameStackObservation(env, 4))
    return wrappers.ClipReward(env, -1, 1)


def reject_hidden_scores(env: Any) -> None:
    """Raise `InputError` if the unwrapped vector `env` is ALE's, and hides the game's score.

    Reward clipping and episodic lives both hide it.
    """
    if not any(base.__module__ == "ale_py.vector_env" for base in type(env).__mro__):
        return
    settings = env.spec.kwargs if env.spec else {}
    has_true_rewards = not settings.get("reward_clipping", True) or _has_true_scores(env)
    if settings.get("episodic_life") or not has_true_rewards:
        raise InputError(
            "This Atari env may clip its rewards or end episodes at each life, which would hide "
            'the game\'s score. Make it by gym.make_vec("ALE/GAME-v5", n, reward_clipping=False). '
            "To train on clipped rewards, wrap that in gym.wrappers.vector.RecordEpisodeStatistics "
            "and then in gym.wrappers.vector.ClipReward."
        )


def _has_true_scores(env: Any) -> bool:
    """Detect by random play whether rewards are unclipped and episodes are whole games.

    An env that was not created by `make_vec` does not expose these settings.
    """
    space = copy.deepcopy(env.action_space)
    space.seed(0)
    _, info = env.reset(seed=0)
    # Pong's true rewards are all ±1. Among the games with its action set and no lives, only Pong
    # has negative rewards.
    may_be_pong = [action.name for action in env.ale.get_action_set()] == PONG_ACTIONS
    may_be_pong &= not info["lives"].any()
    min_reward = max_reward = 0
    has_ended = False
    for _ in range(PROBE_STEP_COUNT):
        lives = info["lives"]
        _, reward, terminated, _, info = env.step(space.sample())
        if (terminated & (lives > 1)).any():
            return False
        min_reward = min(min_reward, reward.min())
        max_reward = max(max_reward, reward.max())
        has_ended |= bool(terminated.any())
        if (may_be_pong and min_reward < 0) or (has_ended and max(max_reward, -min_reward) > 1):
            return True
    return max(max_reward, -min_reward) > 1 or (may_be_pong and max_reward == 0)
