"""Expected Policy Gradient (Ciosek and Whiteson, 2018): the gradient over all actions at once.

∇J = mean over states of ∇ E[Q(s, a)]      with a ~ π(·|s), and a learned Q held fixed

The expectation is a sum over discrete actions. A continuous action is a differentiable function of
the policy and some noise, so the gradient flows through Q (Heess et al., 2015).
"""

from typing import Annotated, Any, ClassVar, override

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from policygrad.algorithms.base import Algorithm
from policygrad.algorithms.network_factory import NetworkFactory
from policygrad.errors import InputError
from policygrad.maths import measures, returns
from policygrad.maths.action_critic import ActionCritic
from policygrad.maths.batches import Steps
from policygrad.maths.learner import Agent, Learner, Metrics
from policygrad.maths.rollout import Rollout
from policygrad.networks.models import Policy
from policygrad.settings import config as setting
from policygrad.settings.config import UnusedSetting, describe_field
from policygrad.settings.model import Integer, NoneAsText, Real

# The entropy bonus doubles when the entropy of each element of an action falls by this many nats.
DOUBLING_ENTROPY = 0.15


class EPGConfig(setting.Config):
    """The settings of EPG."""

    # Q's slope in a continuous action is more reliable than its small gaps between discrete ones.
    continuous_defaults: ClassVar = dict(
        learning_rate=2e-3, target_kl=0.2, gae_lambda=0.7, target_entropy=0.0
    )
    bounded_defaults: ClassVar = dict(action_distribution="squashed")
    large_image_defaults: ClassVar = dict(
        learning_rate=2.5e-4, q_learning_rate=2.5e-4, n_epochs=1, replay_steps=2048, replay_factor=2
    )
    textbook: ClassVar = {
        **setting.Config.textbook,
        "target_kl": None,
        "target_entropy": None,
        "warmup_steps": 0,
    }

    activation: setting.Activation = "relu"
    layer_norm: setting.LayerNorm = True
    learning_rate: setting.LearningRate = 4e-4
    n_steps: setting.NSteps = 32
    replay_steps: Annotated[
        setting.Count, describe_field("size of the replay buffer, which holds the latest steps")
    ] = 65_536
    replay_factor: Annotated[
        setting.IterationCount, describe_field("steps that an update replays for each new step")
    ] = 16
    n_epochs: Annotated[
        setting.IterationCount, describe_field("passes of Q over the replayed steps")
    ] = 3
    batch_size: Annotated[setting.Count, describe_field("maximum minibatch size")] = 256
    gae_lambda: setting.GaeLambda = 0.8
    bootstrap_time_limits: setting.BootstrapTimeLimits = True
    q_learning_rate: Annotated[
        setting.LearningRate, describe_field("learning rate of the critics' optimizers")
    ] = 1e-3
    q_hidden_sizes: Annotated[
        setting.LayerSizes, Field(min_length=1), describe_field("sizes of the hidden layers of Q")
    ] = (128, 128)
    target_kl: Annotated[
        setting.Positive | None,
        NoneAsText,
        describe_field("KL divergence at which the policy's pass stops early, or none"),
    ] = 0.02
    warmup_steps: Annotated[
        Integer, Field(ge=0, le=2**24), describe_field("steps before the policy starts to learn")
    ] = 4096
    ent_coef: setting.EntCoef = 0.05
    target_entropy: Annotated[
        Real | None,
        NoneAsText,
        describe_field(
            "entropy per action element below which the bonus exceeds ent_coef, or none"
        ),
    ] = 0.2

    @override
    def get_unused_settings(self) -> dict[str, UnusedSetting]:
        if isinstance(self.ent_coef, float) and self.ent_coef == 0:
            return {"target_entropy": UnusedSetting("it scales ent_coef, which is 0", (None,))}
        return {}


class EPG(Algorithm):
    """Expected Policy Gradient: the policy climbs a Q that is fitted to recent steps."""

    name = "epg"
    config_class = EPGConfig

    @override
    def extras(self, config: EPGConfig, agent: Agent, make: NetworkFactory) -> dict[str, Any]:
        max_entropy = agent.policy.network.head.max_entropy_per_element
        if 0 < max_entropy <= (config.target_entropy or 0):
            raise InputError(
                f"target_entropy must be below {max_entropy:.3g}, the entropy per element of "
                f"uniformly random actions; got {config.target_entropy}."
            )
        return {"q": make.action_critic(agent.policy, config.q_hidden_sizes), "step_count": 0.0}

    @override
    def update(
        self, config: EPGConfig, agent: Agent, rollout: Rollout, key: Array
    ) -> tuple[Agent, Metrics]:
        replay = rollout.replay
        old_policy = agent.policy.network
        noise_key, q_key, policy_key = jax.random.split(key, 3)
        noise = agent.extras["q"].network.draw_noise(noise_key, replay.reward.shape)

        # 1. Fit Q to λ-returns, which bootstrap from its own mean over the policy's actions.
        def q_loss(q: ActionCritic, steps: Steps) -> tuple[Array, Metrics]:
            squared_error = (q(steps.observation, steps.action) - steps.target) ** 2
            return squared_error, {"q_loss": squared_error}

        def run_epoch(q: Learner, key: Array) -> tuple[Learner, Any]:
            def compute_value(steps: Steps) -> Array:
                pi = old_policy(steps.observation, steps.mask)
                return q.network.average(steps.observation, pi, steps.noise)

            valued = replay.with_values(replay.batch(noise=noise).map(compute_value))
            advantage = returns.generalized_advantages(valued, config.gamma, config.gae_lambda)
            target = valued.value + advantage
            minibatches = replay.batch(target=target).shuffled(key, 1, config.batch_size)
            fitted, metrics = q.fit(q_loss, minibatches, config.q_learning_rate)
            return fitted, (advantage, target, metrics)

        keys = jax.random.split(q_key, config.n_epochs)
        q, epochs = jax.lax.scan(run_epoch, agent.extras["q"], keys)
        advantage, target, q_metrics = jax.tree.map(lambda x: x[-1], epochs)

        # 2. Weigh the entropy bonus: more as the entropy falls, and less while it is high.
        ent_coef = config.ent_coef
        if config.target_entropy is not None:
            mean = rollout.batch().mean(lambda x: old_policy(x.observation, x.mask).entropy())
            shortfall = config.target_entropy - mean / rollout.action.shape[-1]
            ent_coef *= jnp.exp2(jnp.minimum(shortfall / DOUBLING_ENTROPY, 10))
        scale = returns.compute_std(replay, advantage) if config.normalize_advantages else 1

        # 3. Climb the mean of Q over the policy's actions, until the policy has moved far enough.
        # A new Q would mislead the policy, which therefore waits through a warm-up.
        def expected_loss(policy: Policy, steps: Steps) -> tuple[Array, Metrics]:
            pi = policy(steps.observation, steps.mask)
            loss = -q.network.average(steps.observation, pi, steps.noise)
            kl = old_policy(steps.observation, steps.mask).kl(pi)
            metrics = {"policy_loss": loss, "entropy": pi.entropy(), "approx_kl": kl}
            return loss / scale - ent_coef * measures.compute_exploration_bonus(pi), metrics

        step_count = agent.extras["step_count"] + rollout.n_steps

        def should_stop(metrics: Metrics) -> Array:
            max_kl = jnp.inf if config.target_kl is None else config.target_kl
            return (step_count < config.warmup_steps) | (metrics["approx_kl"] > max_kl)

        batch = replay.batch(noise=noise, target=target)
        minibatches = batch.shuffled(policy_key, 1, config.batch_size)
        rate = config.learning_rate
        policy, metrics = agent.policy.fit(expected_loss, minibatches, rate, should_stop)

        # 4. Fit V, which gives the value where a stored sequence ends before its episode does.
        critic, fit = agent.critic.fit(measures.value_loss(), minibatches, config.q_learning_rate)
        metrics |= q_metrics | fit | measures.explained_variance(replay, target)
        extras = {"q": q, "step_count": step_count}
        return Agent(policy, critic, extras), metrics | {"ent_weight": ent_coef}

    @override
    def passes(self, config: EPGConfig) -> tuple[int, int]:
        return config.replay_factor * (config.n_epochs + 1), config.batch_size
