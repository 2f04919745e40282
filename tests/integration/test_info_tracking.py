"""`info_sums` and `info_finals`: an env's `info` values by episode."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from support import Scripted, create_small_config, create_wrapped_vector_env

from policygrad import EnvError, PolicygradWarning, Trainer, as_gymnasium

TRACKED_KEYS = {"info_sums": ["costs.fuel", "time"], "info_finals": "time"}
EXPECTED = {"info_sum/costs.fuel": 3.5, "info_sum/time": 28, "info_final/time": 7}


class CompiledInfoEnv(Scripted):
    def __init__(self):
        super().__init__(length=7)

    def step(self, key, time, action, xp=None):
        info = {"time": time + 1, "costs": {"fuel": np.array([0.5])}}
        return *super().step(key, time, action), info


def create_host_env():
    class InfoWrapper(gym.Wrapper):
        def step(self, action):
            *results, _ = self.env.step(action)
            return *results, {"time": self.env.time, "costs": {"fuel": np.array([0.5])}}

    return InfoWrapper(Scripted(length=7).make())


def create_vector_arguments(mode):
    return {"env": create_wrapped_vector_env(create_host_env, 4, mode), "eval_env": create_host_env}


# By name: the algorithm, and a function that gives the env arguments of `Trainer`.
CASES = {
    "compiled": ("trpo", lambda: {"env": CompiledInfoEnv()}),
    "gymnasium": ("ppo", lambda: {"env": create_host_env}),
    "worker": ("a2c", lambda: {"env": create_host_env, "n_workers": 1}),
    "next step": ("vpg", lambda: create_vector_arguments(AutoresetMode.NEXT_STEP)),
    "same step": ("reinforce", lambda: create_vector_arguments(AutoresetMode.SAME_STEP)),
}


def select_tracked(values, prefix=""):
    return {name: values[prefix + name] for name in EXPECTED}


@pytest.mark.filterwarnings("error::policygrad.PolicygradWarning")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.default_cases("next step")
def test_sums_and_final_values_are_exact_in_training_and_evaluation(name):
    algorithm, create_arguments = CASES[name]
    config = create_small_config(algorithm, **TRACKED_KEYS)
    monitor = {"eval_every": 128, "health_checks": False}
    with Trainer(algorithm, **create_arguments(), config=config, monitor=monitor) as trainer:
        metrics = trainer.train(256)
        scores = trainer.evaluate(3, rule=lambda observation: 0)
    assert select_tracked(metrics) == pytest.approx(EXPECTED)
    assert select_tracked(metrics, "eval_") == pytest.approx(EXPECTED)
    assert select_tracked(scores) == pytest.approx(EXPECTED)
    assert select_tracked(scores["rule"]) == pytest.approx(EXPECTED)
    assert metrics["info/costs.fuel"] == 0.5
    assert scores["info"]["info_sum/time"] == [28] * 3


@pytest.mark.slow
def test_keys_may_change_in_a_checkpoint_from_the_middle_of_an_episode(tmp_path):
    path = tmp_path / "agent.safetensors"
    trainer = Trainer("a2c", CompiledInfoEnv(), config=create_small_config("a2c", info_sums="time"))
    trainer.train(64)
    trainer.save(path)
    metrics = Trainer.from_checkpoint(path, CompiledInfoEnv(), config=TRACKED_KEYS).train(1)
    assert select_tracked(metrics) == EXPECTED


def test_a_missing_key_gets_a_warning_with_the_available_keys():
    config = create_small_config("a2c", info_sums="fuel")
    trainer = Trainer("a2c", lambda: as_gymnasium(CompiledInfoEnv()), config=config)
    with pytest.warns(PolicygradWarning, match=r"info\['fuel'\].*costs\.fuel"):
        trainer.evaluate(1)


def test_a_key_that_names_a_dict_is_an_error():
    with pytest.raises(EnvError, match=r"dict.*costs\.fuel"):
        Trainer("a2c", create_host_env, config=create_small_config("a2c", info_sums="costs")).train(
            1
        )
