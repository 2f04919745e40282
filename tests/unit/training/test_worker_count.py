"""Choosing the number of workers."""

import pytest
from integration.shared_envs import SlowCartPole
from support import create_small_config

from policygrad import InputError, Trainer
from policygrad.cli import main
from policygrad.envs.step_cost import StepCost


@pytest.mark.parametrize(
    ("cost", "n_envs", "n_cores", "n_steps", "expected"),
    [
        (StepCost(4e-6), 8, 8, 128, 0),
        (StepCost(4e-6), 1024, 8, 128, 8),
        (StepCost(3e-5), 8, 2, 128, 2),
        (StepCost(3e-5), 8, 16, 5, 0),
        (StepCost(1e-3), 8, 7, None, 4),
        (StepCost(1e-3), 8, 1, 128, 0),
        (StepCost(5e-3, 0.01), 8, 1, 128, 8),
    ],
)
def test_worker_count_follows_the_step_cost(cost, n_envs, n_cores, n_steps, expected):
    assert cost.choose_worker_count(n_envs, n_cores, n_steps) == expected


def test_auto_gives_a_slow_env_workers_and_is_stored_as_auto(tmp_path):
    options = {"config": create_small_config("a2c", n_envs=2), "n_workers": "auto"}
    with Trainer("a2c", SlowCartPole, run_dir=tmp_path, **options) as trainer:
        trainer.train(1)
        assert trainer.n_workers == 2
    assert "n_workers: auto" in (tmp_path / "config.yaml").read_text()
    with Trainer.resume(tmp_path, SlowCartPole) as trainer:
        assert trainer.n_workers == 2
    assert Trainer("a2c", "CartPole-v1", **options).n_workers == 0
    assert Trainer("a2c", SlowCartPole(), n_workers="auto").n_workers == 0
    with pytest.raises(InputError, match='from 0 to 1,024, or "auto"'):
        Trainer("a2c", SlowCartPole, n_workers="many")


def test_train_command_suggests_workers_once(monkeypatch, capsys):
    monkeypatch.setattr("policygrad.cli.train_session.WORKER_SUGGESTION_SECONDS", 0.15)
    monkeypatch.setattr("policygrad.training.worker_count.count_cores", lambda: 2)
    words = "train a2c integration.shared_envs:SlowCartPole --total-timesteps 1280"
    words += " --run-dir none --eval-episodes 1"
    assert main([*words.split(), "--n-envs=4", "--n-steps=16", "--hidden-sizes=8"]) == 0
    assert capsys.readouterr().err.count("--n-workers auto") == 1
