"""State between updates: PPO with a KL penalty whose weight β adapts (Schulman et al., 2017)."""

import jax.numpy as jnp

from policygrad import Agent, Algorithm, Config, Trainer
from policygrad.maths import measures, returns


class AdaptiveKLConfig(Config):
    learning_rate: float = 1e-3
    n_steps: int = 128
    target_kl: float = 0.005


class AdaptiveKL(Algorithm):
    config_class = AdaptiveKLConfig

    def extras(self, config, agent, make):
        return {"beta": 100.0}  # far too high, to show that it adapts

    def update(self, config, agent, rollout, key):
        beta = agent.extras["beta"]
        old_policy = agent.policy.network
        advantage = returns.generalized_advantages(rollout, config.gamma, 0.95)
        batch = rollout.batch(
            advantage=returns.standardize(rollout, advantage), target=rollout.value + advantage
        )
        minibatches = batch.shuffled(key, n_epochs=6, batch_size=128)

        def compute_kl(policy, steps):
            inputs = steps.observation, steps.mask
            return old_policy(*inputs).kl(policy(*inputs))

        def compute_loss(policy, steps):
            pi = policy(steps.observation, steps.mask)
            gain = jnp.exp(pi.log_prob(steps.action) - steps.log_prob) * steps.advantage
            return beta * compute_kl(policy, steps) - gain, {"entropy": pi.entropy()}

        policy, metrics = agent.policy.fit(compute_loss, minibatches, config.learning_rate)
        critic, fit = agent.critic.fit(measures.value_loss(), minibatches, config.learning_rate)

        mean_kl = batch.mean(lambda steps: compute_kl(policy.network, steps))
        beta *= jnp.where(mean_kl > 1.5 * config.target_kl, 2, 1)
        beta /= jnp.where(mean_kl < config.target_kl / 1.5, 2, 1)
        beta = jnp.clip(beta, 1e-4, 1e4)
        metrics |= fit | {"approx_kl": mean_kl, "beta": beta}
        return Agent(policy, critic, {"beta": beta}), metrics


if __name__ == "__main__":
    trainer = Trainer(AdaptiveKL, "CartPole-v1")
    beta = trainer.train(50_000)["beta"]
    score = trainer.evaluate()["mean_reward"]
    print(f"Return {score:.0f}; beta went from 100 to {beta:.2g}")
