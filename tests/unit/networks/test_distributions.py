"""Action distributions, against closed forms."""

import math

import jax.numpy as jnp
import numpy as np
import pytest

from policygrad.networks.distributions import Categorical, Gaussian, Head

pytestmark = pytest.mark.quick


def test_categorical_matches_closed_forms():
    p, q = (Categorical(jnp.log(jnp.array([[x]]))) for x in ([0.25, 0.75], [0.5, 0.5]))
    assert p.log_prob(jnp.array([[1]]))[0] == pytest.approx(math.log(0.75))
    assert q.entropy()[0] == pytest.approx(math.log(2))
    assert p.kl(q)[0] == pytest.approx(0.25 * math.log(0.5) + 0.75 * math.log(1.5), rel=1e-5)


def test_gaussian_matches_closed_forms():
    p = Gaussian(jnp.array([[1.0]]), jnp.log(jnp.array([2.0])))
    q = Gaussian(jnp.zeros((1, 1)), jnp.zeros(1))
    assert p.log_prob(jnp.array([[3.0]]))[0] == pytest.approx(
        -0.5 - math.log(2 * math.sqrt(2 * math.pi))
    )
    assert q.entropy()[0] == pytest.approx(1.4189385)
    assert p.kl(q)[0] == pytest.approx(2 - math.log(2))


def test_samples_of_a_masked_mixed_action_follow_its_distribution():
    head = Head(((1, 3), (1, 2)), 1)
    rng = np.random.default_rng(0)
    n = 40_000
    outputs = np.tile(np.r_[np.log([1, 5, 3, 1, 4]), 7.0], (n, 1))
    pi = head(outputs, np.log([0.5]), np.tile([True, False, True, True, True], (n, 1)))
    action = pi.sample(
        head.draw_noise(lambda k: rng.gumbel(size=(n, k)), lambda k: rng.normal(size=(n, k)))
    )
    assert np.bincount(action[:, 0].astype(int)) / n == pytest.approx([0.25, 0, 0.75], abs=0.01)
    assert action[:, 1].mean() == pytest.approx(0.8, abs=0.01)
    assert (action[:, 2].mean(), action[:, 2].std()) == pytest.approx((7, 0.5), abs=0.01)
    assert -pi.log_prob(action).mean() == pytest.approx(float(pi.entropy()[0]), abs=0.02)


def test_mean_log_probability_leaves_out_illegal_options():
    mask = np.array([[True, False, True]])
    pi = Head(((1, 3),), 0)(np.log(np.float32([[0.2, 5.0, 0.8]])), None, mask)
    assert pi.compute_mean_log_prob().item() == pytest.approx(np.log([0.2, 0.8]).mean())
