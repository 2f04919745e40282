"""Custom networks, optimisers and losses work, load as trained, or are refused."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces
from support import (
    NO_NORMALIZATION,
    Sampled,
    Scripted,
    compute_max_difference,
    create_small_config,
    have_same_weights,
)

from policygrad import Algorithm, Config, InputError, Trainer

ENV = Scripted(lambda xp, time: time, lambda xp, time, action: 1.0 * action, length=4)


class Pruned(eqx.Module):
    weight: jax.Array
    kept: jax.Array
    gain: float = eqx.field(static=True)

    def __init__(self, key, dtype=np.float32, gain=1.0):
        self.weight = np.random.default_rng(0).normal(size=(16, 2)).astype(dtype)
        self.kept = jax.random.bernoulli(key, 0.5, (16, 2))
        self.gain = gain

    def __call__(self, observation):
        return self.gain * (self.weight * self.kept).sum(0) * (1 + observation[0])


def measure_step_sizes(optimizer, rate, n_updates=4):
    config = create_small_config("a2c", learning_rate=rate)
    trainer = Trainer("a2c", ENV, config=config, optimizer=optimizer)
    sizes = []
    for _ in range(n_updates):
        before = trainer.weights
        trainer.train(1)
        sizes.append(compute_max_difference(before, trainer))
    return sizes


class Custom(Algorithm):
    name = "custom"

    class config_class(Config):
        n_steps: int | None = None
        n_episodes: int | None = None

    def __init__(self, function):
        self.function = function
        self.memory = {"beta": 1.0}

    def update(self, config, agent, rollout, key):
        return agent, self.function(self, agent, rollout, key)


def train_custom_update(function, **batch):
    env = Scripted(reward=lambda xp, time, action: 1.0 * time, length=176)
    return Trainer(Custom(function), env, config={**NO_NORMALIZATION, "n_envs": 1, **batch}).train(
        1
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, jnp.bfloat16])
@pytest.mark.default_cases("float64")
def test_module_loads_with_its_stored_constants_in_any_precision(dtype, tmp_path):
    path = tmp_path / "agent.safetensors"
    trainer = Trainer(
        "a2c", ENV, config=create_small_config("a2c"), policy=lambda key: Pruned(key, dtype)
    )
    before = trainer.weights
    trainer.train(200)
    trainer.save(path)
    assert not have_same_weights(before, trainer)
    other = Pruned(jax.random.key(99), dtype)
    for options in {}, {"weights_only": True, "seed": 5}:
        loaded = Trainer.from_checkpoint(path, policy=other, **options)
        assert loaded.action_probabilities([1.0])[0] == trainer.action_probabilities([1.0])[0]
    with pytest.raises(InputError, match="outputs differ from the saved ones"):
        Trainer.from_checkpoint(path, policy=Pruned(jax.random.key(0), dtype, gain=2.0))


def test_shared_weight_array_is_refused():
    torso = eqx.nn.Linear(1, 4, key=jax.random.key(0))
    policy, critic = (
        eqx.nn.Sequential([torso, eqx.nn.Linear(4, size, key=jax.random.key(1))]) for size in (2, 1)
    )
    with pytest.raises(InputError, match="are one array"):
        Trainer("ppo", ENV, policy=policy, critic=critic)


@pytest.mark.parametrize("optimizer", [optax.rprop, optax.inject_hyperparams(optax.adam)])
@pytest.mark.default_cases("rprop")
def test_optimizer_that_stores_its_rate_follows_a_schedule(optimizer):
    assert 0.5e-4 < max(measure_step_sizes(optimizer, 1e-4)) < 2e-4
    falling = {"start": 1e-2, "end": 1e-5, "steps": 64}
    assert 0 < measure_step_sizes(optimizer, falling)[-1] < 3e-5


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda rate: optax.MultiSteps(optax.adam(rate), 2),
        optax.MultiSteps(optax.adam(1e-3), 2),
        lambda rate: optax.noisy_sgd(rate, key=0),
        lambda rate: optax.chain(optax.adam(rate), optax.contrib.reduce_on_plateau()),
        lambda rate: optax.adam(rate, mu_dtype=jnp.bfloat16),
    ],
)
@pytest.mark.default_cases("optimizer1")
def test_other_optimizers_train_and_resume(optimizer, tmp_path):
    trainer = Trainer("a2c", ENV, config=create_small_config("a2c"), optimizer=optimizer)
    before = trainer.weights
    trainer.train(64)
    trainer.save(tmp_path / "agent")
    loaded = Trainer.from_checkpoint(tmp_path / "agent", ENV, optimizer=optimizer)
    for each in trainer, loaded:
        each.train(192)
    assert have_same_weights(trainer, loaded)
    assert not have_same_weights(before, trainer)


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (optax.lbfgs, "no function for a line search"),
        (optax.scale_by_adam, "steps up the loss"),
        (
            lambda rate: optax.adam(optax.warmup_cosine_decay_schedule(0.0, rate, 10, 100)),
            "as a Python number",
        ),
    ],
)
def test_invalid_optimizer_is_refused_at_construction(optimizer, message):
    with pytest.raises(InputError, match=message):
        Trainer("a2c", ENV, optimizer=optimizer)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda self, *_: vars(self).update(beta=2.0) or {}, r"sets self\.beta.*belongs in"),
        (lambda self, *_: self.memory.update(beta=2.0) or {}, r"sets self\.memory"),
        *[
            (lambda *_, x=x: {x: 1.0}, "that name is reserved")
            for x in ("timesteps", "mean_reward", "_x")
        ],
    ],
)
def test_update_with_side_effects_or_reserved_metrics_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        train_custom_update(function, n_steps=4)


@pytest.mark.parametrize("algorithm", ["reinforce", "ppo", "trpo"])
@pytest.mark.default_cases("ppo")
def test_extra_loss_changes_the_policy(algorithm):
    def prefer_zero(policy, steps):
        return -5 * policy(steps.observation).log_prob(0 * steps.action)

    env = Scripted(reward=lambda xp, time, action: 1.0 * action, length=1)
    trainer = Trainer(algorithm, env, config=create_small_config(algorithm), extra_loss=prefer_zero)
    trainer.train(4000)
    assert trainer.action_probabilities([1.0])[0] > 0.52


def test_module_gets_nested_observations_and_may_output_log_std():
    class Reader(eqx.Module):
        scale: jax.Array

        def __call__(self, observation):
            assert observation["kind"].shape == (3,)
            return self.scale * jax.numpy.stack(
                [observation["kind"][2], observation["image"].mean()]
            )

    observation = spaces.Dict(
        kind=spaces.Discrete(3, start=1), image=spaces.Box(0, 255, (8, 8), np.uint8)
    )
    policy = Reader(jax.numpy.ones(2))
    optimizer = optax.sgd(0.0)
    trainer = Trainer(
        "a2c",
        lambda: Sampled(observation, spaces.Box(-1, 1)),
        config=create_small_config("a2c"),
        policy=policy,
        optimizer=optimizer,
    )
    trainer.train(1)
    pi = trainer.action_probabilities({"kind": 3, "image": np.full((8, 8), 255)})
    assert (pi["mean"][0], pi["std"][0]) == pytest.approx((1, np.e))


def test_mismatched_parts_are_refused():
    def linear(inputs, outputs):
        return eqx.nn.Linear(inputs, outputs, key=jax.random.key(0))

    for algorithm, options, message in [
        ("ppo", {"policy": linear(4, 3)}, "gives 3 outputs; expected 2"),
        ("ppo", {"critic": linear(5, 1)}, r"one observation, of shape \(4,\)"),
        ("ppo", {"policy": "MlpPolicy"}, "must be an Equinox module"),
        ("ppo", {"optimizer": optax.adam(1e-3), "config": {"learning_rate": 1e-3}}, "its own rate"),
        ("reinforce", {"critic": linear(4, 1)}, "use no critic"),
    ]:
        with pytest.raises(InputError, match=message):
            Trainer(algorithm, "CartPole-v1", **options)
