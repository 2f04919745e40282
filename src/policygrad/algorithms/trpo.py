"""Trust Region Policy Optimization (Schulman et al., 2015): the best step within a KL limit.

maximise the mean of ρ·Â      subject to the mean of KL(π_old‖π) ≤ δ
"""

from dataclasses import replace
from typing import Annotated, Any, override

import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from pydantic import Field

from policygrad.algorithms.base import Algorithm
from policygrad.maths import measures, returns, trust_region
from policygrad.maths.batches import Steps
from policygrad.maths.learner import Agent, Metrics
from policygrad.maths.rollout import Rollout
from policygrad.networks.models import Policy
from policygrad.settings import config as setting
from policygrad.settings.config import describe_field
from policygrad.settings.model import Real


class TRPOConfig(setting.Config):
    """The settings of TRPO."""

    n_steps: setting.NSteps = 128
    target_kl: Annotated[setting.Positive, describe_field("maximum KL divergence of a step")] = 0.01
    cg_steps: Annotated[
        setting.IterationCount, describe_field("iterations of conjugate gradient")
    ] = 10
    cg_damping: Annotated[
        Real, Field(ge=0), describe_field("added to the Fisher matrix's diagonal")
    ] = 0.1
    cg_batch_size: Annotated[
        setting.OptionalCount,
        describe_field("maximum number of steps from which the Fisher matrix is estimated"),
    ] = None
    gae_lambda: setting.GaeLambda = 0.95
    bootstrap_time_limits: setting.BootstrapTimeLimits = True
    vf_learning_rate: setting.VfLearningRate = 1e-3
    vf_steps: setting.VfSteps = 5
    vf_batch_size: Annotated[
        setting.Count, describe_field("maximum minibatch size of the critic")
    ] = 128


class TRPO(Algorithm):
    """Trust Region Policy Optimization: a natural-gradient step with a line search."""

    name = "trpo"
    config_class = TRPOConfig

    @override
    def update(
        self, config: TRPOConfig, agent: Agent, rollout: Rollout, key: Array
    ) -> tuple[Agent, Metrics]:
        # 1. Estimate advantages, and from them better values than the critic's own.
        advantage = returns.generalized_advantages(rollout, config.gamma, config.gae_lambda)
        target = rollout.value + advantage
        if config.normalize_advantages:
            advantage = returns.standardize(rollout, advantage)
        batch = rollout.batch(advantage=advantage, target=target)

        # 2. Find the gradient g of the objective.
        def surrogate_loss(policy: Policy, steps: Steps) -> tuple[Array, Metrics]:
            pi = policy(steps.observation, steps.mask)
            loss = -jnp.exp(pi.log_prob(steps.action) - steps.log_prob) * steps.advantage
            entropy = pi.entropy()
            return loss - config.ent_coef * entropy, {"policy_loss": loss, "entropy": entropy}

        old_policy = agent.policy.network
        parameters, policy_at = ravel_pytree(old_policy)
        loss_gradient, metrics = agent.policy.gradient(surrogate_loss, batch)
        gradient = -ravel_pytree(loss_gradient)[0]

        # 3. Solve F·v = g for the natural gradient, and scale it to a step x with ½·xᵀFx = δ.
        sample = batch.sample(key, config.cg_batch_size)

        def fisher_times(vector: Array) -> Array:
            product = trust_region.fisher_product(policy_at, parameters, sample, vector)
            return product + config.cg_damping * vector

        direction, image = trust_region.conjugate_gradient(fisher_times, gradient, config.cg_steps)
        curvature = direction @ image
        step = direction * jnp.where(curvature > 0, jnp.sqrt(2 * config.target_kl / curvature), 0)

        # 4. Shorten the step until it gains and its true KL is within δ, or else stay.
        def gain_and_kl(candidate: Array) -> tuple[Array, Array]:
            def compare(steps: Steps) -> Any:
                pair = old_policy, policy_at(candidate)
                before, after = (agent.policy.whole_loss(surrogate_loss, p, steps)[0] for p in pair)
                old, new = (policy(steps.observation, steps.mask) for policy in pair)
                return before - after, old.kl(new)

            return batch.mean(compare)

        best, kl = trust_region.line_search(gain_and_kl, parameters, step, config.target_kl)
        policy = replace(agent.policy, network=policy_at(best))

        # 5. Fit the critic.
        minibatches = batch.shuffled(key, config.vf_steps, config.vf_batch_size)
        critic, fit = agent.critic.fit(measures.value_loss(), minibatches, config.vf_learning_rate)
        metrics |= {"approx_kl": kl} | fit | measures.explained_variance(rollout, target)
        return Agent(policy, critic), metrics

    @override
    def passes(self, config: TRPOConfig) -> tuple[int, int]:
        return max(config.cg_steps, config.vf_steps), config.vf_batch_size
