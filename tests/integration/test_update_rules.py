"""What each algorithm's settings do to one update."""

import numpy as np
import pytest
from integration.shared_envs import MATCHING
from support import (
    NO_NORMALIZATION,
    Scripted,
    create_small_config,
    has_finite_weights,
    have_same_weights,
)

from policygrad import (
    Trainer,
)


def compute_policy_step(algorithm, **config):
    shared = {
        "n_steps": 32,
        "n_envs": 4,
        "hidden_sizes": [8],
        "gae_lambda": 1.0,
        "optimizer": "sgd",
    }
    shared |= {"learning_rate": 0.5, "max_grad_norm": None, "normalize_advantages": True}
    trainer = Trainer(algorithm, "CartPole-v1", config=shared | config)
    before = trainer.weights
    trainer.train(1)
    return np.concat([(x - before[k]).ravel() for k, x in trainer.weights.items() if "policy" in k])


@pytest.mark.slow
def test_ppo_takes_the_vpg_step_only_with_one_minibatch():
    vpg = compute_policy_step("vpg")
    stand_in = {"n_epochs": 1, "clip_eps": 1.0}
    stand_in |= {"gamma": 0.99, "ent_coef": 0.0}
    assert np.abs(vpg).max() > 1e-3
    np.testing.assert_allclose(
        compute_policy_step("ppo", batch_size=128, **stand_in), vpg, atol=1e-6
    )
    assert np.abs(compute_policy_step("ppo", batch_size=64, **stand_in) - vpg).max() > 1e-3


def test_gradient_is_clipped_by_its_global_norm():
    assert np.linalg.norm(compute_policy_step("vpg", max_grad_norm=0.001)) == pytest.approx(
        0.0005, rel=1e-3
    )


def test_target_kl_stops_ppo_early():
    def kl(target_kl):
        config = create_small_config(
            "ppo", n_epochs=20, learning_rate=0.03, clip_eps=10.0, target_kl=target_kl
        )
        return Trainer("ppo", "CartPole-v1", config=config).train(1)["approx_kl"]

    assert kl(0.001) < 0.01 < kl(100.0)


def test_vf_rate_factor_scales_only_the_critic_step():
    def steps(factor):
        config = create_small_config(
            "ppo", n_epochs=1, batch_size=10_000, optimizer="sgd", learning_rate=0.1
        )
        trainer = Trainer("ppo", "Pendulum-v1", config=config | {"vf_rate_factor": factor})
        before = trainer.weights
        trainer.train(1)
        moves = {key: (x - before[key]).ravel() for key, x in trainer.weights.items()}
        return [np.concat([moves[k] for k in moves if part in k]) for part in ("policy", "critic")]

    (policy, critic) = steps(1)
    (same_policy, faster_critic) = steps(3)
    assert min(np.abs(policy).max(), np.abs(critic).max()) > 1e-3
    np.testing.assert_array_equal(same_policy, policy)
    np.testing.assert_allclose(faster_critic, 3 * critic, atol=1e-6)


@pytest.mark.parametrize("sample", [None, 8])
def test_every_trpo_step_is_within_target_kl(sample):
    env = Scripted(reward=lambda xp, time, action: 1.0 * action, length=1)
    trainer = Trainer(
        "trpo", env, config=create_small_config("trpo", cg_batch_size=sample, **NO_NORMALIZATION)
    )
    divergences = []
    for _ in range(150):
        old = trainer.action_probabilities([1.0]).astype(float)
        trainer.train(1)
        divergences.append(old @ np.log(old / trainer.action_probabilities([1.0])))
    assert 0.005 < max(divergences) <= 0.01 + 1e-6
    assert trainer.action_probabilities([1.0])[1] > 0.99
    assert has_finite_weights(trainer)


def test_trpo_takes_no_step_on_zero_advantages():
    env = Scripted(lambda xp, time: 0.0, lambda xp, time, action: 0.0, length=1)
    trainer = Trainer("trpo", env, config=create_small_config("trpo"))
    before = trainer.weights
    assert trainer.train(200)["approx_kl"] == 0
    assert have_same_weights(before, trainer)


@pytest.mark.parametrize(("n_steps", "batch_size"), [(65, 64), (1, 64)])
def test_uneven_minibatches_and_constant_advantages_keep_weights_finite(n_steps, batch_size):
    config = create_small_config("ppo", n_envs=1, n_steps=n_steps, batch_size=batch_size)
    trainer = Trainer("ppo", Scripted(length=1), config=config)
    assert trainer.train(3 * n_steps)["timesteps"] == 3 * n_steps
    assert has_finite_weights(trainer)


@pytest.mark.parametrize("algorithm", ["reinforce", "vpg", "a2c"])
@pytest.mark.default_cases("a2c")
def test_long_step_is_shortened_along_its_direction(algorithm):
    env = Scripted(reward=lambda xp, time, action: 1.0 * action, length=1)
    steps = {}
    for limit in 0.01, 1e6:
        config = create_small_config(
            algorithm, learning_rate=0.3, target_kl=limit, **NO_NORMALIZATION
        )
        trainer = Trainer(algorithm, env, config=config, monitor={"health_checks": False})
        first = trainer.weights
        before = trainer.action_probabilities([1.0])
        trainer.train(1)
        after = trainer.action_probabilities([1.0])
        change = [(x - first[k]).ravel() for k, x in trainer.weights.items() if "policy" in k]
        steps[limit] = np.concat(change), (before * np.log(before / after)).sum()
    (short, kl), (long, long_kl) = steps.values()
    assert 0.002 < kl < 0.012 < 0.1 < long_kl
    np.testing.assert_allclose(short, long * (short @ long) / (long @ long), atol=1e-6)


def test_vf_coef_weights_the_losses_of_a_shared_torso():
    def step(vf_coef):
        config = create_small_config(
            "a2c", shared_torso=True, vf_coef=vf_coef, optimizer="sgd", max_grad_norm=None
        )
        trainer = Trainer("a2c", MATCHING, config=config | {"learning_rate": 0.1})
        before = trainer.weights
        trainer.train(1)
        return (
            trainer.weights["policy/network/layers/0/weight"]
            - before["policy/network/layers/0/weight"]
        )

    policy_only, once, thrice = map(step, (0.0, 1.0, 3.0))
    assert np.abs(once - policy_only).max() > 1e-3
    np.testing.assert_allclose(thrice - policy_only, 3 * (once - policy_only), atol=1e-5)
