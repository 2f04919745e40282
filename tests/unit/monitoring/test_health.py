"""The health checks, on constructed metrics."""

import pytest

from policygrad import Trainer
from policygrad.monitoring.health import HealthChecker

pytestmark = pytest.mark.quick
STEADY = {
    "episodes": 200,
    "mean_reward": 20.0,
    "std_reward": 10.0,
    "entropy": 0.69,
    "approx_kl": 0.01,
    "explained_variance": 0.5,
}


def collect_messages(*changes, algorithm="ppo"):
    health = HealthChecker(Trainer(algorithm, "CartPole-v1").runner.spec)
    rows = [
        STEADY | {"timesteps": 1000 * n, "updates": n} | x for n, x in enumerate([{}, *changes], 1)
    ]
    return [message for row in rows for message in health.check_row(row)]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ([{"approx_kl": 3.0}] * 2, "At 2,000 steps, one update changed the policy enormously"),
        ([{"entropy": 0.01, "mean_reward": 90}], "entropy has fallen too fast"),
        ([{"entropy": 0.2}] * 9 + [{"entropy": 0.01}], "the policy is collapsing"),
        ([{"mean_reward": 400}, {"mean_reward": 100}], "crashed from its best of 400 to 100"),
        ([{"explained_variance": -0.1}] * 25, "the critic explains nothing"),
    ],
)
def test_each_problem_is_reported_once_with_a_setting(changes, words):
    (message,) = collect_messages(*changes)
    assert words in message
    assert "learning_rate" in message


def test_solved_or_noisy_task_gives_no_warning():
    solved = {"mean_reward": 500, "explained_variance": -2}
    assert not collect_messages(*[solved | {"entropy": 0.2}] * 25, solved | {"entropy": 0.01})
    assert not collect_messages({"mean_reward": 40, "std_reward": 80}, {"mean_reward": 5})


def test_trpo_warning_names_target_kl():
    assert "smaller target_kl" in collect_messages({"entropy": 0.0}, algorithm="trpo")[0]
