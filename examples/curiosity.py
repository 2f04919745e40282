"""A third network and an added reward: random network distillation (Burda et al., 2018).

A predictor learns to copy a fixed random network. Its error is a reward for going somewhere new.
"""

import jax
import jax.numpy as jnp
from gymnasium import spaces

from policygrad import PPO, PPOConfig, Schedule, Trainer
from policygrad.maths import returns
from policygrad.settings.schedule import Scheduled


class CuriousConfig(PPOConfig):
    curiosity: Scheduled = Schedule(start=0.1, steps=100_000)  # the added reward's std


class Curious(PPO):
    config_class = CuriousConfig

    def extras(self, config, agent, make):
        return {"target": make.network(16).network, "predictor": make.network(16)}

    def update(self, config, agent, rollout, key):
        target = agent.extras["target"]
        predictor = agent.extras["predictor"]

        def compute_loss(network, steps):
            error = ((network(steps.reached) - target(steps.reached)) ** 2).mean(1)
            return error, {"predictor_loss": error}

        batch = rollout.batch(reached=rollout.next_observation)
        novelty = batch.map(lambda steps: compute_loss(predictor.network, steps)[0])
        bonus = returns.standardize(rollout, novelty.reshape(rollout.real.shape))
        reward = rollout.reward + config.curiosity * bonus
        agent, metrics = super().update(config, agent, rollout.with_reward(reward), key)
        predictor, fit = predictor.fit(compute_loss, batch.shuffled(key, 1, 256), 1e-3)
        return agent._replace(extras={"predictor": predictor}), metrics | fit


class SparseCar:
    """MountainCar with no reward but 1 at the flag, which random actions do not reach."""

    observation_space = spaces.Box(-1.2, 0.6, (2,))
    action_space = spaces.Discrete(3)
    max_episode_steps = 200

    def reset(self, key):
        state = jnp.array([jax.random.uniform(key, minval=-0.6, maxval=-0.4), 0])
        return state, state

    def step(self, key, state, push):
        speed = jnp.clip(state[1] + (push - 1) / 1000 - jnp.cos(3 * state[0]) / 400, -0.07, 0.07)
        position = jnp.maximum(state[0] + speed, -1.2)
        state = jnp.array([position, jnp.where(position > -1.2, speed, 0)])
        return state, state, position >= 0.5, position >= 0.5, False


if __name__ == "__main__":
    trainer = Trainer(Curious, SparseCar())
    trainer.train(200_000)
    score = trainer.evaluate(100)["mean_reward"]
    print(f"{score:.0%} of episodes reach the flag.")
