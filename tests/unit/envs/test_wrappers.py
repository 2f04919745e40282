from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from hypothesis import given
from hypothesis import strategies as st

from policygrad import InputError, PolicygradWarning
from policygrad.envs.reconstruction import find_evaluation_env
from policygrad.envs.source import find_env


def create_transform_wrapper(function):
    return partial(wrappers.TransformObservation, func=function, observation_space=None)


def probe_wrappers(*stack):
    return find_env("Pendulum-v1", wrappers=stack).wrappers


class RepeatAction(gym.Wrapper):
    def __init__(self, env, count):
        super().__init__(env)
        self.count = count

    def step(self, action):
        return [self.env.step(action) for _ in range(self.count)][-1]


class AddNoise(gym.ObservationWrapper):
    def __init__(self, env, create_generator):
        super().__init__(env)
        self.generator = create_generator()

    def observation(self, observation):
        return np.float32(observation + (self.generator or np.random).normal(size=3))


class RandomBias(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.bias = np.float32(np.random.default_rng().normal(size=3))

    def observation(self, observation):
        return observation + self.bias


class CountBonus(gym.Wrapper):
    count = 0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.count += 1
        return observation, reward + 1 / self.count, *rest


@given(st.floats(0.01, 100), st.sampled_from([-1, 0.5, 1, 1.1]))
def test_a_scale_matches_only_itself(scale, factor):
    trained = probe_wrappers(create_transform_wrapper(lambda x: 1.5 + scale * x))
    other = probe_wrappers(create_transform_wrapper(lambda x: (1.5 + x * scale) * factor))
    assert bool(other.find_missing(trained)) == (factor != 1)


def test_an_action_repeat_matches_only_its_count():
    trained = probe_wrappers(partial(RepeatAction, count=2))
    assert not probe_wrappers(partial(RepeatAction, count=2)).find_missing(trained)
    assert probe_wrappers(partial(RepeatAction, count=3)).find_missing(trained)


def test_wrappers_in_another_order_do_not_match():
    double = create_transform_wrapper(lambda x: 2 * x)
    shift = create_transform_wrapper(lambda x: x + 1)
    assert probe_wrappers(double, shift).find_missing(probe_wrappers(shift, double))


@pytest.mark.parametrize(
    "wrapper",
    [
        partial(AddNoise, create_generator=np.random.default_rng),
        partial(AddNoise, create_generator=lambda: None),
        RandomBias,
        CountBonus,
        partial(wrappers.FrameStackObservation, stack_size=3),
        wrappers.TimeAwareObservation,
    ],
)
def test_a_random_or_stateful_wrapper_matches_another_copy(wrapper):
    def make():
        return wrapper(gym.make("Pendulum-v1"))

    assert find_evaluation_env(make, find_env(make)).factory


def test_an_evaluation_env_gets_only_the_wrappers_that_it_lacks():
    double = create_transform_wrapper(lambda x: 2 * x)
    training = find_env("Pendulum-v1", wrappers=[double, partial(RepeatAction, count=2)])
    source = find_evaluation_env(lambda: double(gym.make("Pendulum-v1")), training)
    names = [wrapper.name for wrapper in source.wrappers.essential]
    assert names == ["RepeatAction", "TransformObservation"]


def test_an_added_observation_wrapper_gets_a_warning():
    with pytest.warns(PolicygradWarning, match="TransformObservation"):
        find_evaluation_env(
            create_transform_wrapper(np.negative)(gym.make("Pendulum-v1")), find_env("Pendulum-v1")
        )


def test_probe_steps_reach_no_log_of_the_user(tmp_path):
    closure_log = []

    class ListLogger(gym.Wrapper):
        class_log = []  # noqa: RUF012

        def step(self, action):
            closure_log.append(action)
            self.class_log.append(action)
            return super().step(action)

    class FileLogger(gym.Wrapper):
        def step(self, action):
            print(action, file=self.file)
            return super().step(action)

    path = tmp_path / "actions.log"
    with path.open("w") as file:
        env = FileLogger(ListLogger(gym.make("CartPole-v1")))
        env.file = file
        find_env(env)
    assert closure_log == []
    assert ListLogger.class_log == []
    assert path.read_text() == ""


"""Identifying wrappers by their behaviour, and adding those that an evaluation env lacks."""


def test_a_transparent_wrapper_does_not_replace_an_essential_one_of_its_class():
    def make_cast_env():
        return create_transform_wrapper(np.float32)(gym.make("CartPole-v1"))

    training = find_env(lambda: create_transform_wrapper(np.negative)(make_cast_env()))
    with pytest.raises(InputError, match="trained behind TransformObservation"):
        find_evaluation_env(make_cast_env, training)
