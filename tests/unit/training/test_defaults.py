"""The defaults that depend on the spaces and on the number of envs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ALGORITHMS

from policygrad import (
    A2CConfig,
    PPOConfig,
    Trainer,
    TRPOConfig,
)
from policygrad.envs.source import find_env
from policygrad.training.defaults import compute_defaults

CARTPOLE = find_env("CartPole-v1").spaces


def test_defaults_follow_the_action_space_and_never_override_the_user():
    discrete, continuous = (Trainer("ppo", env) for env in ("Acrobot-v1", "Pendulum-v1"))
    assert (discrete.config.ent_coef, continuous.config.ent_coef) == (0.01, 0)
    custom = Trainer("ppo", "Pendulum-v1", config={"ent_coef": 0.01, "initial_std": 0.25})
    assert custom.config.ent_coef == 0.01
    # Pendulum's bounds are ±2.
    assert custom.action_probabilities([1.0, 0.0, 0.0])["std"] == pytest.approx([0.5])


@given(st.integers(1, 2**16))
def test_ppo_update_size_is_bounded_for_any_env_count(n_envs):
    config = PPOConfig(**compute_defaults(PPOConfig, CARTPOLE, {"n_envs": n_envs}))
    n_steps = n_envs * config.n_steps
    assert n_steps >= 1000
    assert 40 <= config.n_epochs * n_steps / config.batch_size <= 1024
    assert config.n_steps >= 64


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_many_envs_change_the_defaults_but_not_explicit_values(algorithm):
    usual, wide = (Trainer(algorithm, "CartPole-v1", config={"n_envs": n}) for n in (8, 2048))
    changed = {k: x for k, x in usual.config.to_dict().items() if x != getattr(wide.config, k)}
    assert changed.keys() - {"hidden_sizes"} > {"n_envs"}
    custom = Trainer(algorithm, "CartPole-v1", config=changed | {"n_envs": 2048})
    assert custom.config.to_dict() == usual.config.to_dict() | {"n_envs": 2048}


def test_fisher_sample_scales_without_a_default_n_steps():
    class WholeEpisodes(TRPOConfig):
        n_steps: int | None = None

    for kind in TRPOConfig, WholeEpisodes:
        defaults = compute_defaults(kind, CARTPOLE, {"n_envs": 2048, "n_steps": 128})
        assert defaults["cg_batch_size"] == 2048 * 128 / 8
    assert "cg_batch_size" not in compute_defaults(WholeEpisodes, CARTPOLE, {"n_envs": 2048})


def test_short_rollouts_scale_only_the_critic_rate():
    usual, wide, custom = (
        A2CConfig(**compute_defaults(A2CConfig, CARTPOLE, chosen))
        for chosen in ({}, {"n_envs": 2048}, {"n_envs": 2048, "learning_rate": 0.01})
    )
    assert wide.learning_rate == usual.learning_rate
    assert wide.vf_rate_factor > usual.vf_rate_factor == custom.vf_rate_factor
