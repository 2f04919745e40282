"""Validating the values of a config."""

import re

import pytest

from policygrad import InputError, PPOConfig, REINFORCEConfig, TRPOConfig


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({"clip_range": 0.1}, "Here that is 'clip_eps'"),
        ({"n_timesteps": 5}, re.escape("train(total_timesteps)")),
        ({"gamma": 1.5}, "gamma=1.5 is not allowed.*≥ 0 and ≤ 1"),
        ({"gamma": float("nan")}, "gamma=nan"),
        ({"n_envs": True}, "should be a number"),
        ({"n_steps": 2.5}, "n_steps=2.5"),
        ({"learning_rate": -1}, "number ≥ 0, or a schedule"),
        ({"learning_rate": lambda progress: 1}, "or a schedule such as"),
        ({"learning_rate": {"start": 1}}, "steps is missing"),
        ({"ent_coef": "exponential:1:0:10"}, "above 0"),
        ({"hidden_sizes": [64, 0]}, "hidden_sizes"),
        ({"optimizer": "adamw"}, "'adam', 'sgd' or 'rmsprop'"),
        ({"critic_inputs": []}, "at least one key"),
    ],
)
def test_an_invalid_setting_is_explained(values, message):
    with pytest.raises(InputError, match=message):
        PPOConfig(**values)


@pytest.mark.parametrize(
    ("config_class", "key", "message"),
    [
        (TRPOConfig, "learning_rate", "does not apply to TRPO; it belongs to"),
        (REINFORCEConfig, "n_steps", "does not apply to REINFORCE"),
    ],
)
def test_a_setting_of_another_algorithm_is_explained(config_class, key, message):
    with pytest.raises(InputError, match=message):
        config_class(**{key: 1})


@pytest.mark.parametrize(
    "keys", [["b", "a"], "a,b", "[a, b]", ["a,", "b"], {"a": 1, "b": 2}.keys()]
)
def test_a_list_of_keys_accepts_shorthands(keys):
    assert PPOConfig(policy_inputs=keys).policy_inputs == ("a", "b")
