"""The exact return and policy gradient on a tabular env, by dynamic programming."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from policygrad.envs.jax.tabular import TabularEnv
from policygrad.networks.models import Policy


def compute_expected_return(
    policy: Policy, env: TabularEnv, gamma: float, horizon: int
) -> jax.Array:
    """Return J = E[Σₜ γᵗ·rₜ] of `policy` on `env`, with discount `gamma`, over `horizon` steps."""
    pi: Any = policy((jnp.asarray(env.observations),), env.legal)
    action_probability = jax.nn.softmax(pi.logits[:, 0])
    # [state, action, outcome]
    probability = action_probability[..., None] * env.probability.astype(jnp.float32)
    expected_reward = (probability * env.reward.astype(jnp.float32)).sum((1, 2))
    next_value_weight = gamma * probability * ~env.terminated

    @jax.checkpoint  # otherwise differentiation would store a whole table for each step
    def apply_bellman_backup(value: jax.Array, _: None) -> tuple[jax.Array, None]:
        return expected_reward + (next_value_weight * value[env.next_state]).sum((1, 2)), None

    value, _ = jax.lax.scan(apply_bellman_backup, jnp.zeros_like(expected_reward), length=horizon)
    return value @ env.start_probability.astype(jnp.float32)


def compute_exact_gradient(
    policy: Policy, env: TabularEnv, gamma: float, horizon: int
) -> tuple[jax.Array, jax.Array]:
    """Differentiate the expected return.

    Args:
        policy: A policy without memory.
        env: The tabular env.
        gamma: The discount factor.
        horizon: The maximum number of steps of an episode.

    Returns:
        J, and its gradient with respect to the policy's parameters as one flat vector.
    """

    def compute_objective(policy: Policy) -> jax.Array:
        return compute_expected_return(policy, env, gamma, horizon)

    value, gradient = jax.jit(jax.value_and_grad(compute_objective))(policy)
    return value, ravel_pytree(gradient)[0]
