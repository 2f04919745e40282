"""Health checks where all agents of a game get one noisy return."""

from dataclasses import replace

import numpy as np
import pytest

from policygrad import Trainer
from policygrad.monitoring.advice import describe_greedy_gap
from policygrad.monitoring.health import HealthChecker


def check_games(returns, agent_count):
    """Return the messages for games with these `returns`, with one row for every 10 games."""
    spec = Trainer("ppo", "CartPole-v1").runner.spec
    health = HealthChecker(replace(spec, spaces=replace(spec.spaces, n_agents=agent_count)))
    episodes = np.repeat(returns, agent_count)
    messages = []
    for count in range(10 * agent_count, len(episodes), 10 * agent_count):
        window = episodes[:count][-100:]
        row = {"mean_reward": window.mean(), "std_reward": window.std()}
        messages += health.check_row(row | {"episodes": count, "timesteps": count})
    return messages


@pytest.mark.parametrize("agent_count", [2, 10, 50, 600])
def test_noise_is_not_a_crash(agent_count):
    assert not check_games(np.random.default_rng(0).normal(1, 5, 3000), agent_count)


@pytest.mark.parametrize("agent_count", [2, 10, 600])
def test_a_crash_is_reported(agent_count):
    returns = np.random.default_rng(0).normal(np.repeat([20, 0], 1500), 5)
    (message,) = check_games(returns, agent_count)
    assert "crashed" in message


def test_the_greedy_score_is_compared_with_games_and_not_agents():
    training = {"episodes": 5000, "mean_reward": 2.0, "std_reward": 1.0}
    scores = {"n_episodes": 100, "mean_reward": 0.0, "std_reward": 1.0}
    assert describe_greedy_gap(training, scores)
    assert describe_greedy_gap(training, scores, cluster_size=50) is None
