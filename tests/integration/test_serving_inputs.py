"""Every serving form equals `predict` for large offsets and other dtypes, and on invalid inputs."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from support import Sampled, create_small_config

from policygrad import InputError, PolicygradWarning, Trainer
from policygrad.export.jax_export import export_jax
from policygrad.export.onnx_export import export_onnx

ACTIONS = spaces.Box(2, 4, (2,))
OFFSETS = {
    "float64": (np.float64, 1_800_000_000),
    "int32": (np.int32, 1_800_000_000),
    "int64": (np.int64, 1_800_000_000),
    "int64 milliseconds": (np.int64, 1_800_000_000_000),
}


def create_trainer(space, **settings):
    return Trainer(
        "a2c", lambda: Sampled(space, ACTIONS), config=create_small_config("a2c", **settings)
    )


def create_offset_trainer(dtype, offset, **settings):
    """Return a trainer with statistics for values near `offset`, and a batch of such values."""
    trainer = create_trainer(
        spaces.Box(0, 2 * 10**9 + offset * (offset > 2**31), (1,), dtype), **settings
    )
    shape = trainer.weights["tally/normalizer/0/origin"].shape
    origin = np.full(shape, offset, np.float32)
    statistics = {
        "origin": origin,
        "mean": offset - origin.astype(float),
        "inverse_std": np.full(shape, 0.1),
    }
    trainer.set_weights({f"tally/normalizer/0/{name}": x for name, x in statistics.items()})
    return trainer, (offset + np.arange(-20, 21, 10)[:, None]).astype(dtype)


def load_exported(trainer, directory):
    trainer.export_jax(directory / "agent.jax")
    return jax.export.deserialize(bytearray((directory / "agent.jax").read_bytes()))


@pytest.mark.parametrize("name", OFFSETS)
def test_jax_policy_keeps_the_digits_of_a_large_offset(name):
    trainer, batch = create_offset_trainer(*OFFSETS[name], frame_stack=2)
    policy = trainer.jax_policy()
    carry = policy.initial_carry()
    for step, observation in enumerate(batch):
        carry, action = policy(carry, observation)
        expected = trainer.predict(observation, episode_start=step == 0)
        np.testing.assert_allclose(action, expected, atol=1e-5)


@pytest.mark.parametrize("name", OFFSETS)
def test_export_jax_keeps_the_digits_of_a_large_offset(name, tmp_path):
    trainer, batch = create_offset_trainer(*OFFSETS[name])
    exported = load_exported(trainer, tmp_path)
    with jax.enable_x64(name in ("float64", "int64 milliseconds")):
        _, actions = exported.call({}, batch)
    np.testing.assert_allclose(actions, trainer.predict(batch), atol=1e-5)
    assert np.ptp(actions, axis=0).max() > 1e-3


def test_jit_without_64_bits_warns_of_lost_digits():
    trainer, batch = create_offset_trainer(*OFFSETS["float64"])
    policy = trainer.jax_policy()
    with pytest.warns(PolicygradWarning, match="enable_x64"):
        jax.jit(lambda x: policy({}, x))(batch[0])


class TimestampEnv:
    """Pays 1 for naming the lowest bit of an int32 timestamp."""

    observation_space = spaces.Box(0, 2**31 - 1, (1,), np.int32)
    action_space = spaces.Discrete(2)

    def reset(self, key):
        observation = 1_800_000_000 + jax.random.randint(key, (1,), 0, 2)
        return observation, observation

    def step(self, key, state, action):
        return state, state, action == state[0] % 2, True, False


def test_a_compiled_env_keeps_the_digits_of_its_integers():
    trainer = Trainer("a2c", TimestampEnv(), config=create_small_config("a2c", learning_rate=0.01))
    trainer.train(2000)
    assert trainer.evaluate(32)["mean_reward"] == 1
    assert trainer.predict([[1_800_000_000], [1_800_000_001]]).tolist() == [0, 1]


def test_export_jax_takes_the_dtypes_of_the_space(tmp_path):
    dtypes = bool, np.uint8, np.int16, np.int64, np.float16, np.float64
    space = spaces.Dict(
        {np.dtype(x).name: spaces.Box(0, 1, (2,), x) for x in dtypes}
        | {"flags": spaces.MultiBinary(2), "pixels": spaces.Box(0, 1, (8, 8), bool)}
        | {"choice": spaces.Discrete(3), "choices": spaces.MultiDiscrete([2, 3], np.uint8)},
        seed=0,
    )
    trainer = create_trainer(space)
    batch = jax.tree.map(lambda *rows: np.stack(rows), *(space.sample() for _ in range(4)))
    _, actions = load_exported(trainer, tmp_path).call({}, batch)
    np.testing.assert_allclose(actions, trainer.predict(batch), atol=1e-5)


@pytest.fixture(scope="module")
def trainer():
    return create_trainer(spaces.Dict(kind=spaces.Discrete(3, start=1), x=spaces.Box(-1, 1, (2,))))


# Only the first row is valid.
BATCH = {
    "kind": np.array([3, 1, 1, 4, 0]),
    "x": np.float32([[0.5, 0], [np.nan, 0], [0, -np.inf], [0, 0], [0, 0]]),
}
ONNX_INPUTS = {f"observation.{key}": x for key, x in BATCH.items()}
EXPECTED_VALIDITY = [True, False, False, False, False]


@pytest.mark.parametrize("row", range(1, 5))
def test_the_onnx_graph_fails_on_an_invalid_observation(trainer, row, tmp_path):
    trainer.export_onnx(tmp_path / "agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    with pytest.raises(InvalidArgument, match="observation_is_not_finite"):
        session.run(None, {name: x[[0, row]] for name, x in ONNX_INPUTS.items()})


def test_the_onnx_graph_can_flag_invalid_observations(trainer, tmp_path):
    runner = trainer.runner
    export_onnx(tmp_path / "agent.onnx", runner.spec, runner.state, False, False, validity=True)
    actions, is_valid = onnxruntime.InferenceSession(tmp_path / "agent.onnx").run(None, ONNX_INPUTS)
    assert is_valid.tolist() == EXPECTED_VALIDITY
    assert all(map(ACTIONS.contains, actions))


def test_the_jax_file_can_flag_invalid_observations(trainer, tmp_path):
    env_spaces = trainer.runner.spec.spaces
    selection = env_spaces.observations.select_inputs("policy_inputs", None, 1)
    export_jax(tmp_path / "agent.jax", trainer.jax_policy(), env_spaces, selection, validity=True)
    exported = jax.export.deserialize(bytearray((tmp_path / "agent.jax").read_bytes()))
    _, actions, is_valid = exported.call({}, BATCH)
    assert is_valid.tolist() == EXPECTED_VALIDITY
    assert all(map(ACTIONS.contains, np.asarray(actions)))


def test_jax_policy_raises_as_predict_does_outside_jit(trainer):
    with pytest.raises(InputError, match=r"observation\['x'\]\[0\] is nan"):
        trainer.jax_policy()({}, {"kind": 1, "x": jnp.array([np.nan, 0])})
