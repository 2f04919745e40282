"""Action masks in training, evaluation, prediction and export."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium.vector import AutoresetMode
from support import ALGORITHMS, create_small_config, create_wrapped_vector_env
from unit.envs.helpers import MaskMethodEnv, SparseMaskEnv

from policygrad import EnvError, InputError, Trainer

OBSERVATION = np.zeros(2, np.float32)
MASKS = np.eye(2000, dtype=bool)[[5, 1999]]


class JaxSparseMaskEnv:
    """Like `SparseMaskEnv`. An illegal action has a reward of NaN."""

    observation_space = SparseMaskEnv.observation_space
    action_space = SparseMaskEnv.action_space
    max_episode_steps = 4

    def __init__(self, legal_count=3):
        self.env_params = {"legal_count": np.int32(legal_count)}  # so both counts compile once

    def reset(self, key):
        return jax.random.randint(key, (), 0, 1990), jnp.zeros(2)

    def step(self, key, state, action):
        reward = jnp.where(self.action_mask(state)[action], action % 2, jnp.nan)
        return *self.reset(key), reward, False, False

    def action_mask(self, state):
        offsets = jnp.arange(2000) - state
        return (offsets >= 0) & (offsets < self.env_params["legal_count"])


class EmptyMaskEnv(SparseMaskEnv):
    def sample_mask(self, legal_count):
        return super().sample_mask(0 if self.time == 2 else 3)


def assert_only_legal_actions(trainer):
    metrics = trainer.train(300)
    assert 0.9 < metrics["entropy"] <= np.log(3) + 1e-5
    assert 0 <= metrics["approx_kl"] < 0.1
    assert trainer.evaluate(4, deterministic=False)["lengths"] == [4] * 4


@pytest.fixture(scope="module")
def trainer():
    return Trainer("ppo", SparseMaskEnv)


@pytest.mark.parametrize("env", [SparseMaskEnv, JaxSparseMaskEnv], ids=["host", "jax"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.default_cases("a2c-host", "a2c-jax")
def test_each_algorithm_obeys_masks(algorithm, env):
    assert_only_legal_actions(Trainer(algorithm, env, config=create_small_config(algorithm)))


@pytest.mark.parametrize("env", [SparseMaskEnv, MaskMethodEnv])
@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)
@pytest.mark.default_cases(
    "SAME_STEP-SparseMaskEnv", "SAME_STEP-MaskMethodEnv", "DISABLED-MaskMethodEnv"
)
def test_masks_apply_in_each_autoreset_mode(env, mode):
    vector_env = create_wrapped_vector_env(env, 4, mode)
    assert_only_legal_actions(Trainer("a2c", vector_env, config=create_small_config("a2c")))


@pytest.mark.parametrize("env", [SparseMaskEnv, MaskMethodEnv])
@pytest.mark.default_cases("MaskMethodEnv")
def test_masks_apply_in_workers(env):
    with Trainer("a2c", env, config=create_small_config("a2c"), n_workers=2) as trainer:
        assert_only_legal_actions(trainer)


def test_prediction_obeys_a_mask(trainer):
    assert trainer.predict(OBSERVATION, False, action_mask=MASKS[0]) == 5
    assert trainer.predict([OBSERVATION] * 2, action_mask=MASKS).tolist() == [5, 1999]
    assert trainer.action_probabilities(OBSERVATION, action_mask=MASKS[1])[1999] == 1


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (None, "pass action_mask"),
        (np.zeros(2000), "allows no action"),
        ([1, 0], r"shape \(2000,\)"),
    ],
)
def test_prediction_rejects_a_missing_or_invalid_mask(trainer, mask, message):
    with pytest.raises(InputError, match=message):
        trainer.predict(OBSERVATION, action_mask=mask)


def test_the_onnx_export_obeys_a_mask(trainer, tmp_path):
    trainer.export_onnx(tmp_path / "agent.onnx")
    inputs = {"observation": np.stack([OBSERVATION] * 2), "action_mask": MASKS}
    outputs = onnxruntime.InferenceSession(tmp_path / "agent.onnx").run(None, inputs)
    assert outputs[0].tolist() == [5, 1999]


def test_an_empty_mask_of_a_gymnasium_env_is_an_error():
    with pytest.raises(EnvError, match="at step 2: action_mask allows no action"):
        Trainer("a2c", EmptyMaskEnv, config=create_small_config("a2c")).train(1)


def test_an_empty_mask_of_a_compiled_env_is_an_error():
    with pytest.raises(EnvError, match="action_mask allows no action"):
        Trainer("a2c", JaxSparseMaskEnv(legal_count=0), config=create_small_config("a2c")).train(1)


def test_the_mask_method_of_a_vector_wrapper_is_used():
    class OnlyPushRight(gym.vector.VectorWrapper):
        def action_masks(self):
            return np.array([[False, True]] * self.num_envs)

    trainer = Trainer("ppo", OnlyPushRight(gym.make_vec("CartPole-v1", 2)))
    assert trainer.evaluate(4, deterministic=False)["max_reward"] < 12
    with pytest.raises(InputError, match="trained with action masks"):
        trainer.predict(np.zeros(4))
