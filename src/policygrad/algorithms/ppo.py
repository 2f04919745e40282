"""Proximal Policy Optimization (Schulman et al., 2017): many steps on each batch, kept near.

L = mean over steps of min(ρ·Â, clip(ρ, 1 − ε, 1 + ε)·Â)      ρ = π(a|s) / π_old(a|s)
"""

from typing import Annotated, ClassVar, override

import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.base import Algorithm
from policygrad.maths import measures, returns
from policygrad.maths.batches import Steps
from policygrad.maths.learner import Agent, Metrics
from policygrad.maths.rollout import Rollout
from policygrad.networks.models import Policy
from policygrad.settings import config as setting
from policygrad.settings.config import describe_field
from policygrad.settings.model import NoneAsText
from policygrad.settings.schedule import Scheduled


class PPOConfig(setting.Config):
    """The settings of PPO."""

    # A minibatch needs several windows, since the steps of one are correlated.
    memory_defaults: ClassVar = dict(gamma=0.99, n_epochs=4, batch_size=256)
    continuous_defaults: ClassVar = dict(
        learning_rate=4e-4, gamma=0.99, ent_coef=0.0, target_kl=0.05, vf_rate_factor=5.0
    )
    # A stop at 0.02 halves the score on MinAtar, where one at 0.05 spoils Taxi.
    image_defaults: ClassVar = dict(target_kl=0.05)
    # The paper's settings for Atari.
    large_image_defaults: ClassVar = dict(
        learning_rate=2.5e-4,
        gamma=0.99,
        n_epochs=3,
        batch_size=256,
        target_kl=None,
        vf_rate_factor=1.0,
    )
    textbook: ClassVar = {
        **setting.Config.textbook,
        "gamma": 0.99,
        "target_kl": None,
        "vf_rate_factor": 1.0,
    }

    gamma: setting.Gamma = 0.995
    ent_coef: setting.EntCoef = 0.01
    learning_rate: setting.LearningRate = 7e-4
    n_steps: setting.NSteps = 128
    n_epochs: Annotated[setting.IterationCount, describe_field("passes over each batch")] = 10
    batch_size: Annotated[setting.Count, describe_field("maximum minibatch size")] = 128
    clip_eps: Annotated[Scheduled, describe_field("clip range of the probability ratio")] = 0.2
    target_kl: Annotated[
        setting.Positive | None,
        NoneAsText,
        describe_field("KL divergence at which the policy's epochs stop early, or none"),
    ] = 0.02
    gae_lambda: setting.GaeLambda = 0.95
    bootstrap_time_limits: setting.BootstrapTimeLimits = True
    vf_coef: setting.VfCoef = 0.5
    vf_rate_factor: setting.VfRateFactor = 1.0
    shared_torso: setting.SharedTorso = False


class PPO(Algorithm):
    """Proximal Policy Optimization: epochs of minibatch steps on the clipped objective."""

    name = "ppo"
    config_class = PPOConfig

    @override
    def update(
        self, config: PPOConfig, agent: Agent, rollout: Rollout, key: Array
    ) -> tuple[Agent, Metrics]:
        # 1. Estimate advantages, and from them better values than the critic's own.
        advantage = returns.generalized_advantages(rollout, config.gamma, config.gae_lambda)
        target = rollout.value + advantage
        if config.normalize_advantages:
            advantage = returns.standardize(rollout, advantage)
        batch = rollout.batch(advantage=advantage, target=target)
        minibatches = batch.shuffled(key, config.n_epochs, config.batch_size)

        # 2. Climb L, which gains nothing from moving a ratio further than ε from 1.
        def clipped_loss(policy: Policy, steps: Steps) -> tuple[Array, Metrics]:
            pi = policy(steps.observation, steps.mask)
            log_ratio = pi.log_prob(steps.action) - steps.log_prob
            ratio = jnp.exp(log_ratio)
            entropy = pi.entropy()
            clipped = jnp.clip(ratio, 1 - config.clip_eps, 1 + config.clip_eps)
            loss = -jnp.minimum(ratio * steps.advantage, clipped * steps.advantage)
            return loss - config.ent_coef * entropy, {
                "policy_loss": loss,
                "entropy": entropy,
                "approx_kl": measures.kl_estimate(log_ratio),
                "clip_fraction": ratio != clipped,
            }

        target_kl = config.target_kl
        stop = None if target_kl is None else lambda metrics: metrics["approx_kl"] > target_kl
        value_loss = measures.value_loss(config.vf_coef)
        loss = (
            measures.joint_loss(clipped_loss, value_loss) if config.shared_torso else clipped_loss
        )
        policy, metrics = agent.policy.fit(loss, minibatches, config.learning_rate, stop)
        metrics |= measures.explained_variance(rollout, target)
        if config.shared_torso:  # the one network has learned from both losses
            return Agent(policy), metrics

        # 3. Fit the critic on the same minibatches.
        critic_rate = config.vf_rate_factor * config.learning_rate
        critic, fit = agent.critic.fit(value_loss, minibatches, critic_rate)
        return Agent(policy, critic), metrics | fit

    @override
    def passes(self, config: PPOConfig) -> tuple[int, int]:
        return config.n_epochs, config.batch_size
