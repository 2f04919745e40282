"""Tasks whose useful inputs are hard to normalise: faint, offset, or constant at first."""

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from support import create_small_config

from policygrad import PPO, Trainer


class ClassificationEnv(gym.Env):
    """It shows `observe(label, rng)` for a random label, and pays 1 for that label."""

    def __init__(self, observation_space, observe, label_count=2):
        self.observation_space = observation_space
        self.action_space = spaces.Discrete(label_count)
        self.observe = observe

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.label = self.np_random.integers(self.action_space.n)
        self.observation = self.observe(self.label, self.np_random)
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == self.label), True, False, {}


def create_scalar_space(dtype):
    return spaces.Box(-1e15, 1e15, (1,), dtype)


# By name: the observation space, and the observation of a label.
FAINT_SIGNALS = {
    "offset": (create_scalar_space(np.float64), lambda label, _: np.array([1.7e9 + 30 * label])),
    "integer offset": (create_scalar_space(np.int64), lambda label, _: np.array([10**12 + label])),
    "undeclared offset": (
        create_scalar_space(np.float32),
        lambda label, _: np.array([1.7e9 + 30 * label]),
    ),
    "tiny": (create_scalar_space(np.float32), lambda label, _: np.float32([1e-7 * label])),
}


def assert_served_labels(trainer, space, observe, label_count, directory):
    """Assert that the saved policy gives each label, in `predict` and in ONNX."""
    import onnxruntime

    trainer.save(directory / "agent.safetensors")
    loaded = Trainer.from_checkpoint(directory / "agent.safetensors")
    labels = list(range(label_count))
    observations = np.stack([observe(label, np.random.default_rng(0)) for label in labels])
    assert loaded.predict(observations).tolist() == labels
    assert [loaded.predict(observation) for observation in observations] == labels
    if observations.dtype == space.dtype:
        loaded.export_onnx(directory / "agent.onnx")
        session = onnxruntime.InferenceSession(directory / "agent.onnx")
        assert session.run(None, {"observation": observations})[0].tolist() == labels


class SignEnv:
    """Pays 1 for naming the sign of input `target`. All but input 0 are multiplied by `scale`."""

    observation_space = spaces.Box(-np.inf, np.inf, (9,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.env_params = {"scale": 0.0, "target": np.int32(0)}

    def reset(self, key):
        signs = jax.random.rademacher(key, (9,), jnp.float32)
        return signs, signs.at[1:].multiply(self.env_params["scale"])

    def step(self, key, signs, action):
        reward = action == (signs[self.env_params["target"]] > 0)
        return signs, jnp.zeros(9).at[0].set(signs[0]), reward, True, False


class PPOWithReference(PPO):
    def extras(self, config, agent, make):
        return {"reference": make.network(2)}


def create_linear_policy(key):
    return eqx.nn.Linear(9, 2, key=key)


# By name: the algorithm, its config, and other arguments of `Trainer`.
FINE_TUNING_CASES = {
    "shared torso": ("a2c", create_small_config("a2c", shared_torso=True, learning_rate=0.01), {}),
    "three programs": (PPOWithReference, {"n_epochs": 4, "learning_rate": 0.003}, {}),
    "custom network": (
        "a2c",
        create_small_config("a2c", learning_rate=0.01),
        {"policy": create_linear_policy},
    ),
}


def train_on_constant_inputs(case_name):
    """Return a trainer that has learned the sign of input 0, while all others were 0."""
    algorithm, config, options = FINE_TUNING_CASES[case_name]
    monitor = {"health_checks": False}
    trainer = Trainer(algorithm, SignEnv(), config=config, monitor=monitor, **options)
    trainer.train(8192)
    return trainer


def train_on_varying_inputs(trainer):
    """Let the other inputs vary, and take the first update that sees them."""
    trainer.set_env_params({"scale": 0.01, "target": np.int32(0)})
    trainer.train(1)  # these episodes began with the old inputs
    trainer.train(1)


def compute_sign_accuracy(trainer, target):
    observations = np.random.default_rng(0).choice([-1, 1], (256, 9)) * [1, *[0.01] * 8]
    return (trainer.predict(observations) == (observations[:, target] > 0)).mean()
