"""The tuned presets."""

import gymnasium as gym
import pytest

from policygrad import InputError, Schedule, Trainer, tuned_presets
from policygrad.cli.run_settings import split_settings


@pytest.mark.parametrize(
    ("algorithm", "env"), [(name, env) for name, envs in tuned_presets().items() for env in envs]
)
def test_tuned_preset_applies_every_value(algorithm, env):
    values = tuned_presets()[algorithm][env]
    steps = values.pop("total_timesteps")
    config = Trainer(algorithm, env, preset="tuned").config
    assert values.keys() <= config.to_dict().keys()
    for key, value in values.items():
        actual = getattr(config, key)
        assert (
            actual.steps == steps
            if isinstance(actual, Schedule)
            else actual == (None if value == "none" else value)
        )
    run, *_ = split_settings({"algorithm": algorithm, "env": env, "preset": "tuned"})
    assert run.total_timesteps == steps


def test_explicit_values_override_a_preset_of_any_env():
    tuned = Trainer("ppo", lambda: gym.make("Pendulum-v1"), preset="tuned", config={"gamma": 0.5})
    borrowed = Trainer("ppo", "CartPole-v1", preset="tuned:Pendulum-v1")
    assert tuned.config.gamma == 0.5 != borrowed.config.gamma
    assert tuned.config.learning_rate == borrowed.config.learning_rate
    settings = {"algorithm": "ppo", "env": "Pendulum-v1", "preset": "tuned", "total_timesteps": 7}
    assert split_settings(settings)[0].total_timesteps == 7
    with pytest.raises(InputError, match=r"no tuned preset for Taxi-v4.*tuned:ID \(CartPole-v1"):
        Trainer("ppo", "Taxi-v4", preset="tuned")
    with pytest.raises(InputError, match=r"an algorithm that has one \(ppo"):
        Trainer("trpo", "Hopper-v5", preset="tuned")
