"""Several episodes from one start: the leave-one-out baseline of RLOO (Ahmadian et al., 2024).

What the start alone decides is the same throughout a group, so it cancels without any critic.
GRPO (Shao et al., 2024) also divides by the group's standard deviation.
"""

from typing import ClassVar

import jax
from gymnasium import spaces

from policygrad import Agent, Algorithm, Config, Trainer
from policygrad.maths import returns


class GroupConfig(Config):
    learning_rate: float = 3e-3
    n_envs: int = 32
    group_size: int = 4  # each env plays one episode, and this many share an initial state
    has_critic: ClassVar = False


class GroupBaseline(Algorithm):
    config_class = GroupConfig

    def update(self, config, agent, rollout, key):
        scores = returns.episode_returns(rollout, config.gamma)[0].reshape(-1, config.group_size)
        others = (scores.sum(1, keepdims=True) - scores) / (config.group_size - 1)
        advantage = rollout.real * (scores - others).ravel()  # an episode's, at each of its steps

        def compute_loss(policy, steps):
            pi = policy(steps.observation, steps.mask)
            return -pi.log_prob(steps.action) * steps.advantage, {"entropy": pi.entropy()}

        batch = rollout.batch(advantage=returns.standardize(rollout, advantage))
        policy, metrics = agent.policy.step(compute_loss, batch, config.learning_rate)
        return Agent(policy), metrics


class Exam:
    """Answer a question three times. Each right answer earns 1, on top of a large unseen bonus."""

    observation_space = action_space = spaces.Discrete(4)
    max_episode_steps = 3

    def reset(self, key):
        question = jax.random.randint(key, (), 0, 4)
        return (question, 1000 * jax.random.normal(jax.random.fold_in(key, 1))), question

    def step(self, key, state, answer):
        question, bonus = state
        is_right = answer == question
        return state, question, bonus + is_right, False, False, {"is_success": is_right}


if __name__ == "__main__":
    trainer = Trainer(GroupBaseline, Exam())
    trainer.train(5_000)
    score = trainer.evaluate(100, deterministic=False)["success_rate"]
    print(f"{score:.0%} of answers are right; guessing gets 25%.")
