"""A custom distribution: a Beta policy (Chou et al., 2017), whose actions never need clipping.

Unlike the built-in `action_distribution="beta"`, its concentration depends on the state.
"""

import jax
import jax.numpy as jnp
from jax.scipy.special import betaln, digamma

from policygrad import PPO, Trainer


class Beta:
    """The continuous actions of one step, from −1 to 1, which policygrad maps to their bounds."""

    n_parameters = 2  # outputs of the network for each number, which `__init__` gets

    def __init__(self, a, b):
        self.a = 1 + jax.nn.softplus(a)
        self.b = 1 + jax.nn.softplus(b)

    def sample(self, key):
        return 2 * jnp.clip(jax.random.beta(key, self.a, self.b), 1e-6, 1 - 1e-6) - 1

    def mode(self):
        return (self.a - self.b) / (self.a + self.b - 2)

    def log_prob(self, action):
        x = (action + 1) / 2
        return jax.scipy.stats.beta.logpdf(x, self.a, self.b) - jnp.log(2)

    def entropy(self):
        return self.compute_cross_entropy(self)

    def kl(self, other):  # for TRPO
        return self.compute_cross_entropy(other) - self.entropy()

    def compute_cross_entropy(self, other):
        log_x, log_rest = (digamma(x) - digamma(self.a + self.b) for x in (self.a, self.b))
        return (
            betaln(other.a, other.b) - (other.a - 1) * log_x - (other.b - 1) * log_rest + jnp.log(2)
        )

    def mean(self):  # with `std`, for `action_probabilities`
        return (self.a - self.b) / (self.a + self.b)

    def std(self):
        return 2 * jnp.sqrt(self.a * self.b / (self.a + self.b + 1)) / (self.a + self.b)


class BetaPPO(PPO):
    distribution = Beta


if __name__ == "__main__":
    trainer = Trainer(BetaPPO, "Pendulum-v1")
    trainer.train(150_000)
    score = trainer.evaluate(50)["mean_reward"]
    print(f"Return {score:.0f}; random actions earn about -1200.")
