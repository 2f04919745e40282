"""The Fisher product, conjugate gradient and the line search."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from support import create_network, create_rollout

from policygrad.maths import trust_region
from policygrad.networks.distributions import Head
from policygrad.networks.models import Policy
from policygrad.spaces.inputs import Input

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("head", [Head(((1, 3),), 0), Head((), 2), Head(((1, 2),), 1)])
def test_fisher_product_equals_the_explicit_hessian(head):
    rng = np.random.default_rng(0)
    network = create_network([Input("number", (2,))], (3,), head.n_outputs)
    policy = Policy(network, np.full(head.n_continuous, -0.3, np.float32), head)
    observation = jnp.asarray(rng.normal(size=(300, 1, 2)), jnp.float32)
    batch = create_rollout([0] * 300).batch(observation=(observation,))
    parameters, policy_at = ravel_pytree(policy)

    def mean_kl(new):
        return policy((observation[:, 0],)).kl(policy_at(new)((observation[:, 0],))).mean()

    vector = jnp.asarray(rng.normal(size=len(parameters)), jnp.float32)
    expected = jax.jit(jax.hessian(mean_kl))(parameters) @ vector
    product = jax.jit(lambda v: trust_region.fisher_product(policy_at, parameters, batch, v))(
        vector
    )
    np.testing.assert_allclose(product, expected, atol=1e-4)


def test_conjugate_gradient_solves_regular_and_zero_systems():
    matrix = jnp.array([[4.0, 1], [1, 3]])
    target = jnp.array([1.0, 2])
    solution, image = trust_region.conjugate_gradient(lambda v: matrix @ v, target, 10)
    np.testing.assert_allclose(solution, [1 / 11, 7 / 11], rtol=1e-5)
    np.testing.assert_allclose(image, target, rtol=1e-5)
    assert not trust_region.conjugate_gradient(lambda v: 0 * v, target, 10)[0].any()


def test_line_search_backtracks_to_the_limit_or_returns_the_start():
    start = jnp.zeros(1)
    step = jnp.ones(1)
    best, kl = trust_region.line_search(lambda x: (x[0], x[0] ** 2), start, step, 0.5)
    assert (best[0], kl) == pytest.approx((0.64, 0.64**2))
    best, kl = trust_region.line_search(lambda x: (-x[0], x[0] ** 2), start, step, 0.5)
    assert (best[0], kl) == (0, 0)
