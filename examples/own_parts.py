"""Custom networks, optimiser and loss term, in a built-in algorithm."""

import equinox as eqx
import jax
import optax

from policygrad import Trainer


class Residual(eqx.Module):
    """Takes one observation. As a policy it gives one logit for each action."""

    entry: eqx.nn.Linear
    block: eqx.nn.Linear
    exit: eqx.nn.Linear

    def __init__(self, n_outputs, key):
        keys = jax.random.split(key, 3)
        self.entry = eqx.nn.Linear(4, 32, key=keys[0])
        self.block = eqx.nn.Linear(32, 32, key=keys[1])
        self.exit = eqx.nn.Linear(32, n_outputs, key=keys[2])

    def __call__(self, observation):
        x = jax.nn.tanh(self.entry(observation))
        return self.exit(x + jax.nn.tanh(self.block(x)))


def penalize_logits(policy, steps):
    """Return a penalty for each step, which is added to its loss."""
    return 1e-3 * (policy(steps.observation, steps.mask).logits ** 2).mean((1, 2))


trainer = Trainer(
    "a2c",
    "CartPole-v1",
    policy=lambda key: Residual(2, key),
    critic=lambda key: Residual(1, key),
    optimizer=lambda learning_rate: optax.adamw(learning_rate, weight_decay=1e-3),
    extra_loss=penalize_logits,
    config={"learning_rate": 2e-3},
)
metrics = trainer.train(100_000)
score = trainer.evaluate()["mean_reward"]
print(f"Return {score:.0f}, extra loss {metrics['extra_loss']:.2g}")
