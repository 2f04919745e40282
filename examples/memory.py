"""A custom recurrent module, on a task that needs memory."""

import equinox as eqx
import jax
import jax.numpy as jnp
from gymnasium import spaces

from policygrad import Trainer


class Recall:
    """Shows a cue of 0 or 1, then blanks, and ten steps after the cue asks for it."""

    BLANK = 2
    QUESTION = 3
    DELAY = 10
    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)
    max_episode_steps = DELAY + 1

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 2)
        return (cue, jnp.int32(0)), cue

    def step(self, key, state, action):
        cue, time = state
        observation = jnp.where(time + 1 == self.DELAY, self.QUESTION, self.BLANK)
        is_asked = time == self.DELAY
        return (cue, time + 1), observation, is_asked & (action == cue), is_asked, False


class LeakySum(eqx.Module):
    """A recurrent module whose carry is a decaying sum of its inputs."""

    write: eqx.nn.Linear
    read: eqx.nn.Linear

    def __init__(self, key):
        keys = jax.random.split(key)
        self.write = eqx.nn.Linear(4, 16, key=keys[0])
        self.read = eqx.nn.Linear(16, 2, key=keys[1])

    def initial_carry(self):
        return jnp.zeros(16)

    def __call__(self, observation, carry):
        carry = 0.95 * carry + self.write(observation)
        return self.read(jnp.tanh(carry)), carry


if __name__ == "__main__":
    trainer = Trainer("a2c", Recall(), policy=LeakySum)
    trainer.train(60_000)
    score = trainer.evaluate(100)["mean_reward"]
    print(f"It recalls {score:.0%} of the cues.")
