"""The rollout that an algorithm gets from each collector."""

import equinox as eqx
import jax
import numpy as np
import pytest
from integration.shared_envs import CostEnv, create_fast_config
from support import (
    COLLECTORS,
    NO_NORMALIZATION,
    Scripted,
    Spy,
    create_small_config,
)

from policygrad import (
    PolicygradWarning,
    Trainer,
)

both_collectors = pytest.mark.parametrize("collector", COLLECTORS)


@pytest.mark.parametrize("compiled", [True, False])
def test_log_prob_is_of_the_action_before_clipping(compiled):
    spy = Spy()
    trainer = Trainer(
        spy, "Pendulum-v1", compiled=compiled, config={"n_steps": 32, **NO_NORMALIZATION}
    )
    trainer.train(1)
    (rollout,) = spy.rollouts
    assert np.abs(rollout.action).max() > 1.5
    mean = trainer.action_probabilities(rollout.observation[0].reshape(-1, 3))["mean"] / 2
    expected = -0.5 * (rollout.action.ravel() - mean.ravel()) ** 2 - 0.5 * np.log(2 * np.pi)
    np.testing.assert_allclose(rollout.log_prob.ravel(), expected, atol=1e-5)


@both_collectors
@pytest.mark.parametrize("batch", [{"n_steps": 8}, {"n_episodes": 5}])
@pytest.mark.default_cases("batch1-compiled")
def test_truncation_is_valued_at_the_final_observation(collector, batch):
    spy = Spy()
    env = Scripted(lambda xp, time: time, time_limit=3).get_env(collector)
    config = {"n_envs": 2, "normalize_rewards": False, **batch}
    linear = eqx.nn.Linear(1, 1, use_bias=False, key=jax.random.key(0))
    identity = eqx.tree_at(lambda layer: layer.weight, linear, jax.numpy.ones((1, 1)))
    Trainer(spy, env, config=config, critic=identity).train(17)
    first, second = spy.rollouts[:2]
    assert first.truncated[:3, 0].tolist() == [False, False, True]
    assert first.value[:4, 0].tolist() == [0, 1, 2, 0]
    assert first.next_value[:6, 0].tolist() == [1, 2, 3, 1, 2, 3]
    # Once there are statistics, the final observation is normalised like any other.
    seen = first.observation[0][np.asarray(first.real)]
    cuts = np.asarray(second.done)
    assert second.next_value[cuts] == pytest.approx((3 - seen.mean()) / seen.std(), rel=1e-4)


@both_collectors
def test_episodes_that_overflow_the_buffer_stay_whole(collector):
    spy = Spy()
    env = Scripted(length=700).get_env(collector)
    metrics = Trainer(spy, env, config={"n_envs": 2, "n_episodes": 3, **NO_NORMALIZATION}).train(1)
    assert (metrics["timesteps"], metrics["episodes"], metrics["mean_reward"]) == (2100, 3, 700)
    assert spy.rollouts[-1].lengths.tolist() == [1400, 700]


@both_collectors
def test_vpg_batch_size_follows_the_previous_episode_lengths(collector):
    seen = []
    trainer = Trainer(
        "vpg", Scripted(length=2).get_env(collector), config=create_fast_config("vpg", gamma=0.5)
    )
    trainer.train(130, callbacks=[lambda metrics, _: seen.append(metrics["timesteps"])])
    assert seen == [8, 72, 136]


@both_collectors
def test_endless_episode_is_truncated_at_the_cap_with_a_warning(collector):
    config = create_small_config("reinforce", episode_cap=40)
    trainer = Trainer("reinforce", Scripted().get_env(collector), config=config)
    with pytest.warns(PolicygradWarning, match="episode_cap=40"):
        assert trainer.train(1)["timesteps"] == 8 * 40
    with pytest.warns(PolicygradWarning, match="episode_cap=40"):
        scores = trainer.evaluate(3)
    assert (scores["lengths"], scores["n_capped"]) == ([40] * 3, 3)


@both_collectors
def test_mean_reward_covers_the_last_hundred_episodes(collector):
    spy = Spy()
    seen = []
    env = Scripted(reward=lambda xp, time, action: 1.0 * action + time, length=3).get_env(collector)
    trainer = Trainer(spy, env, config={"n_envs": 7, "n_steps": 20, **NO_NORMALIZATION})
    trainer.train(700, callbacks=[lambda metrics, _: seen.append(metrics)])
    rewards = np.concat([rollout.reward for rollout in spy.rollouts])
    finished = rewards[:99].reshape(33, 3, 7).sum(1).ravel()
    for metrics in seen:
        assert metrics["mean_reward"] == pytest.approx(
            finished[: metrics["episodes"]][-100:].mean()
        )
    assert seen[-1]["episodes"] == 33 * 7


@pytest.mark.parametrize("gamma", [0.0, 0.9, 1.0])
def test_rewards_are_divided_by_the_rms_of_rewards_to_go(gamma):
    rewards = [3.0, -1.0, 0.0, 2.0, -40.0]
    env = Scripted(reward=lambda xp, time, action: xp.asarray(rewards)[time], length=5).make
    spy = Spy()
    # Batches of 3 steps cut the episodes, and three of them have ended after the fifth.
    Trainer(spy, env, config={"n_envs": 1, "n_steps": 3, "gamma": gamma}).train(15)
    to_go = [np.polyval(rewards[time:][::-1], gamma) for time in range(5)]
    scale = np.sqrt(np.mean(np.square(to_go)))
    assert spy.rollouts[-1].reward[:, 0] * scale == pytest.approx(rewards[2:], rel=1e-5)


@pytest.mark.slow
def test_lazy_and_bulk_resets_give_the_same_rollout(monkeypatch):
    def first_rollout():
        spy = Spy()
        Trainer(spy, CostEnv(), config={"n_steps": 8}).train(1)
        return spy.rollouts[0].observation[0]

    in_bulk = first_rollout()
    monkeypatch.setattr("policygrad.envs.jax.simulator.MAX_CHEAP_RESET_BYTES", 0)
    np.testing.assert_array_equal(first_rollout(), in_bulk)
