"""Classifying observation spaces, and validating a user's observations."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple

from policygrad import InputError
from policygrad.spaces.observations import Observations

VECTOR = Box(-1, 1, (4,))
HAND = Tuple([Discrete(32), Discrete(11), Discrete(2)])


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((84, 84), (84, 84, 1)),
        ((4, 84, 80), (84, 80, 4)),
        ((96, 90, 3), (96, 90, 3)),
        ((4, 60, 50, 3), (60, 50, 12)),
    ],
)
def test_byte_images_are_recognized_in_either_channel_order(shape, expected):
    (image,) = Observations(Box(0, 255, shape, np.uint8)).inputs
    assert (image.kind, image.dtype, image.image_shape) == ("image", "uint8", expected)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((8, 8, 111), (8, 8, 111)),
        ((9, 9, 17), (9, 9, 17)),
        ((10, 9, 15), (10, 9, 15)),
        ((17, 9, 9), (9, 9, 17)),
        ((12, 84, 84), (84, 84, 12)),
        ((4, 84, 84), (84, 84, 4)),
        ((210, 160, 3), (210, 160, 3)),
        ((3, 8, 100), (8, 100, 3)),
    ],
)
def test_height_and_width_are_the_two_most_similar_axes(shape, expected):
    (image,) = Observations(Box(0, 1, shape, np.bool_)).inputs
    assert image.image_shape == expected


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (VECTOR, np.zeros(5), r"shape \(5,\), but its space has shape \(4,\)"),
        (VECTOR, np.zeros((2, 3, 4)), "A batch adds one first axis"),
        (VECTOR, [0, np.nan, 0, 0], r"observation\[1\] is nan"),
        (VECTOR, (np.zeros(4), {}), "not an array"),
        (Discrete(16), 16, "16, which is outside its space"),
        (Discrete(16), 1.5, "whole numbers"),
        (HAND, (14, 10, 0, 1), "a tuple of 3 parts"),
        (HAND, np.ones((3, 3), int), "a list of such tuples"),
        (HAND, (14, 10), r"observation\[2\] is missing"),
    ],
)
def test_an_invalid_observation_is_explained(space, observation, message):
    observations = Observations(space)
    with pytest.raises(InputError, match=message):
        observations.encode(observation, range(len(observations.inputs)))
