"""A statistic of each minibatch: PPO that standardises advantages there, as CleanRL's does."""

import jax.numpy as jnp

from policygrad import PPO, Agent, Trainer
from policygrad.maths import measures, returns


def attach_moments(minibatch):
    """Attach the mean and standard deviation of the whole minibatch, excluding padding."""
    mean = minibatch.mean(lambda steps: steps.advantage)
    variance = minibatch.mean(lambda steps: (steps.advantage - mean) ** 2)
    return minibatch.with_shared(center=mean, std=jnp.sqrt(variance) + 1e-8)


class MinibatchPPO(PPO):
    def update(self, config, agent, rollout, key):
        advantage = returns.generalized_advantages(rollout, config.gamma, config.gae_lambda)
        batch = rollout.batch(advantage=advantage, target=rollout.value + advantage)
        minibatches = batch.shuffled(key, config.n_epochs, config.batch_size)

        def compute_loss(policy, steps):
            advantage = (steps.advantage - steps.center) / steps.std
            pi = policy(steps.observation, steps.mask)
            ratio = jnp.exp(pi.log_prob(steps.action) - steps.log_prob)
            clipped = jnp.clip(ratio, 1 - config.clip_eps, 1 + config.clip_eps)
            gain = jnp.minimum(ratio * advantage, clipped * advantage)
            moments = {"advantage_mean": advantage, "advantage_square": advantage**2}
            return -gain - config.ent_coef * pi.entropy(), moments | {"entropy": pi.entropy()}

        rate = config.learning_rate
        policy, metrics = agent.policy.fit(compute_loss, minibatches.map(attach_moments), rate)
        critic, fit = agent.critic.fit(measures.value_loss(), minibatches, rate)
        return Agent(policy, critic), metrics | fit


if __name__ == "__main__":
    trainer = Trainer(MinibatchPPO, "CartPole-v1")
    trainer.train(30_000)
    score = trainer.evaluate()["mean_reward"]
    print(f"Return {score:.0f}")
