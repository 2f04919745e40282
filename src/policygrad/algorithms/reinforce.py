"""REINFORCE (Williams, 1992): make each action likelier in proportion to the return after it.

ĝ = (1/N) Σᵢ Σₜ ∇log π(aₜ|sₜ) · Gₜ      over N whole episodes
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, override

from jax import Array

from policygrad.algorithms.base import Algorithm
from policygrad.maths import returns, trust_region
from policygrad.maths.batches import Steps
from policygrad.maths.learner import Agent, Metrics
from policygrad.maths.rollout import Rollout
from policygrad.networks.models import Policy
from policygrad.settings import config as setting


class REINFORCEConfig(setting.Config):
    """The settings of REINFORCE."""

    memory_defaults: ClassVar = dict(learning_rate=1.5e-3)
    textbook: ClassVar[Mapping[str, Any]] = {
        **setting.Config.textbook,
        "optimizer": "sgd",
        "target_kl": None,
    }

    learning_rate: setting.LearningRate = 3e-3
    target_kl: setting.TargetKL = 0.02
    n_episodes: Annotated[setting.Count, setting.describe_field("whole episodes in a batch")] = 16
    reward_to_go: setting.RewardToGo = True
    discount_gradient: setting.DiscountGradient = False
    average: setting.Average = "episodes"

    @property
    def has_critic(self) -> bool:
        """False, since REINFORCE has no baseline."""
        return False


class REINFORCE(Algorithm):
    """REINFORCE: one gradient step on each batch of whole episodes, without a baseline."""

    name = "reinforce"
    config_class = REINFORCEConfig

    @override
    def update(
        self, config: REINFORCEConfig, agent: Agent, rollout: Rollout, key: Array
    ) -> tuple[Agent, Metrics]:
        # 1. Score each action by the return that followed it, or by its whole episode's.
        if config.reward_to_go:
            score = returns.rewards_to_go(rollout, config.gamma)
        else:
            score = returns.episode_returns(rollout, config.gamma)
        if config.normalize_advantages:
            score = returns.standardize(rollout, score)
        if config.discount_gradient and config.reward_to_go:  # G₀ holds each γᵗ already
            score *= returns.discounts(rollout, config.gamma)

        # 2. Write a loss whose gradient is −ĝ. Losses are averaged over steps, so an average
        #    over episodes is that times the steps in an episode.
        scale = rollout.n_steps / rollout.n_episodes if config.average == "episodes" else 1.0

        def policy_loss(policy: Policy, steps: Steps) -> tuple[Array, Metrics]:
            pi = policy(steps.observation, steps.mask)
            loss = -pi.log_prob(steps.action) * steps.score
            entropy = pi.entropy()
            metrics = {"policy_loss": scale * loss, "entropy": entropy}
            return scale * (loss - config.ent_coef * entropy), metrics

        # 3. Take one step, and shorten it if it moved the policy too far.
        batch = rollout.batch(score=score)
        policy, metrics = agent.policy.step(policy_loss, batch, config.learning_rate)
        policy, change = trust_region.shorten(agent.policy, policy, batch, config.target_kl)
        return Agent(policy), metrics | change
