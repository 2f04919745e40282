"""A constraint: PPO-Lagrangian, with a cost from `info`, a second critic and a multiplier."""

import jax.numpy as jnp
from gymnasium import spaces

from policygrad import PPO, Agent, PPOConfig, Trainer
from policygrad.maths import measures, returns


class LagrangianConfig(PPOConfig):
    cost_limit: float = 0.25  # of the mean step


class Lagrangian(PPO):
    config_class = LagrangianConfig
    signals = ("cost",)

    def extras(self, config, agent, make):
        return {"cost_critic": make.critic(), "multiplier": 0.0}

    def update(self, config, agent, rollout, key):
        def fit_critic(critic, valued):
            advantage = returns.generalized_advantages(valued, config.gamma, config.gae_lambda)
            minibatches = valued.batch(target=valued.value + advantage).shuffled(key, 4, 256)
            return critic.fit(measures.value_loss(), minibatches, 1e-3)[0]

        cost = rollout.signals["cost"]
        cost_critic = agent.extras["cost_critic"]
        costs = rollout.with_reward(cost / rollout.reward_scale).valued_by(cost_critic.network)
        # The multiplier rises while the cost exceeds the limit. The excess damps its oscillation.
        excess = rollout.batch(cost=cost).mean(lambda s: s.cost) / (0.9 * config.cost_limit) - 1
        multiplier = jnp.maximum(agent.extras["multiplier"] + 0.1 * excess, 0)
        cost_weight = jnp.maximum(multiplier + excess, 0)

        # PPO's own step on the policy, with the cost taken off both rewards and values.
        penalized = rollout.with_reward(rollout.reward - cost_weight * costs.reward)
        penalized = penalized.valued_by(
            lambda x: agent.critic.network(x) - cost_weight * cost_critic.network(x)
        )
        policy = super().update(config, agent, penalized, key)[0].policy
        extras = {"cost_critic": fit_critic(cost_critic, costs), "multiplier": multiplier}
        return Agent(policy, fit_critic(agent.critic, rollout), extras), {"multiplier": multiplier}


class Speeding:
    """Speed earns reward, and its square is the cost. A cost of 0.25 allows about half speed."""

    observation_space = action_space = spaces.Box(0, 1, (1,))
    max_episode_steps = 20

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, key, speed, throttle):
        speed = (speed + throttle) / 2
        return speed, speed, speed[0], False, False, {"cost": speed[0] ** 2}


if __name__ == "__main__":
    metrics = Trainer(Lagrangian, Speeding(), config={"gamma": 0.9}).train(100_000)
    score = metrics["mean_reward"]
    cost = metrics["info/cost"]
    print(f"Return {score:.1f} at a cost of {cost:.3f} a step; full speed would cost about 0.9.")
