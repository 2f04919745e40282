"""Settings and arguments, as `Trainer` resolves and validates them."""

import pickle

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support import ALGORITHMS, Sampled, create_small_config

from policygrad import InputError, PolicygradError, PPOConfig, Trainer, VPGConfig
from policygrad.settings.files import encode_yaml, parse_yaml


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        ("pop", {}, "Unknown algorithm 'pop'. Did you mean 'ppo'"),
        ("sac", {}, "off-policy"),
        ("ppo", {"seed": -1}, "seed"),
        ("ppo", {"preset": "textbok"}, "Did you mean 'textbook'"),
        ("ppo", {"monitor": {"eval_freq": 1}}, "Did you mean 'eval_every'"),
        ("ppo", {"config": {"gama": 0.9}}, "Did you mean 'gamma'"),
        ("vpg", {"config": {"n_steps": 5, "n_episodes": 5}}, "n_episodes=5 contradicts"),
        ("vpg", {"config": {"n_steps": 5, "baseline": "none"}}, "needs whole episodes"),
        ("vpg", {"config": {"baseline": "mean", "gae_lambda": 0.9}}, "has no critic"),
        ("vpg", {"config": VPGConfig(baseline="none", vf_steps=3)}, "has no critic"),
        ("vpg", {"config": PPOConfig()}, "a dict or a VPGConfig"),
        ("ppo", {"config": {"n_envs": 10**6, "n_steps": 10**6}}, "GB of memory"),
        ("ppo", {"config": {"hidden_sizes": [65_536] * 20}}, "GB of memory"),
        ("reinforce", {"config": {"n_episodes": 10**7}}, "Lower n_envs"),
    ],
)
def test_an_invalid_constructor_argument_is_explained(algorithm, options, message):
    with pytest.raises(InputError, match=message):
        Trainer(algorithm, "CartPole-v1", **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda trainer: trainer.train(-1), "total_timesteps"),
        (lambda trainer: trainer.train("many"), "total_timesteps"),
        (lambda trainer: trainer.train(1, callbacks=[3]), "callbacks must be functions"),
        (lambda trainer: trainer.evaluate(0), "n_episodes"),
        (lambda trainer: trainer.value(np.zeros(4)), "no critic"),
        (lambda trainer: trainer.predict(np.zeros(5)), r"its space has shape \(4,\)"),
        (lambda trainer: trainer.call_envs("close"), "compiled=False"),
        (lambda trainer: trainer.set_env_params({}), "has no env_params"),
    ],
)
def test_an_invalid_method_argument_is_explained(call, message):
    trainer = Trainer("REINFORCE", "CartPole-v1")
    with pytest.raises(InputError, match=message):
        call(trainer)


def test_pickling_a_trainer_recommends_save():
    with pytest.raises(PolicygradError, match=r"trainer\.save\(path\)"):
        pickle.dumps(Trainer("ppo", "CartPole-v1"))


@pytest.mark.parametrize("config_type", [dict, VPGConfig])
def test_explicit_values_override_the_preset(config_type):
    explicit = config_type(optimizer="adam", baseline="none")
    config = Trainer("vpg", "CartPole-v1", preset="textbook", config=explicit).config
    assert config.optimizer == "adam"
    assert config.max_grad_norm is None
    assert not config.normalize_obs


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_config_survives_a_yaml_round_trip(algorithm):
    config = Trainer(algorithm, "CartPole-v1", config=create_small_config(algorithm)).config
    values = parse_yaml(encode_yaml(config.to_dict()).decode())
    assert Trainer(algorithm, "CartPole-v1", config=values).config.to_dict() == values


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.default_cases("a2c")
def test_metrics_are_python_numbers_under_the_algorithm_s_keys(algorithm):
    metrics = Trainer(algorithm, "CartPole-v1", config=create_small_config(algorithm)).train(
        np.float64(500)
    )
    common_keys = {"timesteps", "episodes", "mean_reward", "policy_loss", "entropy", "approx_kl"}
    assert metrics.keys() >= common_keys
    assert {type(value) for value in metrics.values()} == {int, float}
    has_critic = algorithm != "reinforce"
    assert ("value_loss" in metrics) == has_critic
    assert ("explained_variance" in metrics) == has_critic
    assert ("clip_fraction" in metrics) == (algorithm == "ppo")


def test_a_schedule_continues_across_train_calls_and_a_checkpoint(tmp_path):
    rates = []

    def record_rate(metrics, trainer):
        rates.append(metrics["learning_rate"])

    config = create_small_config("a2c", learning_rate={"start": 1e-3, "end": 2e-4, "steps": 512})
    trainer = Trainer("a2c", "CartPole-v1", config=config, callbacks=[record_rate])
    for _ in range(5):
        trainer.train(64)
    trainer.save(tmp_path / "agent.safetensors")
    Trainer.from_checkpoint(tmp_path / "agent.safetensors", callbacks=[record_rate]).train(384)
    assert rates == pytest.approx([*np.linspace(1e-3, 2e-4, 9), 2e-4, 2e-4])


@pytest.mark.parametrize(
    ("shape", "expected"), [((4,), 0.02), ((10, 10, 3), 0.05), ((64, 64, 3), None)]
)
def test_the_default_target_kl_of_ppo_depends_on_the_observation(shape, expected):
    env = Sampled(Box(0, 255, shape, np.uint8), Discrete(2))
    assert Trainer("ppo", env).config.target_kl == expected
