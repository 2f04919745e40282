"""Returns and advantages. Each function takes a rollout and gives one number a step."""

import jax.numpy as jnp

from policygrad.maths.arrays import compute_moments
from policygrad.maths.rollout import Rollout
from policygrad.networks.arrays import Array, Scalar


def rewards_to_go(rollout: Rollout, gamma: Scalar) -> Array:
    """Return Gₜ = rₜ + γ·Gₜ₊₁ for each step of `rollout`, with γ = `gamma`.

    A truncated episode is bootstrapped from the critic's value, if there is a critic.
    """
    reward = rollout.reward
    if rollout.next_value is not None:
        reward = reward + gamma * jnp.where(rollout.is_last, _compute_bootstrap_value(rollout), 0)
    return rollout.sum_backward(reward, gamma)


def episode_returns(rollout: Rollout, gamma: Scalar) -> Array:
    """Return G₀ of the episode that each step of `rollout` is in, discounted by `gamma`."""
    return _broadcast_from_start(rollout, rewards_to_go(rollout, gamma))


def generalized_advantages(rollout: Rollout, gamma: Scalar, gae_lambda: Scalar) -> Array:
    """Return Âₜ = δₜ + γλ·Âₜ₊₁, with δₜ = rₜ + γ·V(sₜ₊₁) − V(sₜ) (Schulman et al., 2016).

    Args:
        rollout: It must have values.
        gamma: The discount γ.
        gae_lambda: λ, from 0 for one-step estimates to 1 for Monte Carlo returns.
    """
    td_error = rollout.reward + gamma * _compute_bootstrap_value(rollout) - rollout.value
    return rollout.sum_backward(td_error, gamma * gae_lambda)


def discounts(rollout: Rollout, gamma: Scalar) -> Array:
    """Return `gamma` to the power t, with t counted from the start of each episode of `rollout`."""
    return rollout.sum_forward(rollout.is_first.astype(jnp.float32), gamma)


def mean_of_other_episodes(rollout: Rollout, x: Array) -> Array:
    """Return for each step the mean of `x` over all other episodes of `rollout`, or 0 without any.

    Such a baseline does not depend on the episode's actions, so it adds no bias.
    """

    def sum_other_episodes(y: Array) -> Array:
        episode_total = _broadcast_from_start(rollout, rollout.sum_backward(y, 1.0))
        return jnp.where(rollout.real, y, 0).sum() - episode_total

    other_count = sum_other_episodes(jnp.ones_like(x))
    return jnp.where(other_count > 0, sum_other_episodes(x) / jnp.maximum(other_count, 1), 0)


def standardize(rollout: Rollout, advantage: Array) -> Array:
    """Return (`advantage` − mean) / (std + 1e-8), over the real steps of `rollout`."""
    mean, variance = compute_moments(advantage, rollout.real)
    return (advantage - mean) / (jnp.sqrt(variance) + 1e-8)


def compute_std(rollout: Rollout, x: Array) -> Array:
    """Return the standard deviation of `x` over the real steps of `rollout`, plus 1e-8."""
    return jnp.sqrt(compute_moments(x, rollout.real)[1]) + 1e-8


def _compute_bootstrap_value(rollout: Rollout) -> Array:
    """Return V(sₜ₊₁), which is 0 after a termination."""
    return jnp.where(rollout.terminated, 0, rollout.next_value)


def _broadcast_from_start(rollout: Rollout, x: Array) -> Array:
    """Give each step the value that `x` has at its episode's first step."""
    return rollout.sum_forward(jnp.where(rollout.is_first, x, 0), 1.0)
