"""One pass through each library that we use. `make test-oldest` runs it on their minimums."""

import equinox as eqx
import gymnasium as gym
import optax
import pytest
from gymnasium.vector import AutoresetMode
from support import Scripted, create_small_config, create_wrapped_vector_env, have_same_weights

from policygrad import Trainer
from policygrad.cli import main
from policygrad.monitoring.progress import show_progress

SMALL = "--hidden-sizes 8 --n-envs 4 --n-steps 16 --total-timesteps 128"


@pytest.mark.slow
def test_each_command_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in (
        f"train a2c CartPole-v1 {SMALL} --run-dir run --compiled false --n-workers 2",
        "resume run --total-timesteps 256",
        "eval run --episodes 2 --csv scores.csv",
        "play run --gif agent.gif",
        "plot run",
        "export run",
        "check Taxi-v4 --steps 20",
        "compare a2c --env Blackjack-v1 --seeds 1 --total-timesteps 64",
    ):
        assert main(line.split()) == 0, line


@pytest.mark.slow
def test_custom_parts_train_compiled_and_load(tmp_path):
    parts = {
        "policy": lambda key: eqx.nn.MLP(4, 2, 4, 1, key=key),
        "optimizer": optax.inject_hyperparams(optax.adam),
    }
    trainer = Trainer("ppo", "CartPole-v1", config=create_small_config("ppo"), **parts)
    trainer.train(64)
    trainer.save(tmp_path / "agent")
    assert have_same_weights(trainer, Trainer.from_checkpoint(tmp_path / "agent", **parts))


def test_vector_monitor_that_misses_steps_is_ignored():
    envs = create_wrapped_vector_env(Scripted(length=3).make, 2, AutoresetMode.SAME_STEP)
    trainer = Trainer("a2c", gym.wrappers.vector.RecordEpisodeStatistics(envs))
    assert trainer.evaluate(6)["returns"] == [3] * 6


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_drawn(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    with show_progress(0, 10) as show:
        show({"timesteps": 5})
    assert "5/10 steps" in capsys.readouterr().err
