"""Keeping a step within a KL limit. For a natural-gradient step, parameters are flat vectors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from policygrad.maths.batches import Batch, Steps
from policygrad.maths.learner import Learner, Metrics
from policygrad.maths.measures import policy_change
from policygrad.networks.arrays import Array, Scalar
from policygrad.networks.models import Policy

BACKTRACK_FACTOR = 0.8
MAX_BACKTRACKS = 15


def shorten(
    before: Learner, after: Learner, batch: Batch, target_kl: Scalar | None
) -> tuple[Learner, Metrics]:
    """Shorten the step from `before` to `after` until its KL on `batch` is at most `target_kl`.

    Returns:
        The learner, which is `after` if `target_kl` is None, and the metric `approx_kl`.
    """
    if target_kl is None:
        return after, policy_change(after.network, batch)

    def interpolate(fraction: Array) -> Policy:
        networks = before.network, after.network
        return jax.tree.map(lambda old, new: new - (1 - fraction) * (new - old), *networks)

    def is_too_long(carry: tuple[Any, ...]) -> jax.Array:
        count, _, kl = carry
        return (count < MAX_BACKTRACKS) & (kl > target_kl)

    def try_step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        count, fraction, kl = carry
        # KL grows with the square of a short step, and far faster on a long one.
        fraction *= jnp.where(count > 0, jnp.maximum(0.9 * jnp.sqrt(target_kl / kl), 0.2), 1)
        return count + 1, fraction, policy_change(interpolate(fraction), batch)["approx_kl"]

    initial = 0, jnp.float32(1), jnp.float32(jnp.inf)
    _, fraction, kl = jax.lax.while_loop(is_too_long, try_step, initial)
    return replace(after, network=interpolate(fraction)), {"approx_kl": kl}


def fisher_product(
    policy_at: Callable[[jax.Array], Policy], parameters: jax.Array, batch: Batch, vector: jax.Array
) -> jax.Array:
    """Return F·`vector`, where F is the Hessian of the mean KL(π‖π′) at π′ = π.

    The KL's gradient is zero there, so F = JᵀMJ, with J the Jacobian of the network and M the
    Hessian of the KL in the distribution's parameters. The network is differentiated once.

    Args:
        policy_at: Maps flat parameters to a policy.
        parameters: Those of π.
        batch: The steps over which the KL is averaged.
        vector: As long as `parameters`.
    """

    def compute_block_product(steps: Steps, weight: jax.Array) -> jax.Array:
        def compute_distribution(parameters: jax.Array) -> Any:
            return policy_at(parameters)(steps.observation, steps.mask)

        old, jacobian = jax.linearize(compute_distribution, parameters)
        kl_gradient = jax.grad(lambda new: (old.kl(new) * weight).sum())
        _, curvature = jax.jvp(kl_gradient, (old,), (jacobian(vector),))
        return jax.linear_transpose(jacobian, parameters)(curvature)[0]

    return batch.sum_blocks(compute_block_product)


def conjugate_gradient(
    product: Callable[[jax.Array], jax.Array], target: jax.Array, n_steps: int
) -> tuple[jax.Array, jax.Array]:
    """Solve A·x = `target` in at most `n_steps` iterations, and return x and A·x.

    `product` multiplies a vector by the positive semi-definite matrix A.
    """
    tolerance = 1e-10 * (target @ target)

    def is_unsolved(carry: tuple[Any, ...]) -> jax.Array:
        count, _, residual, _ = carry
        return (count < n_steps) & (residual @ residual > tolerance)

    def iterate(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        count, solution, residual, direction = carry
        image = product(direction)
        curvature = direction @ image
        error = residual @ residual
        step_size = jnp.where(curvature > 0, error / curvature, 0)
        solution = solution + step_size * direction
        residual = residual - step_size * image
        direction = residual + (residual @ residual) / error * direction
        return count + 1, solution, residual, direction

    initial = 0, jnp.zeros_like(target), target, target
    _, solution, residual, _ = jax.lax.while_loop(is_unsolved, iterate, initial)
    return solution, target - residual


def line_search(
    measure: Callable[[jax.Array], tuple[Array, Array]],
    start: jax.Array,
    step: jax.Array,
    max_kl: Scalar,
) -> tuple[jax.Array, jax.Array]:
    """Backtrack until a step improves the objective and stays within a KL limit.

    Args:
        measure: Maps parameters to their (improvement, KL).
        start: The current parameters.
        step: The longest step to try.
        max_kl: The limit.

    Returns:
        The accepted parameters and their KL, or `start` and 0 if no step is accepted.
    """

    def is_searching(carry: tuple[Any, ...]) -> jax.Array:
        count, is_accepted, _, _ = carry
        return (count < MAX_BACKTRACKS) & ~is_accepted

    def try_step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        count = carry[0]
        candidate = start + BACKTRACK_FACTOR**count * step
        gain, kl = measure(candidate)
        return count + 1, (gain > 0) & (kl <= max_kl), candidate, kl

    initial = jnp.float32(0), jnp.bool_(False), start, jnp.float32(0)
    _, is_accepted, candidate, kl = jax.lax.while_loop(is_searching, try_step, initial)
    return jnp.where(is_accepted, candidate, start), jnp.where(is_accepted, kl, 0)
