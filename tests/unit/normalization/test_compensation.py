"""Updates of the statistics, against the outputs of networks that were built before them."""

import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from policygrad.algorithms.network_factory import NetworkFactory
from policygrad.algorithms.ppo import PPOConfig
from policygrad.networks.initializers import create_orthogonal_initializer
from policygrad.networks.recurrent import create_initial_carry, step_network
from policygrad.networks.scaling import normalize, subtract_origins
from policygrad.normalization.compensation import (
    RAMP_STEPS,
    adopt_statistics,
    compensate_networks,
    measure_changes,
)
from policygrad.normalization.normalizers import Standardizer, create_normalizer
from policygrad.spaces import Spaces

BATCH_SIZE = 1024
VECTOR = spaces.Box(-np.inf, np.inf, (3,))


@jax.jit
def update_statistics(network, normalizer, observation, weight_step, timesteps):
    """One update, in which the optimiser adds `weight_step` to every weight."""
    is_real = np.ones(BATCH_SIZE, bool)
    pairs = zip(normalizer, observation, strict=True)
    merged = tuple(statistics and statistics.update(x, is_real)[0] for statistics, x in pairs)
    merged, changes = measure_changes(network, normalizer, merged, observation, is_real, timesteps)
    before = jax.tree.map(lambda x: x - weight_step, network)
    return compensate_networks(before, network, changes), merged


class Model:
    """A network whose statistics have seen 8 batches of `sample(mean, std)`."""

    def __init__(self, std, space=VECTOR, module=None, seed=0, **settings):
        config = PPOConfig(hidden_sizes=[8], **settings)
        self.rng = np.random.default_rng(seed)
        env_spaces = Spaces.create(space, spaces.Discrete(2), masked=False)
        self.inputs = env_spaces.observations.get_stacked_inputs(config.frame_stack)
        factory = NetworkFactory(env_spaces, config, create_orthogonal_initializer(self.rng), seed)
        self.network = factory.critic(module).network.network
        self.normalizer = create_normalizer(self.inputs, True, config.decorrelate_obs)
        self.timesteps = 0
        for _ in range(8):
            self.update(self.sample(0, std))

    def sample(self, mean, std):
        arrays = []
        for leaf in self.inputs:
            shape = (BATCH_SIZE, *leaf.shape)
            if leaf.kind == "number":
                arrays.append(np.float32(self.rng.normal(mean, std, shape)))
            else:
                arrays.append(self.rng.integers(2, size=shape).astype(leaf.dtype))
        return tuple(arrays)

    def update(self, observation, weight_step=1.0):
        observation = subtract_origins(self.normalizer, observation)
        result = update_statistics(
            self.network, self.normalizer, observation, weight_step, self.timesteps
        )
        self.timesteps += BATCH_SIZE
        self.network, self.normalizer = jax.device_get(result)

    def standardize(self, observation):
        return normalize(self.normalizer, subtract_origins(self.normalizer, observation))

    def compute_outputs(self, observation):
        carry = create_initial_carry(self.network, BATCH_SIZE)
        return step_network(self.network, carry, self.standardize(observation))[1]


NESTED = spaces.Dict(
    a=spaces.Box(0, 255, (8, 9), np.uint8),
    b=spaces.Discrete(2),
    c=spaces.MultiBinary(2),
    d=VECTOR,
    e=VECTOR,
)
LAYOUTS = {
    "vector": {},
    "memory": {"memory": "gru", "memory_size": 3},
    "stacked": {"frame_stack": 2},
    "decorrelated": {"decorrelate_obs": True},
    "nested": {"space": NESTED},
    "selected": {"space": NESTED, "critic_inputs": ["c", "e"]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_outputs_are_preserved_when_every_feature_changes(layout):
    model = Model([1, 1e-4, 0], **LAYOUTS[layout])
    probe = model.sample(0, [1, 1e-4, 0.1])
    expected = model.compute_outputs(probe)
    model.update(model.sample([6, 0, 0], [1, 6e-4, 1]))
    np.testing.assert_allclose(model.compute_outputs(probe), expected, atol=1e-4)


@given(st.integers(0, 2**32 - 1), st.floats(-4, 4), st.floats(0.1, 5))
def test_a_network_that_is_not_trained_keeps_its_outputs_under_any_drift(seed, mean, std):
    model = Model(1, seed=seed)
    probe = model.sample(0, 1)
    expected = model.compute_outputs(probe)
    for _ in range(5):
        model.update(model.sample(mean, std), weight_step=0.0)
    np.testing.assert_allclose(model.compute_outputs(probe), expected, atol=1e-4)


def test_adopt_statistics_preserves_outputs_when_a_constant_starts_to_vary():
    model = Model(0)
    probe = model.sample(0, 1)
    expected = model.compute_outputs(probe)
    is_real = np.ones(BATCH_SIZE, bool)
    merged = (jax.jit(Standardizer.update)(model.normalizer[0], probe[0], is_real)[0],)
    result = jax.jit(adopt_statistics)(model.network, model.normalizer, merged, probe, is_real)
    model.network, model.normalizer = jax.device_get(result)
    assert model.standardize(probe)[0].std() > 1
    np.testing.assert_allclose(model.compute_outputs(probe), expected, atol=1e-4)


def test_gradual_drift_leaves_trained_weights_unchanged():
    model = Model(1)
    expected = model.network
    model.update(model.sample(0.5, 1.5))
    jax.tree.map(np.testing.assert_array_equal, model.network, expected)


def test_outputs_are_preserved_when_the_statistics_restart_after_shrinking():
    model = Model(1)
    probe = model.sample(0.5, 1e-3)
    for _ in range(20):
        expected = model.compute_outputs(probe)
        model.update(model.sample(0.5, 1e-3))
        if model.normalizer[0].count.max() == BATCH_SIZE:
            break
    assert model.standardize(probe)[0].std() == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(model.compute_outputs(probe), expected, atol=1e-4)


def test_a_minority_of_outliers_does_not_replace_trained_statistics():
    model = Model(1)
    for _ in range(10):
        (x,) = model.sample(0, 1)
        x[::5] += 1e4
        model.update((x,))
    np.testing.assert_allclose(model.normalizer[0].std, 1, atol=0.05)


def test_one_mostly_clipped_batch_leaves_the_statistics_unchanged():
    model = Model(1)
    expected = model.normalizer[0].std
    model.update(model.sample(20, 1))
    np.testing.assert_allclose(model.normalizer[0].std, expected, rtol=1e-6)


@pytest.mark.parametrize("std", [25, 1e4])
def test_data_that_leaves_the_clip_range_is_standardized_for_the_same_weights(std):
    model = Model(1)
    expected = model.network
    for _ in range(20):
        model.update(model.sample(0, std))
    assert model.standardize(model.sample(0, std))[0].std() == pytest.approx(1, abs=0.1)
    jax.tree.map(np.testing.assert_array_equal, model.network, expected)


def test_new_levels_of_a_constant_stay_small_for_a_custom_network():
    model = Model(0, module=lambda key: eqx.nn.Linear(3, 1, key=key))
    levels = np.repeat([0, 1, 2, 3], [8, 40 * BATCH_SIZE, 40 * BATCH_SIZE, BATCH_SIZE - 8])
    for batch in levels.reshape(-1, BATCH_SIZE, 1):
        model.update((np.float32(batch.repeat(3, axis=1)),))
    assert np.abs(model.standardize(model.sample(3, 0))[0]).max() < 0.3


@pytest.mark.parametrize("decorrelate_obs", [False, True])
def test_a_new_feature_is_ramped_in_for_a_custom_network(decorrelate_obs):
    model = Model(
        [1, 1, 0], module=lambda key: eqx.nn.Linear(3, 1, key=key), decorrelate_obs=decorrelate_obs
    )
    stds = []
    for _ in range(2 * RAMP_STEPS // BATCH_SIZE):
        (x,) = model.sample(0, [1, 1, 0.01])
        x[:, 2] += 0.01 * x[:, 0]
        model.update((x,))
        stds.append(model.standardize((x,))[0][:, 2].std())
    assert np.diff([0, *stds]).max() < 0.15
    assert stds[-1] == pytest.approx(1, abs=0.1)


def test_a_restart_is_gradual_for_a_custom_network():
    model = Model(1, module=lambda key: eqx.nn.Linear(3, 1, key=key))
    probe = model.sample(2, 1e-3)
    history = []
    for _ in range(400):
        model.update(model.sample(2, 1e-3))
        history.append(model.standardize(probe)[0])
    assert np.abs(np.diff(history[8:], axis=0)).mean((1, 2)).max() < 0.15
    assert history[-1].std() > 10 * history[0].std()
