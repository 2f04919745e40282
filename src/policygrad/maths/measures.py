"""The critic's loss, and the diagnostics that the algorithms share."""

from dataclasses import replace

import jax.numpy as jnp

from policygrad.maths.arrays import compute_moments
from policygrad.maths.batches import Batch, Steps
from policygrad.maths.learner import Loss, Metrics
from policygrad.maths.rollout import Rollout
from policygrad.networks.arrays import Array, Observation, Scalar
from policygrad.networks.distributions import Categorical, Distribution, list_parts
from policygrad.networks.models import Critic, Policy


def value_loss(coefficient: Scalar = 1.0) -> Loss:
    """Return the loss `coefficient`·(V(s) − target)², for a batch with a `target` column."""

    def compute_loss(critic: Critic, steps: Steps) -> tuple[Array, Metrics]:
        squared_error = (critic(steps.observation) - steps.target) ** 2
        return coefficient * squared_error, {"value_loss": squared_error}

    return compute_loss


def joint_loss(policy_loss: Loss, value_loss: Loss) -> Loss:
    """Return the sum of `policy_loss` and `value_loss`, for a shared torso.

    It runs the network once.
    """

    def compute_loss(shared: Policy, steps: Steps) -> tuple[Array, Metrics]:
        outputs = shared.network(steps.observation)

        def get_outputs(observation: Observation) -> Array:
            return outputs if observation is steps.observation else shared.network(observation)

        policy_term, policy_metrics = policy_loss(replace(shared, network=get_outputs), steps)
        value_term, value_metrics = value_loss(Critic(get_outputs), steps)
        return policy_term + value_term, policy_metrics | value_metrics

    return compute_loss


def explained_variance(rollout: Rollout, target: Array) -> Metrics:
    """Return the metric 1 − Var(`target` − V) / Var(`target`) for the values in `rollout`.

    A perfect critic has 1, and a constant one 0.
    """
    _, total = compute_moments(target, rollout.real)
    _, unexplained = compute_moments(target - rollout.value, rollout.real)
    return {"explained_variance": jnp.where(total > 0, 1 - unexplained / total, 0)}


def compute_exploration_bonus(pi: Distribution) -> Array:
    """Return the entropy of `pi`, plus a log barrier on the probabilities of discrete actions.

    The entropy's gradient vanishes for an action whose probability is near 0, so it would never be
    tried again. The barrier's does not (Agarwal et al., 2021).
    """
    parts = [part for part in list_parts(pi) if isinstance(part, Categorical)]
    return sum((part.compute_mean_log_prob() for part in parts), pi.entropy())


def kl_estimate(log_ratio: Array) -> Array:
    """Return (ρ − 1) − log ρ for `log_ratio` = log ρ.

    Its mean over the old actions is KL(old‖new).
    """
    return jnp.expm1(log_ratio) - log_ratio


def policy_change(policy: Policy, batch: Batch) -> Metrics:
    """Return the metric `approx_kl`, from the policy that collected `batch` to `policy`."""

    def estimate(steps: Steps) -> Array:
        log_prob = policy(steps.observation, steps.mask).log_prob(steps.action)
        return kl_estimate(log_prob - steps.log_prob)

    return {"approx_kl": batch.mean(estimate)}
