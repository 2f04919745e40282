"""Vanilla Policy Gradient: REINFORCE with a baseline, which lowers the variance without bias.

ĝ = mean over steps of ∇log π(aₜ|sₜ) · Âₜ      Âₜ = Gₜ − V(sₜ) at λ = 1, and GAE below
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, override

from jax import Array

from policygrad.algorithms.base import Algorithm
from policygrad.maths import measures, returns, trust_region
from policygrad.maths.batches import Steps
from policygrad.maths.learner import Agent, Metrics
from policygrad.maths.rollout import Rollout
from policygrad.networks.models import Policy
from policygrad.settings import config as setting
from policygrad.settings.config import OptionalCount, UnusedSetting, describe_field


class VPGConfig(setting.Config):
    """The settings of VPG."""

    memory_defaults: ClassVar = dict(learning_rate=2e-3, vf_steps=5)
    textbook: ClassVar[Mapping[str, Any]] = {
        **setting.Config.textbook,
        "optimizer": "sgd",
        "target_kl": None,
        "gae_lambda": 1.0,
        "vf_steps": 1,
        "bootstrap_time_limits": False,
    }

    learning_rate: setting.LearningRate = 4e-3
    target_kl: setting.TargetKL = 0.02
    steps_per_batch: Annotated[
        setting.Count,
        describe_field("target steps per batch of whole episodes, without n_episodes or n_steps"),
    ] = 1000
    n_episodes: Annotated[OptionalCount, describe_field("whole episodes in a batch")] = None
    n_steps: Annotated[
        OptionalCount, describe_field("rollout length: steps of each env per update")
    ] = None
    reward_to_go: setting.RewardToGo = True
    discount_gradient: setting.DiscountGradient = False
    average: setting.Average = "steps"
    baseline: Annotated[
        Literal["learned", "mean", "none"],
        describe_field("a learned critic, the mean return of the other episodes, or none"),
    ] = "learned"
    gae_lambda: setting.GaeLambda = 0.97
    bootstrap_time_limits: setting.BootstrapTimeLimits = True
    vf_learning_rate: setting.VfLearningRate = 3e-3
    vf_steps: setting.VfSteps = 10
    shared_torso: setting.SharedTorso = False
    vf_coef: setting.VfCoef = 0.5

    @property
    def has_critic(self) -> bool:
        """Whether the baseline is a learned value function."""
        return self.baseline == "learned"

    @override
    def get_unused_settings(self) -> dict[str, UnusedSetting]:
        unused = {"vf_coef": UnusedSetting("without shared_torso, vf_learning_rate applies")}
        if self.shared_torso and self.has_critic:
            reason = "a shared torso takes one step, on both losses"
            unused = {
                "vf_learning_rate": UnusedSetting(reason),
                "vf_steps": UnusedSetting(reason, (1,)),
            }
        if self.n_steps or self.n_episodes:
            unused["steps_per_batch"] = UnusedSetting("n_steps or n_episodes sets the batch")
        if self.n_steps:
            reason = "it needs whole episodes, and n_steps truncates them"
            keys = ("n_episodes", "reward_to_go", "discount_gradient", "average", "baseline")
            return unused | {
                key: UnusedSetting(reason, (VPGConfig.model_fields[key].default,)) for key in keys
            }
        if not self.reward_to_go:
            unused["gae_lambda"] = UnusedSetting("reward_to_go=False uses whole returns", (1.0,))
        if not self.has_critic:
            reason = f"baseline={self.baseline!r} has no critic"
            unused |= {"vf_learning_rate": UnusedSetting(reason), "vf_steps": UnusedSetting(reason)}
            unused["shared_torso"] = UnusedSetting(reason, (False,))
            unused |= {
                "gae_lambda": UnusedSetting(reason, (1.0,)),
                "bootstrap_time_limits": UnusedSetting(reason, (False,)),
            }
        return unused


class VPG(Algorithm):
    """Vanilla Policy Gradient: one gradient step with a baseline, and then a fit of the critic."""

    name = "vpg"
    config_class = VPGConfig

    @override
    def update(
        self, config: VPGConfig, agent: Agent, rollout: Rollout, key: Array
    ) -> tuple[Agent, Metrics]:
        # 1. Estimate how much better each action was than expected, with the critic as it is.
        target = returns.rewards_to_go(rollout, config.gamma)
        score = target if config.reward_to_go else returns.episode_returns(rollout, config.gamma)
        if config.baseline == "none":
            advantage = score
        elif config.baseline == "mean":
            advantage = score - returns.mean_of_other_episodes(rollout, score)
        elif config.reward_to_go:
            advantage = returns.generalized_advantages(rollout, config.gamma, config.gae_lambda)
        else:
            advantage = score - rollout.value
        if config.normalize_advantages:
            advantage = returns.standardize(rollout, advantage)
        if config.discount_gradient and config.reward_to_go:  # G₀ holds each γᵗ already
            advantage *= returns.discounts(rollout, config.gamma)

        # 2. Take one step along ĝ, and shorten it if it moved the policy too far.
        scale = rollout.n_steps / rollout.n_episodes if config.average == "episodes" else 1.0

        def policy_loss(policy: Policy, steps: Steps) -> tuple[Array, Metrics]:
            pi = policy(steps.observation, steps.mask)
            loss = -pi.log_prob(steps.action) * steps.advantage
            entropy = pi.entropy()
            metrics = {"policy_loss": scale * loss, "entropy": entropy}
            return scale * (loss - config.ent_coef * entropy), metrics

        batch = rollout.batch(advantage=advantage, target=target)
        both = measures.joint_loss(policy_loss, measures.value_loss(config.vf_coef))
        loss = both if config.shared_torso else policy_loss
        policy, metrics = agent.policy.step(loss, batch, config.learning_rate)
        policy, change = trust_region.shorten(agent.policy, policy, batch, config.target_kl)
        metrics |= change
        if config.has_critic:
            metrics |= measures.explained_variance(rollout, target)
        if config.shared_torso or not config.has_critic:
            return Agent(policy), metrics

        # 3. Fit the critic to the returns.
        critic, fit = agent.critic.fit(
            measures.value_loss(), batch.repeated(config.vf_steps), config.vf_learning_rate
        )
        return Agent(policy, critic), metrics | fit

    @override
    def passes(self, config: VPGConfig) -> tuple[int, None]:
        return 1 if config.shared_torso else config.vf_steps, None
