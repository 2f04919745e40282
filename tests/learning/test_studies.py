"""Studies and targets on runs that must learn."""

import pytest
from integration.commands import run_command
from integration.imitation_tasks import balance_pole
from integration.studies import create_bandit_env
from support import create_small_config

from policygrad import A2C, Trainer, compare
from policygrad.monitoring.logs import read_rows


@pytest.fixture(scope="module")
def study():
    return compare(
        "ppo",
        "CartPole-v1",
        total_timesteps=3000,
        seeds=5,
        config=create_small_config("ppo"),
        vary={"learning_rate": [0.0, 0.01]},
        baselines={"balance": balance_pole},
        eval_episodes=2,
    )


def test_the_intervals_separate_a_frozen_policy_from_one_that_learns(study):
    frozen, learning, baseline = study.summary()
    assert frozen["high"] < learning["low"] <= learning["iqm"] < baseline["iqm"]


def test_a_run_with_a_varied_setting_equals_a_trainer_with_it(study):
    trainer = Trainer(
        "ppo", "CartPole-v1", seed=3, config=create_small_config("ppo", learning_rate=0.01)
    )
    trainer.train(3000)
    assert study.entries[1].runs[3].score == trainer.evaluate(2, seed=3)["mean_reward"]


def test_a_subclass_is_trained_and_scored_as_itself():
    class Frozen(A2C):
        def update(self, config, agent, rollout, key):
            return agent, {}

    options = {
        "total_timesteps": 10_000,
        "seeds": 1,
        "config": create_small_config("a2c"),
        "eval_episodes": 0,
    }
    study = compare({"frozen": Frozen(), "a2c": "a2c"}, create_bandit_env(), **options)
    frozen, learning = study.summary()
    assert frozen["iqm"] < 0.6
    assert learning["iqm"] > 0.75


def test_a_target_is_reached_long_before_the_last_100_episodes_show_it(tmp_path):
    output = run_command(f"train ppo CartPole-v1 --target-score=475 --run-dir={tmp_path}")
    assert "Reached the target score of 475" in output.stdout
    last_row = read_rows(tmp_path)[-1]
    assert last_row["current_reward"] >= 475
    assert last_row["mean_reward"] < 425
