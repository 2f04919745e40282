"""A policy without its trainer: frozen, as a JAX function, and exported."""

import json
import pickle
import shutil
import subprocess
import venv
from pathlib import Path

import equinox as eqx
import gymnasium as gym
import jax
import numpy as np
import onnxruntime
import pytest
import safetensors
from gymnasium import spaces
from support import DATA, Sampled, Scripted, create_small_config

import policygrad
from policygrad import InputError, Trainer, load_policy

OBSERVATIONS = spaces.Dict(
    image=spaces.Box(0, 255, (8, 8), np.uint8),
    kind=spaces.Discrete(3, start=1),
    numbers=spaces.Box(1e3, 2e3, (2, 2)),
    secret=spaces.Box(0, 1, (1,)),
)
ACTIONS = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(5, 9, (2,))])
CONFIGS = {
    "stacked": {"frame_stack": 2, "activation": "elu", "shared_torso": True},
    "lstm": {"memory": "lstm", "memory_size": 3, "decorrelate_obs": True},
    "squashed": {"action_distribution": "squashed", "layer_norm": True},
    "beta": {"action_distribution": "beta", "layer_norm": True, "activation": "relu"},
}


def assert_close(first, second):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 2e-4, 1e-5), first, second)


@pytest.fixture(scope="module", params=CONFIGS)
def trainer(request):
    config = create_small_config("a2c", learning_rate=0.05, policy_inputs="image,kind,numbers")
    trainer = Trainer(
        "a2c", lambda: Sampled(OBSERVATIONS, ACTIONS), config=config | CONFIGS[request.param]
    )
    trainer.train(256)
    return trainer


def sample_episode(length=4):
    OBSERVATIONS.seed(0)
    return [(OBSERVATIONS.sample(), step == 0) for step in range(length)]


class Match(gym.Env):
    """Earns 1 for repeating what an opponent with a history does."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, opponent):
        self.opponent = opponent.copy()

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        reference = self.opponent.predict([1.0], episode_start=self.time == 0)
        self.time += 1
        info = {"theirs": reference}
        return 0, float(action == reference), self.time == 2, False, info


class OpponentEnv(Scripted):
    def __init__(self, opponent):
        super().__init__(length=1)
        self.env_params = opponent

    def step(self, key, time, action):
        _, reference = self.env_params({}, [1.0])
        return time, jax.numpy.ones(1), 1.0 * reference, True, False


def create_constant_policy(action, **config):
    trainer = Trainer("a2c", Scripted(length=2).make, config=create_small_config("a2c", **config))
    trainer.set_weights({"policy/network/layers/1/bias": 9 * np.eye(2)[action]})
    return trainer.frozen_policy()


@pytest.mark.default_cases("lstm", "beta")
def test_frozen_jax_and_exported_policies_act_as_the_trainer(trainer, tmp_path):
    trainer.save(tmp_path / "agent.safetensors")
    trainer.export_jax(tmp_path / "agent.jax")
    trainer.export_jax(tmp_path / "agent.jax")  # which replaces its own kind
    loaded = load_policy(tmp_path / "agent.safetensors")
    frozen = trainer.frozen_policy()
    forms = [loaded, pickle.loads(pickle.dumps(frozen))]
    function = frozen.jax_policy()
    exported = jax.export.deserialize(bytearray((tmp_path / "agent.jax").read_bytes()))
    carry = function.initial_carry()
    carries = jax.tree.map(lambda x: x[None], carry)
    for observation, start in sample_episode():
        del observation["secret"]
        action = trainer.predict(observation, episode_start=start)
        described = trainer.action_probabilities(observation, episode_start=start)
        for form in forms:
            jax.tree.map(
                np.testing.assert_array_equal,
                form.predict(observation, episode_start=start),
                action,
            )
            assert_close(form.action_probabilities(observation, episode_start=start), described)
        carry, custom = jax.jit(type(function).__call__)(function, carry, observation)
        carries, batch = exported.call(carries, jax.tree.map(lambda x: np.array([x]), observation))
        assert_close((custom, jax.tree.map(lambda x: x[0], batch)), (action, action))


@pytest.mark.parametrize("trainer", ["stacked", "lstm"], indirect=True)
def test_a_copy_of_a_policy_has_no_history(trainer):
    ((observation, _),) = sample_episode(1)
    policy = trainer.frozen_policy()
    policy.predict(observation, episode_start=True)
    with pytest.raises(InputError, match="Begin with episode_start=True"):
        policy.copy().predict(observation, episode_start=False)


def test_onnx_outputs_probabilities_and_value(trainer, tmp_path):
    trainer.export_onnx(tmp_path / "agent.onnx", probabilities=True, value=True)
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    ((observation, _),) = sample_episode(1)
    frames = trainer.config.frame_stack
    inputs = {}
    for each in session.get_inputs():
        if (x := observation.get(each.name.removeprefix("observation."))) is None:
            inputs[each.name] = np.zeros([1, each.shape[1]], np.float32)
        else:
            inputs[each.name] = np.array([[x] * frames if frames > 1 else x])
    actual = dict(
        zip((x.name for x in session.get_outputs()), session.run(None, inputs), strict=True)
    )
    probabilities, numbers = trainer.action_probabilities(observation, episode_start=True)
    assert_close(
        [actual[x][0] for x in ("probabilities.0", "mean.1", "std.1")],
        [probabilities, *numbers.values()],
    )
    assert_close(actual["value"][0], trainer.value(observation, episode_start=True))
    assert ("next_critic_carry" in actual) == bool(trainer.config.memory)


def test_every_stored_format_loads_with_only_numpy_and_safetensors(tmp_path):
    venv.create(tmp_path / "venv")
    (site,) = (tmp_path / "venv").glob("lib/*/site-packages")
    shutil.copytree(Path(policygrad.__file__).parent, site / "policygrad")
    for directory in (Path(x.__file__).parent for x in (np, safetensors)):
        for path in directory, *directory.parent.glob(f"{directory.name}.libs"):
            (site / path.name).symlink_to(path)
    cases = {
        str(path.parent / name): case
        for path in DATA.glob("*/expected.json")
        for name, case in json.loads(path.read_text()).items()
    }
    script = """if True:
        import json, sys, numpy, policygrad
        flat = lambda x: sum(map(flat, x), []) if type(x) is tuple else numpy.ravel(x).tolist()
        for path, case in json.load(sys.stdin).items():
            policy = policygrad.load_policy(path)
            print(flat(policy.predict(case["observation"], **case["options"])))
    """
    command = [tmp_path / "venv" / "bin" / "python", "-I", "-c", script]
    result = subprocess.run(command, input=json.dumps(cases), capture_output=True, text=True)
    assert not result.stderr
    for line, case in zip(result.stdout.splitlines(), cases.values(), strict=True):
        assert json.loads(line) == pytest.approx(case["action"], rel=1e-4)
    assert len(cases) >= 4


def test_scalar_observation_is_accepted_only_for_one_element():
    policy = create_constant_policy(1, frame_stack=2)
    assert policy.predict(1.0, episode_start=True) == 1
    with pytest.raises(InputError, match=r"has shape \(\), but its space has shape \(4,\)"):
        Trainer("a2c", "CartPole-v1").predict(1.0)


def test_frozen_policy_is_an_opponent_in_workers_and_compiled_envs():
    opponent = create_constant_policy(1, frame_stack=2)
    with Trainer(
        "a2c", lambda: Match(opponent), config=create_small_config("a2c"), n_workers=1
    ) as trainer:
        metrics = trainer.train(64)
    assert metrics["info/theirs"] == 1
    trainer = Trainer(
        "a2c",
        OpponentEnv(create_constant_policy(0).jax_policy()),
        config=create_small_config("a2c"),
    )
    assert trainer.train(1)["current_reward"] == 0
    programs = trainer.runner.open().executor.programs
    trainer.set_env_params(create_constant_policy(1).jax_policy())
    assert trainer.evaluate(1)["mean_reward"] == 1
    assert trainer.runner.open().executor.programs is programs


def test_custom_network_exports_to_jax(tmp_path):
    trainer = Trainer("a2c", "CartPole-v1", policy=lambda key: eqx.nn.MLP(4, 2, 8, 1, key=key))
    with pytest.raises(InputError, match="export_jax"):
        trainer.frozen_policy()
    trainer.export_jax(tmp_path / "agent.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "agent.jax").read_bytes()))
    observation = 5 * np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    assert exported.call({}, observation)[1].tolist() == trainer.predict(observation).tolist()
    assert len(set(trainer.predict(observation))) == 2
