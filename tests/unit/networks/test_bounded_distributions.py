"""The squashed Gaussian and the Beta distribution, against numerical integration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policygrad.networks.bounded_distributions import Beta, SquashedGaussian

pytestmark = pytest.mark.parametrize("family", [SquashedGaussian, Beta])
GRID_SIZE = 20_000
STEP = 2 / GRID_SIZE
ACTIONS = (np.arange(GRID_SIZE) + 0.5) * STEP - 1
SAMPLE_COUNT = 100_000


def create_distribution(family, location, std, row_count=1, xp=jnp):
    return family(
        xp.full((row_count, 1), location, np.float32), xp.log(xp.full(1, std, np.float32))
    )


def compute_log_density(family, location, std):
    pi = create_distribution(family, location, std, GRID_SIZE)
    return np.asarray(jax.jit(family.log_prob)(pi, ACTIONS[:, None].astype(np.float32)), float)


def draw_noise(pi):
    shape = len(pi.location), pi.noise_size
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize(("location", "std"), [(0.0, 0.6), (0.7, 0.3), (-1.2, 0.1)])
def test_density_entropy_and_moments_equal_their_integrals(family, location, std):
    log_density = compute_log_density(family, location, std)
    mass = np.exp(log_density) * STEP
    pi = create_distribution(family, location, std)
    mean, deviation = jax.jit(family.compute_moments)(pi)
    expected_mean = mass @ ACTIONS
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    assert jax.jit(family.entropy)(pi).item() == pytest.approx(-mass @ log_density, abs=2e-3)
    assert mean.item() == pytest.approx(expected_mean, abs=1e-3)
    assert deviation.item() ** 2 == pytest.approx(mass @ (ACTIONS - expected_mean) ** 2, rel=1e-2)


def test_kl_equals_its_integral(family):
    first = compute_log_density(family, 0.3, 0.4)
    second = compute_log_density(family, -0.2, 0.6)
    pair = create_distribution(family, 0.3, 0.4), create_distribution(family, -0.2, 0.6)
    expected = (np.exp(first) * STEP) @ (first - second)
    assert jax.jit(family.kl)(*pair).item() == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(("location", "std"), [(0.0, 1.0), (1.5, 0.5), (-0.5, 0.05)])
def test_numpy_samples_follow_the_density(family, location, std):
    pi = create_distribution(family, location, std, SAMPLE_COUNT, np)
    samples = np.sort(pi.sample(draw_noise(pi))[:, 0])
    expected = np.cumsum(np.exp(compute_log_density(family, location, std)) * STEP)
    actual = np.searchsorted(samples, ACTIONS + STEP / 2) / SAMPLE_COUNT
    # The Kolmogorov-Smirnov bound at a significance of 0.001.
    assert np.abs(actual - expected).max() < 1.95 / SAMPLE_COUNT**0.5


def test_gradient_of_a_sample_is_unbiased(family):
    noise = draw_noise(create_distribution(family, 0.0, 1.0, SAMPLE_COUNT, np))

    def estimate_second_moment(parameters):
        return (create_distribution(family, *parameters, SAMPLE_COUNT).sample(noise) ** 2).mean()

    def compute_second_moment(parameters):
        mean, std = create_distribution(family, *parameters).compute_moments()
        return (mean**2 + std**2).sum()

    parameters = jnp.array([0.8, 0.7])
    expected = jax.jit(jax.grad(compute_second_moment))(parameters)
    actual = jax.jit(jax.grad(estimate_second_moment))(parameters)
    np.testing.assert_allclose(actual, expected, atol=4e-3)


@given(location=st.floats(-50, 50), std=st.floats(1e-3, 20))
def test_every_sample_is_inside_the_bounds_with_a_finite_density(family, location, std):
    pi = create_distribution(family, location, std, 64, np)
    samples = pi.sample(draw_noise(pi))
    assert np.abs(samples).max() < 1
    assert np.isfinite(jax.jit(family.log_prob)(pi, samples)).all()
