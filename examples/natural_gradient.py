"""Natural policy gradient (Kakade, 2001), on whole episodes or, with `n_steps`, on rollouts.

Each step is along F⁻¹g, where F is the Fisher matrix, and as long as a KL of `target_kl` allows.
"""

from dataclasses import replace

import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from policygrad import Agent, Algorithm, Config, Trainer
from policygrad.maths import measures, returns, trust_region


class NaturalConfig(Config):
    n_episodes: int = 16
    n_steps: int | None = None
    target_kl: float = 0.01
    damping: float = 0.1


class NaturalGradient(Algorithm):
    config_class = NaturalConfig

    def update(self, config, agent, rollout, key):
        advantage = returns.generalized_advantages(rollout, config.gamma, 0.97)
        batch = rollout.batch(
            advantage=returns.standardize(rollout, advantage), target=rollout.value + advantage
        )

        def compute_loss(policy, steps):
            pi = policy(steps.observation, steps.mask)
            return -pi.log_prob(steps.action) * steps.advantage, {"entropy": pi.entropy()}

        parameters, policy_at = ravel_pytree(agent.policy.network)
        loss_gradient, metrics = agent.policy.gradient(compute_loss, batch)

        def multiply_by_fisher(vector):
            product = trust_region.fisher_product(policy_at, parameters, batch, vector)
            return product + config.damping * vector

        gradient = -ravel_pytree(loss_gradient)[0]
        direction, image = trust_region.conjugate_gradient(multiply_by_fisher, gradient, 10)
        length = jnp.sqrt(2 * config.target_kl / (direction @ image + 1e-12))
        policy = replace(agent.policy, network=policy_at(parameters + length * direction))

        critic, fit = agent.critic.fit(measures.value_loss(), batch.shuffled(key, 3, 128), 1e-3)
        return Agent(policy, critic), metrics | fit | measures.policy_change(policy.network, batch)


if __name__ == "__main__":
    trainer = Trainer(NaturalGradient, "CartPole-v1")
    updates = trainer.train(40_000)["updates"]
    score = trainer.evaluate()["mean_reward"]
    print(f"Return {score:.0f} after only {updates} steps of the policy")
