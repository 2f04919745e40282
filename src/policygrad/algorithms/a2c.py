"""Advantage Actor-Critic (Mnih et al., 2016): VPG that does not wait for episodes to end.

The critic values whatever follows a short rollout, so the policy can take a step every few
env steps.
"""

from typing import ClassVar, override

from jax import Array

from policygrad.algorithms.base import Algorithm
from policygrad.maths import measures, returns, trust_region
from policygrad.maths.batches import Steps
from policygrad.maths.learner import Agent, Metrics
from policygrad.maths.rollout import Rollout
from policygrad.networks.models import Policy
from policygrad.settings import config as setting


class A2CConfig(setting.Config):
    """The settings of A2C."""

    memory_defaults: ClassVar = dict(learning_rate=1e-3, n_steps=32, gae_lambda=0.9)
    continuous_defaults: ClassVar = dict(learning_rate=7e-4, vf_rate_factor=5.0)
    large_image_defaults: ClassVar = dict(learning_rate=7e-4, vf_rate_factor=1.0)
    textbook: ClassVar = {**setting.Config.textbook, "target_kl": None, "vf_rate_factor": 1.0}

    learning_rate: setting.LearningRate = 1.5e-3
    target_kl: setting.TargetKL = 0.02
    normalize_advantages: setting.NormalizeAdvantages = False
    n_steps: setting.NSteps = 16
    gae_lambda: setting.GaeLambda = 1.0
    bootstrap_time_limits: setting.BootstrapTimeLimits = True
    vf_coef: setting.VfCoef = 0.5
    vf_rate_factor: setting.VfRateFactor = 1.0
    shared_torso: setting.SharedTorso = False


class A2C(Algorithm):
    """Advantage Actor-Critic: one gradient step on each short rollout."""

    name = "a2c"
    config_class = A2CConfig

    @override
    def update(
        self, config: A2CConfig, agent: Agent, rollout: Rollout, key: Array
    ) -> tuple[Agent, Metrics]:
        # 1. Estimate advantages, and from them better values than the critic's own.
        advantage = returns.generalized_advantages(rollout, config.gamma, config.gae_lambda)
        target = rollout.value + advantage
        if config.normalize_advantages:
            advantage = returns.standardize(rollout, advantage)
        batch = rollout.batch(advantage=advantage, target=target)

        # 2. Take one step on the policy, and shorten it if it moved too far.
        def policy_loss(policy: Policy, steps: Steps) -> tuple[Array, Metrics]:
            pi = policy(steps.observation, steps.mask)
            loss = -pi.log_prob(steps.action) * steps.advantage
            entropy = pi.entropy()
            return loss - config.ent_coef * entropy, {"policy_loss": loss, "entropy": entropy}

        value_loss = measures.value_loss(config.vf_coef)
        loss = measures.joint_loss(policy_loss, value_loss) if config.shared_torso else policy_loss
        policy, metrics = agent.policy.step(loss, batch, config.learning_rate)
        policy, change = trust_region.shorten(agent.policy, policy, batch, config.target_kl)
        metrics |= change | measures.explained_variance(rollout, target)
        if config.shared_torso:  # the one network has learned from both losses
            return Agent(policy), metrics

        # 3. Take one step on the critic.
        critic_rate = config.vf_rate_factor * config.learning_rate
        critic, fit = agent.critic.step(value_loss, batch, critic_rate)
        return Agent(policy, critic), metrics | fit
