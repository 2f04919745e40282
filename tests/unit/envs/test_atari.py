"""Rejecting Atari configurations that hide the game's score."""

from functools import partial

import ale_py
import gymnasium as gym
import pytest

from policygrad import InputError
from policygrad.envs.source import find_env

SMALL_IMAGE = {"img_height": 20, "img_width": 20}
create_vector_env = partial(ale_py.AtariVectorEnv, "space_invaders", 1, **SMALL_IMAGE)


@pytest.mark.parametrize(
    "create_env",
    [
        create_vector_env,
        partial(gym.make_vec, "ALE/SpaceInvaders-v5", 1, **SMALL_IMAGE),
        partial(create_vector_env, reward_clipping=False, episodic_life=True),
    ],
    ids=["clipped", "clipped_by_id", "episodic_life"],
)
def test_a_vector_env_that_hides_the_score_is_rejected(create_env):
    with pytest.raises(InputError, match="reward_clipping=False"):
        find_env(create_env())


def test_a_restart_at_each_lost_life_is_rejected():
    preprocess = partial(gym.wrappers.AtariPreprocessing, terminal_on_life_loss=True)
    with pytest.raises(InputError, match="terminal_on_life_loss=True"):
        find_env("ALE/Breakout-v5", {"frameskip": 1}, [preprocess])
