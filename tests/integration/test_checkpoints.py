"""Saving and loading an agent."""

import errno
import json
import sys

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from support import (
    NO_NORMALIZATION,
    Scripted,
    Spy,
    create_small_config,
    have_same_weights,
    run_python,
)

from policygrad import InputError, StorageError, Trainer


@pytest.fixture(scope="module")
def trained():
    trainer = Trainer("ppo", "CartPole-v1", config=create_small_config("ppo"))
    trainer.train(500)
    return trainer


@pytest.fixture
def path(trained, tmp_path):
    trained.save(tmp_path / "agent.safetensors")
    return tmp_path / "agent.safetensors"


def edit_metadata(path, change):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = json.loads(file.metadata()["policygrad"])
    change(metadata)
    tensors = safetensors.numpy.load(path.read_bytes())
    safetensors.numpy.save_file(tensors, path, {"policygrad": json.dumps(metadata)})


def test_checkpoint_predicts_in_a_process_without_the_env(tmp_path):
    env = Scripted(
        lambda xp, time: 1000.0 + time, lambda xp, time, action: 1.0 * (action == time), length=2
    )
    trainer = Trainer("ppo", env.make, config=create_small_config("ppo", learning_rate=0.01))
    trainer.train(2000)
    trainer.save(tmp_path / "agent.safetensors")
    code = """
        from policygrad import InputError, Trainer
        trainer = Trainer.from_checkpoint("agent.safetensors")
        print(trainer.predict([[1000], [1001]]), trainer.value([1000]))
        try:
            trainer.train(1)
        except InputError as error:
            print(error)
    """
    first, second = run_python(tmp_path, code).stdout.splitlines()
    assert first == f"[0 1] {trainer.value([1000])}"
    assert "env=" in second


def test_host_env_gets_new_episodes_after_a_load(tmp_path):
    spy = Spy()
    trainer = Trainer(spy, "CartPole-v1", compiled=False, config={**NO_NORMALIZATION, "n_steps": 4})
    trainer.train(1)
    trainer.save(tmp_path / "agent.safetensors")
    with pytest.raises(InputError, match="Pass algorithm= again"):
        Trainer.from_checkpoint(tmp_path / "agent.safetensors")
    Trainer.from_checkpoint(tmp_path / "agent.safetensors", algorithm=spy).train(1)
    starts = np.concat([rollout.observation[0][0, :, 0] for rollout in spy.rollouts])
    assert len(set(starts)) == 16


def test_custom_parts_and_env_keys_resume_exactly(tmp_path):
    class Keyed(Scripted):
        def reset(self, key):
            return key, jnp.zeros(1)

        def step(self, key, state, action):
            kept, used = jax.random.split(state)
            return (
                kept,
                jax.random.normal(used, (1,)),
                jax.random.poisson(key, 1.0 + action),
                False,
                False,
            )

    parts = {"policy": lambda key: eqx.nn.MLP(1, 2, 4, 1, key=key), "optimizer": optax.adamw}
    whole = Trainer("a2c", Keyed(), config=create_small_config("a2c"), **parts)
    whole.train(128)
    whole.save(tmp_path / "agent.safetensors")
    whole.train(128)
    with pytest.raises(InputError, match="Pass optimizer= and policy= again"):
        Trainer.from_checkpoint(tmp_path / "agent.safetensors")
    with pytest.raises(InputError, match="does not fit"):
        Trainer.from_checkpoint(tmp_path / "agent.safetensors", **parts | {"optimizer": optax.sgd})
    loaded = Trainer.from_checkpoint(tmp_path / "agent.safetensors", Keyed(), **parts)
    loaded.train(128)
    assert have_same_weights(whole, loaded)


def test_config_overrides_the_stored_settings(trained, path):
    loaded = Trainer.from_checkpoint(path, config={"learning_rate": 0.0, "n_envs": 2})
    assert loaded.train(1)["timesteps"] == trained.timesteps + 32
    assert have_same_weights(loaded, trained)


def test_weights_only_starts_another_algorithm_from_the_networks(trained, path):
    loaded = Trainer.from_checkpoint(path, weights_only=True, algorithm="trpo", seed=5)
    assert (loaded.timesteps, loaded.config.hidden_sizes, loaded.config.cg_steps) == (0, (8,), 10)
    assert loaded.value(np.ones(4)) == trained.value(np.ones(4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": {"activation": "relu"}}, "activation cannot change"),
        ({"config": {"optimizer": "sgd"}}, "weights_only=True"),
        ({"algorithm": "vpg"}, "weights_only=True"),
        ({"env": "Acrobot-v1"}, "its observation space is"),
    ],
)
def test_argument_that_contradicts_the_checkpoint_is_refused(path, options, message):
    with pytest.raises(InputError, match=message):
        Trainer.from_checkpoint(path, **options)


def test_load_recreates_the_env_exactly_or_raises(tmp_path):
    path = tmp_path / "agent.safetensors"
    kwargs = {"max_episode_steps": 3}
    Trainer("ppo", "CartPole-v1", env_kwargs=kwargs).save(path)
    assert Trainer.from_checkpoint(path).evaluate(2)["lengths"] == [3, 3]
    Trainer("ppo", "CartPole-v1", wrappers=[gym.wrappers.FlattenObservation]).save(path)
    with pytest.raises(InputError, match="with its wrappers"):
        Trainer.from_checkpoint(path).evaluate(2)


def test_load_imports_no_module_that_the_file_names(path, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    edit_metadata(path, lambda metadata: metadata["env"].update(id="planted:CartPole-v1"))
    with pytest.raises(InputError, match="Pass it again"):
        Trainer.from_checkpoint(path).evaluate()
    assert "planted" not in sys.modules


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format=4), "format 4.*Upgrade"),
        (lambda m: m.update(timesteps=-1), "damaged: timesteps"),
        (lambda m: m.update(algorithm="os.system"), "unknown algorithm"),
        (lambda m: m.pop("env"), "damaged: env"),
        (lambda m: m["config"].update(hidden_sizes=[65_536] * 64), "does not fit"),
        (lambda m: m["config"].update(n_envs=10**12), "damaged: n_envs"),
        (lambda m: m["observation_space"].update(shape=[10**6] * 2), "declares a space"),
        (lambda m: m["action_space"].update(type="Evil"), "spaces cannot be read"),
    ],
)
def test_invalid_metadata_is_refused(path, change, message):
    edit_metadata(path, change)
    with pytest.raises(InputError, match=message):
        Trainer.from_checkpoint(path)


def test_damaged_or_foreign_file_is_refused(path):
    data = path.read_bytes()
    for content, message in [
        (b"", "truncated"),
        (data[:100], "truncated"),
        (data[:-1], "truncated"),
        (b"PK\x03\x04" + data, "not a policygrad checkpoint"),
        (safetensors.numpy.save({"x": np.zeros(1)}), "not a policygrad checkpoint"),
        (data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            Trainer.from_checkpoint(path)
    with pytest.raises(InputError, match="no checkpoint"):
        Trainer.from_checkpoint(path.with_name("absent"))


def test_full_disk_leaves_the_earlier_checkpoint_intact(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(
        StorageError, match=r"No space left on device\. What it held before is intact"
    ):
        Trainer("vpg", "CartPole-v1").save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_env_kwargs_are_restored_unless_too_large(tmp_path):
    path = tmp_path / "agent.safetensors"
    name = "gymnasium.envs.classic_control:PendulumEnv"
    Trainer("ppo", name, env_kwargs={"g": 3.0}).save(path)
    loaded = Trainer.from_checkpoint(path, gym.envs.classic_control.PendulumEnv)
    assert loaded.call_envs("get_wrapper_attr", "g") == [3.0] * 8
    Trainer("ppo", name, env_kwargs={"g": [0.5] * 10**6}).save(path)
    assert Trainer.from_checkpoint(path).predict(np.zeros(3)).shape == (1,)
    with pytest.raises(InputError, match="with its env_kwargs"):
        Trainer.from_checkpoint(path, name)


def test_returns_restart_on_another_env(path):
    trainer = Trainer.from_checkpoint(path, lambda: gym.make("CartPole-v1", max_episode_steps=2))
    assert trainer.train(1)["mean_reward"] == 2


def test_set_weights_replaces_an_array_of_the_same_shape():
    trainer = Trainer("ppo", "CartPole-v1", config={"hidden_sizes": []})
    trainer.set_weights({"policy/network/layers/0/bias": np.log([1, 3])})
    assert trainer.action_probabilities(np.zeros(4)) == pytest.approx([0.25, 0.75])
    with pytest.raises(InputError, match=r"expected \(2,\)"):
        trainer.set_weights({"policy/network/layers/0/bias": [1]})


def test_missing_setting_takes_its_neutral_default(tmp_path):
    trainer = Trainer("ppo", "Pendulum-v1")
    path = tmp_path / "agent.safetensors"
    trainer.save(path)
    assert Trainer.from_checkpoint(path).config == trainer.config
    edit_metadata(path, lambda metadata: metadata["config"].pop("vf_rate_factor"))
    assert Trainer.from_checkpoint(path).config.vf_rate_factor == 1 < trainer.config.vf_rate_factor


def test_env_kwargs_override_the_stored_ones(tmp_path):
    kwargs = {"is_slippery": False, "max_episode_steps": 50}
    Trainer("ppo", "FrozenLake-v1", env_kwargs=kwargs, compiled=False).save(tmp_path / "agent")
    for env in None, "FrozenLake-v1":
        loaded = Trainer.from_checkpoint(
            tmp_path / "agent", env, env_kwargs={"max_episode_steps": 60}
        )
        spec = loaded.call_envs("get_wrapper_attr", "spec")[0]
        assert (spec.kwargs["is_slippery"], spec.max_episode_steps) == (False, 60)
