import functools
import os
from pathlib import Path

import equinox as eqx
import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from support import Scripted

from policygrad.fingerprint import Fingerprint


def create_long_array(middle_value):
    array = np.zeros(5000)
    array[2500] = middle_value
    return array


def create_env_class(value):
    class CustomEnv(gym.Env):
        rate = value

        @property
        def doubled_rate(self):
            return 2 * self.rate

    return CustomEnv


FACTORIES = {
    "partial": lambda value: functools.partial(Scripted, length=value),
    "long array": lambda value: {"prices": create_long_array(value)},
    "closure": lambda value: lambda: value,
    "default argument": lambda value: lambda argument=value: argument,
    "jitted closure": lambda value: jax.jit(lambda x: value * x),
    "network": lambda value: eqx.nn.MLP(1, 1, 2, 1, key=jax.random.key(value)),
    "env spec": lambda value: EnvSpec("Custom-v0", create_env_class(1), max_episode_steps=value),
    "set of paths": lambda value: {Path(f"{value}.csv"), "other"},
    "class attribute": create_env_class,
}


@pytest.mark.parametrize("name", FACTORIES)
def test_a_digest_changes_exactly_when_the_object_does(name):
    create_object = FACTORIES[name]
    digest = Fingerprint(create_object(1)).digest
    assert digest is not None
    assert Fingerprint(create_object(1)).digest == digest
    assert Fingerprint(create_object(7)).digest != digest


def test_a_digest_covers_the_environment_variables_that_code_names(monkeypatch):
    def get_reward():
        return os.environ.get("CUSTOM_REWARD")

    before = Fingerprint(get_reward).digest
    monkeypatch.setenv("CUSTOM_REWARD", "2")
    assert Fingerprint(get_reward).digest != before


def test_a_file_name_in_code_is_listed_even_if_the_file_is_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fingerprint = Fingerprint(lambda: os.path.exists("override.txt"))
    assert str(tmp_path / "override.txt") in fingerprint.named_files
