"""The steps that `Trainer.train` takes, against closed-form gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from support import (
    Scripted,
)

from policygrad import Trainer

BIAS, WEIGHT, TABLE = (f"policy/network/{x}" for x in ("layers/0/bias", "layers/0/weight", "table"))
GAMMA = 0.5
pytestmark = pytest.mark.optimized


class StopOrGo:
    """Stopping at once earns 1. Going on earns 0, then 2 for stopping or 6 for going on."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)
    max_episode_steps = 2

    def reset(self, key):
        return jnp.int32(0), 0

    def step(self, key, state, action):
        reward = jnp.array([[1.0, 0.0], [2.0, 6.0]])[state, action]
        return jnp.int32(1), 1, reward, (state == 1) | (action == 0), False


def compute_true_gradient(weights):
    def objective(table):
        first, second = jax.nn.softmax(table + weights[BIAS])
        return first[0] + first[1] * GAMMA * (2 * second[0] + 6 * second[1])

    return np.asarray(jax.grad(objective)(jnp.asarray(weights[TABLE])))


def estimate_mean_step(algorithm, **overrides):
    """The mean of 30,000 estimates from four episodes each, its standard error, and the truth."""
    rate = 1e-6
    n_calls = 10
    config = {
        "gamma": GAMMA,
        "learning_rate": rate,
        "hidden_sizes": [],
        "n_envs": 2,
        "n_episodes": 4,
    }
    config |= {"average": "episodes", "discount_gradient": True} | overrides
    trainer = Trainer(algorithm, StopOrGo(), preset="textbook", config=config)
    first = trainer.weights
    estimates = []
    updates = 0
    for _ in range(n_calls):
        before = trainer.weights[TABLE]
        updates_before = updates
        updates = trainer.train(18_000)["updates"]
        estimates.append((trainer.weights[TABLE] - before) / rate / (updates - updates_before))
    return (
        np.mean(estimates, 0),
        np.std(estimates, 0).max() / n_calls**0.5,
        compute_true_gradient(first),
    )


class ShortRecall:
    """A cue, then two blanks. The last action earns 1 if it is the cue."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)
    max_episode_steps = 3

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 2)
        return (cue, jnp.int32(0)), cue

    def step(self, key, state, action):
        cue, time = state
        return (cue, time + 1), 2, (time == 2) & (action == cue), time == 2, False


def compute_recall_probability(weights):
    """By a GRU that is written out here."""
    table, bias, recurrent, read, offset = (
        weights[f"policy/network/{name}"]
        for name in (
            *("encoder/table", "encoder/layers/0/bias", "cell/weight"),
            *("decoder/layers/0/weight", "decoder/layers/0/bias"),
        )
    )
    total = 0.0
    for cue in 0, 1:
        state = jnp.zeros(2)
        for observation in cue, 2, 2:
            x = (table[observation] + bias).reshape(3, 2)
            y = (state @ recurrent).reshape(3, 2)
            reset, keep = jax.nn.sigmoid(x[:2] + y[:2])
            state = keep * state + (1 - keep) * jnp.tanh(x[2] + reset * y[2])
        total += jax.nn.softmax(state @ read + offset)[cue] / 2
    return total


@pytest.mark.parametrize(
    ("algorithm", "config"),
    [
        ("reinforce", {}),
        ("reinforce", {"reward_to_go": False}),
        ("vpg", {"baseline": "mean"}),
        ("vpg", {"vf_learning_rate": 0.1}),
    ],
)
def test_mean_gradient_equals_the_closed_form(algorithm, config):
    mean, error, exact = estimate_mean_step(algorithm, **config)
    assert error < 0.004
    np.testing.assert_allclose(mean, exact, atol=0.012)


def test_later_steps_are_overweighted_without_discount_gradient():
    mean, _, exact = estimate_mean_step("reinforce", discount_gradient=False)
    np.testing.assert_allclose(mean, exact * [[1], [1 / GAMMA]], atol=0.015)


@pytest.mark.quick
def test_textbook_step_equals_a_hand_computation():
    actions = []

    def reward(xp, time, action):
        actions.append(int(action))
        return 1.0 + 2 * action

    env = Scripted(lambda xp, time: time + 1.0, reward, length=3)
    config = {"gamma": 0.9, "learning_rate": 0.1, "hidden_sizes": [], "n_envs": 1, "n_episodes": 2}
    trainer = Trainer("reinforce", env.make, preset="textbook", config=config)
    before = trainer.weights
    trainer.train(1)

    weight_gradient = np.zeros((1, 2))
    bias_gradient = np.zeros(2)
    for episode in np.reshape(actions, (2, 3)):
        for time, action in enumerate(episode):
            to_go = sum(0.9**k * (1 + 2 * a) for k, a in enumerate(episode[time:]))
            odds = np.exp((time + 1) * before[WEIGHT][0] + before[BIAS])
            score = np.eye(2)[action] - odds / odds.sum()
            weight_gradient += (time + 1) * score * to_go / 2
            bias_gradient += score * to_go / 2
    np.testing.assert_allclose(
        trainer.weights[WEIGHT], before[WEIGHT] + 0.1 * weight_gradient, atol=1e-6
    )
    np.testing.assert_allclose(trainer.weights[BIAS], before[BIAS] + 0.1 * bias_gradient, atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "overrides"),
    [("reinforce", {"n_episodes": 80}), ("a2c", {"n_steps": 30, "memory_window": 6})],
)
@pytest.mark.default_cases("a2c-overrides1")
def test_mean_gradient_through_a_gru_equals_the_exact_one(algorithm, overrides):
    rate = 1e-4
    config = {"memory": "gru", "memory_size": 2, "hidden_sizes": [], "gamma": 1.0}
    config |= {"learning_rate": rate, "optimizer": "sgd"} | overrides
    trainer = Trainer(algorithm, ShortRecall(), preset="textbook", config=config)
    rng = np.random.default_rng(4)
    names = sorted(name for name in trainer.weights if name.startswith("policy"))
    first = {k: rng.normal(size=trainer.weights[k].shape).astype(np.float32) for k in names}
    first["policy/network/encoder/layers/0/bias"][2:4] = 2  # the gate that keeps the cue
    first["policy/network/encoder/table"][:, 2:4] = [[-2], [-2], [0]]
    trainer.set_weights(first)
    n_updates = trainer.train(240 * 500)["updates"]
    per_episode = 3 if algorithm == "a2c" else 1  # which averages over steps
    actual = {k: (trainer.weights[k] - first[k]) / rate / n_updates * per_episode for k in names}
    exact = jax.grad(compute_recall_probability)(first)
    assert np.abs(exact["policy/network/encoder/table"][:2]).max() > 0.04  # the cue's own rows
    for name in names:
        np.testing.assert_allclose(actual[name], exact[name], atol=0.01, err_msg=name)
