"""An env of pure JAX functions, which trains inside XLA: steer a point to the origin."""

import jax
import jax.numpy as jnp
from gymnasium import spaces

from policygrad import Trainer


class Homing:
    observation_space = spaces.Box(-2, 2, (2,))
    action_space = spaces.Box(-0.1, 0.1, (2,))
    max_episode_steps = 50

    def reset(self, key):
        position = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return position, position  # state, observation

    def step(self, key, position, action):
        position = jnp.clip(position + action, -2, 2)
        distance = jnp.linalg.norm(position)
        # state, observation, reward, terminated, truncated
        return position, position, -distance, distance < 0.05, False


trainer = Trainer("a2c", Homing())
trainer.train(100_000)
score = trainer.evaluate(100)["mean_reward"]
print(f"Return {score:.1f}; standing still earns about -38.")
