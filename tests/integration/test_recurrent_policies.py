"""Recurrent networks, with each other feature."""

import copy
import runpy

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from support import (
    EXAMPLES,
    NO_NORMALIZATION,
    Sampled,
    Spy,
    compute_max_difference,
    create_small_config,
    create_wrapped_vector_env,
    have_same_weights,
)

from policygrad import (
    A2C,
    InputError,
    PolicygradWarning,
    Trainer,
    as_gymnasium,
    compare,
    measure_gradients,
)
from policygrad.cli import main
from policygrad.maths import measures


class NoiseEnv:
    """Shows noise. An episode ends by chance, or at a time limit."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-np.inf, np.inf, (1,))
    max_episode_steps = 9

    def reset(self, key):
        return jnp.zeros(()), jax.random.normal(key, (2,))

    def step(self, key, state, action):
        observation = jax.random.normal(key, (3,))
        return state, observation[:2], 1.0, observation[2] > 1.4, False


class RatioSpy(Spy):
    def update(self, config, agent, rollout, key):
        minibatch = rollout.batch().shuffled(key, 1, 12).get(1)
        change = measures.policy_change(agent.policy.network, minibatch)
        return super().update(config, agent, rollout, key)[0], change


Recall, LeakySum = map(runpy.run_path(str(EXAMPLES / "memory.py")).get, ("Recall", "LeakySum"))
TINY = {"memory": "gru", "memory_size": 4}


class LearnedStart(eqx.Module):
    cell: eqx.nn.LSTMCell
    first: jax.Array

    def __init__(self, key):
        self.cell = eqx.nn.LSTMCell(4, 2, key=key)
        self.first = jnp.ones(2)

    def initial_carry(self):
        return self.first, jnp.zeros(2)

    def __call__(self, observation, carry):
        carry = self.cell(observation, carry)
        return carry[0], carry


@pytest.mark.parametrize(
    ("form", "config"),
    [
        ("compiled", {"n_steps": 7, "memory": "lstm", "memory_window": 4}),
        ("compiled", {"n_episodes": 7, "memory": "gru"}),
        ("gymnasium", {"n_episodes": 7, "memory": "gru"}),
        ("next-step", {"n_steps": 7, "memory": "lstm", "memory_window": 4}),
    ],
)
@pytest.mark.default_cases("next-step-config3")
def test_collection_training_and_predict_have_the_same_carries(form, config):
    """So the first ratio is 1, and a time limit is valued with the carry of its own episode."""
    custom = as_gymnasium(NoiseEnv())

    def make():
        copy = object.__new__(type(custom.env))  # each shares the compiled functions
        vars(copy).update(vars(custom.env))
        return gym.wrappers.TimeLimit(copy, 9)

    env = {"compiled": NoiseEnv(), "gymnasium": make}.get(form)
    env = env or create_wrapped_vector_env(make, 3, gym.vector.AutoresetMode.NEXT_STEP)
    config |= NO_NORMALIZATION | {
        "n_envs": 3,
        "memory_size": 6,
        "hidden_sizes": [],
        "initial_std": 0.01,
    }
    trainer = Trainer(spy := RatioSpy(), env, config=config)
    last = "policy/network/decoder/layers/0/weight"
    trainer.set_weights({last: 300 * trainer.weights[last]})
    for _ in range(6):
        assert trainer.train(1)["approx_kl"] < 1e-6
    errors = []
    n_time_limits = 0
    for env_index in range(3):
        is_start = True
        for rollout in spy.rollouts:
            for row in np.flatnonzero(rollout.real[:, env_index]):
                at = row, env_index
                observation = rollout.observation[0][at]
                mean = trainer.predict(observation, episode_start=is_start)
                errors.append(z := (rollout.action[at] - mean).item() / 0.01)
                log_prob = -(z**2) / 2 - np.log(0.01 * np.sqrt(2 * np.pi))
                assert rollout.log_prob[at] == pytest.approx(log_prob, abs=0.01)
                value = trainer.value(observation, episode_start=is_start)
                assert rollout.value[at] == pytest.approx(value, abs=1e-5)
                is_start = bool(rollout.done[at])
                if is_start and not rollout.terminated[at]:
                    n_time_limits += 1
                    value = trainer.value(rollout.next_observation[0][at], episode_start=False)
                    assert rollout.next_value[at] == pytest.approx(value, abs=1e-5)
    assert n_time_limits > 2
    assert np.abs(errors).max() < 4.5  # with another carry, the mean is dozens of stds away


def test_recurrent_run_resumes_exactly_in_mid_episode(tmp_path):
    config = create_small_config("ppo", **TINY, memory_window=8)
    path = tmp_path / "agent.safetensors"
    whole = Trainer("ppo", "Pendulum-v1", config=config)
    whole.train(128)
    whole.save(path)
    whole.train(128)
    resumed = Trainer.from_checkpoint(path)
    resumed.train(128)
    assert have_same_weights(whole, resumed)
    assert not any(name.startswith("memory") for name in whole.weights)
    assert not Trainer.from_checkpoint(path, config={"n_envs": 2}).runner.state.policy_carry.any()
    other = Trainer.from_checkpoint(path, algorithm="reinforce", weights_only=True)
    assert other.evaluate(2) == Trainer.from_checkpoint(path).evaluate(2)
    with pytest.raises(InputError, match="memory cannot change"):
        Trainer.from_checkpoint(path, config={"memory": "lstm"})


def test_workers_and_evaluation_keep_the_same_carries():
    config = create_small_config("a2c", memory="lstm", memory_size=4, shared_torso=True)
    options = {"config": config, "compiled": False, "env_kwargs": {"max_episode_steps": 11}}
    alone = Trainer("a2c", "Pendulum-v1", **options)
    with Trainer("a2c", "Pendulum-v1", n_workers=2, **options) as shared:
        for trainer in alone, shared:
            trainer.train(256)
        assert have_same_weights(alone, shared)

    steps = []

    class StepRecorder(gym.Wrapper):
        def reset(self, **options):
            self.policy_inputs, info = super().reset(**options)
            self.is_start = True
            return self.policy_inputs, info

        def step(self, action):
            steps.append((self.policy_inputs, self.is_start, action.copy()))
            self.policy_inputs, *rest = super().step(action)
            self.is_start = False
            return self.policy_inputs, *rest

    alone.evaluate(3, env=StepRecorder(gym.make("Pendulum-v1", max_episode_steps=11)))
    assert len(steps) == 33
    for observation, is_start, action in steps:
        assert alone.predict(observation, episode_start=is_start) == pytest.approx(action, abs=1e-6)


@pytest.mark.slow
def test_several_devices_take_the_same_recurrent_step():
    config = create_small_config("a2c", **TINY, memory_window=4, optimizer="sgd", learning_rate=0.1)
    one, two = (Trainer("a2c", "CartPole-v1", config=config, n_devices=n) for n in (1, 2))
    before = one.weights
    for trainer in one, two:
        trainer.train(128)
    assert compute_max_difference(one, two) < 1e-5 < 1e-3 < compute_max_difference(one, before)


@pytest.mark.parametrize("memory", ["gru", "lstm"])
@pytest.mark.default_cases("lstm")
def test_onnx_takes_and_returns_the_carry(memory, tmp_path):
    observation = spaces.Dict(
        image=spaces.Box(0, 255, (8, 8, 3), np.uint8),
        kind=spaces.Discrete(3),
        codes=spaces.Box(0, 9, (3, 2), np.uint8),
        action_mask=spaces.Box(np.array([1, 0, 0]), 1, dtype=np.int8),
    )
    actions = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))])
    config = create_small_config("a2c", memory=memory, memory_size=4)
    trainer = Trainer("a2c", lambda: Sampled(copy.deepcopy(observation), actions), config=config)
    assert trainer.config.decorrelate_obs
    trainer.train(128 if memory == "gru" else 0)
    trainer.save(tmp_path / "agent.safetensors")
    Trainer.from_checkpoint(tmp_path / "agent.safetensors").export_onnx(tmp_path / "agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    many = gym.vector.utils.batch_space(observation, 5)
    carry = np.zeros((5, 4 + 4 * (memory == "lstm")))
    many.seed(0)
    for step in range(6):
        batch = many.sample()
        starts = (step == 0) | (np.arange(5) == step)
        inputs = {f"observation.{key}": x for key, x in batch.items()}
        inputs["carry"] = np.where(starts[:, None], 0, carry).astype(np.float32)
        choice, numbers, carry = session.run(["action.0", "action.1", "next_carry"], inputs)
        expected = trainer.predict(batch, episode_start=starts)
        assert choice.tolist() == expected[0].tolist()
        assert batch["action_mask"][np.arange(5), choice].all()
        np.testing.assert_allclose(numbers, expected[1], atol=1e-6)


def test_method_that_missed_a_step_raises():
    trainer = Trainer("a2c", "CartPole-v1", config=TINY)
    with pytest.raises(InputError, match="Pass episode_start=True"):
        trainer.predict([0, 0, 0, 0])
    with pytest.raises(InputError, match="Begin with episode_start=True"):
        trainer.predict([0, 0, 0, 0], episode_start=False)

    def probabilities(every):
        for step in range(7):
            trainer.predict([1, 0, 0, 0], episode_start=step == 0)
            if step % every == 0:
                last = trainer.action_probabilities([1, 0, 0, 0], episode_start=step == 0)
        return last.tolist()

    assert probabilities(1) == probabilities(3) != probabilities(5)
    with pytest.raises(InputError, match="Call value on every step"):
        trainer.value([1, 0, 0, 0], episode_start=False)


@pytest.mark.slow
def test_custom_module_gets_its_carry_and_learns_its_initial_carry(tmp_path):
    module = LearnedStart(jax.random.key(0))
    config = create_small_config("trpo", normalize_obs=False)
    trainer = Trainer("trpo", "CartPole-v1", policy=module, config=config, compiled=False)
    assert trainer.config.memory == "gru"  # for the critic
    carry = module.initial_carry()
    episode = np.random.default_rng(0).normal(size=(3, 4))
    for step, observation in enumerate(episode):
        logits, carry = module(jnp.asarray(observation), carry)
        actual = trainer.action_probabilities(observation, episode_start=step == 0)
        np.testing.assert_allclose(actual, jax.nn.softmax(logits), atol=1e-6)
    assert 0 < trainer.train(128)["approx_kl"] <= 0.01
    assert (trainer.weights["policy/network/weights/first"] != 1).all()
    trainer.save(path := tmp_path / "agent.safetensors")
    assert Trainer.from_checkpoint(path, policy=module).evaluate(2) == trainer.evaluate(2)


def test_invalid_recurrent_module_is_refused():
    class CarryOmitted(LeakySum):
        def __call__(self, observation, carry):
            return super().__call__(observation, carry)[0]

    with pytest.raises(InputError, match=r"must return \(outputs, carry\)"):
        Trainer("ppo", Recall(), policy=CarryOmitted)

    class Whole(LeakySum):
        def initial_carry(self):
            return jnp.array([0] * 16)

    with pytest.raises(InputError, match="Start with floats"):
        Trainer("ppo", Recall(), policy=Whole)
    with pytest.raises(InputError, match=r"initial_carry\(\) method too"):
        Trainer("ppo", Recall(), policy=lambda key: eqx.nn.GRUCell(4, 2, key=key))
    with pytest.raises(InputError, match="your policy is not recurrent"):
        Trainer("ppo", Recall(), policy=lambda key: eqx.nn.Linear(4, 2, key=key), config=TINY)
    trainer = Trainer("ppo", Recall(), policy=LeakySum, config={"memory": None})
    with pytest.warns(PolicygradWarning, match="does not see the episode's history"):
        trainer.train(0)


@pytest.mark.parametrize(
    ("algorithm", "config", "words"),
    [
        ("ppo", {"memory_size": 8}, "memory is not set"),
        ("ppo", {"memory_window": 8}, "memory is not set"),
        ("reinforce", {"memory": "gru", "memory_window": 8}, "each whole episode"),
        ("ppo", {"memory": "rnn"}, "'gru' or 'lstm'"),
        ("ppo", {"decorrelate_obs": True, "normalize_obs": False}, "normalize_obs is off"),
        ("ppo", {"use_lstm": True}, "that is 'memory'"),
    ],
)
def test_recurrent_setting_without_effect_is_refused(algorithm, config, words):
    with pytest.raises(InputError, match=words):
        Trainer(algorithm, "CartPole-v1", config=config)


@pytest.mark.slow
def test_extra_critic_has_a_separate_carry():
    custom = runpy.run_path(str(EXAMPLES / "lagrangian.py"))
    trainer = Trainer(
        custom["Lagrangian"], custom["Speeding"](), config=create_small_config("ppo", **TINY)
    )
    name = "extras/cost_critic/network/cell/weight"
    before = trainer.weights[name]
    trainer.train(128)
    carries = trainer.runner.state.unpack().carries
    assert len({x.tobytes() for x in carries.values() if x.any()}) == 3
    assert (trainer.weights[name] != before).all()


@pytest.mark.slow
def test_loss_that_ends_in_a_mean_keeps_its_gradient_through_time():
    def trained(algorithm, pool):
        def extra_loss(policy, steps):
            return pool(policy(steps.observation, steps.mask).logits[:, 0, 0])

        config = create_small_config(algorithm, **TINY, optimizer="sgd", learning_rate=0.1)
        trainer = Trainer(algorithm, "CartPole-v1", config=config, extra_loss=extra_loss)
        trainer.train(1)
        return trainer

    assert compute_max_difference(trained("a2c", jnp.mean), trained("a2c", lambda x: x)) < 1e-7
    with pytest.raises(InputError, match="Remove the mean"):
        trained("reinforce", jnp.mean)


@pytest.mark.parametrize(
    "change",
    [
        lambda observation: tuple(2 * x for x in observation),
        lambda observation: jax.tree.map(lambda x: 2 * x, observation),
        lambda observation: observation.with_arrays(observation[0]),
    ],
)
def test_observation_without_its_history_is_refused(change):
    def extra_loss(policy, steps):
        return policy(change(steps.observation)).entropy()

    with pytest.raises(InputError, match="with_arrays"):
        Trainer(
            "a2c", "CartPole-v1", config=create_small_config("a2c", **TINY), extra_loss=extra_loss
        ).train(1)


@pytest.mark.slow
def test_cli_study_and_gradient_lab_accept_memory(tmp_path, capsys):
    run = str(tmp_path / "run")
    flags = "--memory GRU --memory-size 4 --hidden-sizes 8 --n-envs 4"
    main(["train", "a2c", "CartPole-v1", "--run-dir", run, "--total-timesteps=64", *flags.split()])
    main(["play", run, "--gif", str(tmp_path / "play.gif")])
    assert "Episode 1: return" in capsys.readouterr().out
    config = {"hidden_sizes": [8], "n_envs": 4, **TINY}
    options = {"total_timesteps": 64, "seeds": 2, "eval_episodes": 3, "eval_seed": 0}
    study = compare("a2c", "CartPole-v1", config=config, n_jobs=1, **options)
    assert study.entries[0].scores[0] == Trainer.from_checkpoint(run).evaluate(3)["mean_reward"]
    lab = measure_gradients(
        "CartPole-v1", run, batch_sizes=[2], lambdas=[], n_batches=4, algorithm=A2C
    )
    assert all(0 < row["variance"] < np.inf for row in lab.rows)
