"""A whole new algorithm: PPO's other variant, with a KL penalty in place of clipping."""

import jax.numpy as jnp

from policygrad import Algorithm, Config, Trainer
from policygrad.maths import measures, returns
from policygrad.maths.learner import Agent


class PenaltyConfig(Config):
    learning_rate: float = 1e-3
    n_steps: int = 128
    kl_coef: float = 1.0


class KLPenalty(Algorithm):
    name = "kl-penalty"
    config_class = PenaltyConfig

    def update(self, config, agent, rollout, key):
        advantage = returns.generalized_advantages(rollout, config.gamma, 0.95)
        batch = rollout.batch(
            advantage=returns.standardize(rollout, advantage), target=rollout.value + advantage
        )
        minibatches = batch.shuffled(key, n_epochs=3, batch_size=256)

        def compute_loss(policy, steps):
            pi = policy(steps.observation, steps.mask)
            kl = agent.policy.network(steps.observation, steps.mask).kl(pi)
            gain = jnp.exp(pi.log_prob(steps.action) - steps.log_prob) * steps.advantage
            return config.kl_coef * kl - gain, {"approx_kl": kl, "entropy": pi.entropy()}

        policy, metrics = agent.policy.fit(compute_loss, minibatches, config.learning_rate)
        critic, fit = agent.critic.fit(measures.value_loss(), minibatches, config.learning_rate)
        return Agent(policy, critic), metrics | fit


trainer = Trainer(KLPenalty(), "CartPole-v1", config={"kl_coef": 2.0})
trainer.train(60_000)
score = trainer.evaluate()["mean_reward"]
print(f"Return {score:.0f}")
