"""Dispatch jobs on one machine to minimise their weighted tardiness: train on 5 to 10, serve 50."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Dispatching(gym.Env):
    """Choose the next job. Each waiting job shows its duration, its weight and its slack.

    Due dates follow Potts and Van Wassenhove (1985), with a tardiness factor and a range of 0.6.
    """

    def __init__(self, min_jobs=5, max_jobs=10):
        self.min_jobs = min_jobs
        self.max_jobs = max_jobs
        self.observation_space = spaces.Sequence(spaces.Box(-np.inf, np.inf, (3,)), stack=True)
        self.action_space = spaces.Discrete(max_jobs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.integers(self.min_jobs, self.max_jobs + 1)
        durations = self.np_random.uniform(0.1, 1.0, count)
        weights = self.np_random.uniform(0.1, 1.0, count)
        due_dates = durations.sum() * self.np_random.uniform(0.1, 0.7, count)
        self.jobs = np.stack([durations, weights, due_dates - durations], 1).astype(np.float32)
        return self.jobs, {}

    def step(self, action):
        duration, weight, slack = self.jobs[action]
        self.jobs = np.delete(self.jobs, action, 0)
        self.jobs[:, 2] -= duration
        return self.jobs, float(weight * min(slack, 0)), len(self.jobs) == 0, False, {}


def choose_by_atc(jobs, lookahead=2.0):
    """The apparent tardiness cost rule (Vepsalainen and Morton, 1987)."""
    durations, weights, slacks = jobs.T
    urgency = -np.maximum(slacks, 0) / (lookahead * durations.mean())
    return np.argmax(np.log(weights / durations) + urgency)


if __name__ == "__main__":
    from policygrad import Trainer

    trainer = Trainer("ppo", Dispatching, config={"pointer_input": "observation"})
    trainer.train(200_000)
    for env in Dispatching(50, 50), Dispatching(5, 10):
        scores = trainer.evaluate(200, env=env, rule=choose_by_atc)
        score = scores["mean_reward"] - scores["rule"]["mean_reward"]
        print(
            f"Up to {env.max_jobs} jobs: the agent scores {scores['mean_reward']:.2f}, "
            f"and the ATC rule {scores['rule']['mean_reward']:.2f}."
        )
