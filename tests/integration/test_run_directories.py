"""Run directories, logs and the monitor."""

import csv
import itertools
import json
import shutil
import warnings

import gymnasium as gym
import pytest
from support import Scripted, create_small_config, have_same_weights
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from policygrad import HealthWarning, InputError, PolicygradWarning, StorageError, Trainer
from policygrad.cli import main
from policygrad.monitoring.events import EVENTS_NAME
from policygrad.monitoring.logs import CSV_NAME, read_rows


def create_trainer(directory, **monitor):
    return Trainer(
        "ppo", "CartPole-v1", config=create_small_config("ppo"), run_dir=directory, monitor=monitor
    )


def read_rows_without_seconds(directory):
    return [{**row, "seconds": 0} for row in read_rows(directory)]


def tensorboard(directory):
    """Gives a function for what a TensorBoard that stays open on the folder shows of entropy."""
    reader = EventAccumulator(str(directory), tensor_size_guidance={"scalars": 0})
    return lambda: [
        (x.step, x.tensor_proto.float_val[0], x.wall_time)
        for x in reader.Reload().Tensors("entropy")
    ]


def test_run_directory_holds_the_run_and_is_never_reused(tmp_path):
    with create_trainer(tmp_path / "run") as trainer:
        metrics = trainer.train(3000)
        with pytest.raises(InputError, match="Another trainer is using"):
            Trainer.resume(tmp_path / "run")
    rows = read_rows(tmp_path / "run")
    assert [row["timesteps"] for row in rows] == [1024, 2048, 3008]
    assert {name: rows[-1][name] for name in metrics} == metrics
    assert tensorboard(tmp_path / "run")()[-1][:2] == (3008, metrics["entropy"])
    assert (
        json.loads((tmp_path / "run" / "versions.json").read_text())["gymnasium"] == gym.__version__
    )
    assert have_same_weights(trainer, Trainer.from_checkpoint(tmp_path / "run"))
    with pytest.raises(InputError, match="holds a run already"):
        create_trainer(tmp_path / "run")
    with pytest.raises(InputError, match="not an empty directory"):
        create_trainer(tmp_path)
    with pytest.raises(InputError, match="no run to resume"):
        Trainer.resume(tmp_path)


def test_crash_between_checkpoints_loses_and_repeats_no_row(tmp_path):
    def crash(metrics, trainer):
        if metrics["timesteps"] == 5056:
            shutil.copytree(tmp_path / "whole", tmp_path / "crashed")

    with create_trainer(
        tmp_path / "whole", checkpoint_every=4000, eval_every=1700, eval_episodes=2
    ) as whole:
        whole.train(9000, callbacks=[crash])
    with (tmp_path / "crashed" / CSV_NAME).open("a") as file:
        file.write("61")
    left_open = tensorboard(tmp_path / "crashed")
    before = left_open()
    with (tmp_path / "crashed" / EVENTS_NAME).open("ab") as file:
        file.write(b"\x40\x00")
    with Trainer.resume(tmp_path / "crashed") as resumed:
        assert (resumed.timesteps, resumed.remaining_timesteps) == (4032, 4968)
        resumed.train(resumed.remaining_timesteps)
    assert have_same_weights(whole, resumed)
    assert read_rows_without_seconds(tmp_path / "crashed") == read_rows_without_seconds(
        tmp_path / "whole"
    )
    logged = [(row["timesteps"], row["entropy"]) for row in read_rows(tmp_path / "whole")]
    for observation in left_open(), tensorboard(tmp_path / "crashed")():
        assert [x[:2] for x in observation] == logged
        assert [x for x in observation if x[0] <= 4032] == [x for x in before if x[0] <= 4032]
    assert have_same_weights(
        *(Trainer.from_checkpoint(tmp_path / x / "best.safetensors") for x in ("whole", "crashed"))
    )


def test_best_checkpoint_reproduces_its_score_under_drift(tmp_path):
    def drifting():
        steps = iter(range(10**9))
        return gym.wrappers.TransformObservation(
            gym.make("CartPole-v1"), lambda x: x + max(next(steps) - 300, 0) / 100, None
        )

    options = {
        "eval_env": "CartPole-v1",
        "monitor": {"eval_every": 500, "eval_episodes": 3, "health_checks": False},
    }
    with Trainer(
        "ppo",
        drifting,
        config=create_small_config("ppo", learning_rate=0.01),
        run_dir=tmp_path,
        **options,
    ) as trainer:
        trainer.train(6000)
    scores = {
        row["timesteps"]: row["eval_mean_reward"]
        for row in read_rows(tmp_path)
        if "eval_mean_reward" in row
    }
    best = Trainer.from_checkpoint(tmp_path / "best.safetensors", "CartPole-v1")
    assert best.timesteps < trainer.timesteps
    assert best.evaluate(3)["mean_reward"] == scores[best.timesteps] == max(scores.values())


@pytest.mark.parametrize("monitor", [{"eval_every": 1000}, {}])
def test_run_stops_at_its_target_score(monitor):
    trainer = create_trainer(None, target_score=60, **monitor)
    metrics = trainer.train(10**7)
    assert metrics["eval_mean_reward" if monitor else "current_reward"] >= 60
    assert trainer.reached_target
    assert trainer.timesteps < 300_000
    assert trainer.remaining_timesteps == 0


def test_info_names_stay_text_and_may_appear_late(tmp_path):
    name = '=cmd(),"x"\n@y'

    class LateInfo(gym.Wrapper):
        count = 0

        def step(self, action):
            self.count += 1
            return *super().step(action)[:4], {name: 3} if self.count > 16 else {}

    options = {
        "config": create_small_config("a2c"),
        "monitor": {"log_every": 1},
        "run_dir": tmp_path,
    }
    with Trainer("a2c", lambda: LateInfo(Scripted(length=3).make()), **options) as trainer:
        trainer.train(192)
    with (tmp_path / CSV_NAME).open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header[-1] == f"info/{name}"
    assert [row[-1] for row in rows] == ["", "3.0", "3.0"]


def test_checkpoint_never_gets_ahead_of_the_log(tmp_path, monkeypatch):
    def full(path, data):
        raise StorageError("No space left on device")

    with create_trainer(tmp_path) as trainer:
        trainer.train(2048)
        with monkeypatch.context() as patch:
            patch.setattr("policygrad.monitoring.logs.append_whole", full)
            with pytest.raises(StorageError):
                trainer.train(2048)
        assert Trainer.from_checkpoint(tmp_path).timesteps == 2048
        trainer.train(1024)
    assert [row["timesteps"] for row in read_rows(tmp_path)] == [1024, 2048, 3072, 4096, 5120]


def test_resume_asks_for_arguments_that_cannot_be_stored(tmp_path, capsys):
    options = {"wrappers": [gym.wrappers.FlattenObservation], "eval_env": "CartPole-v1"}
    with Trainer("ppo", "CartPole-v1", run_dir=tmp_path, **options) as trainer:
        trainer.train(0)
    with pytest.raises(InputError, match="eval_env="):
        Trainer.resume(tmp_path)
    assert main(["train", "--config", str(tmp_path / "config.yaml")]) == 2
    assert "also had wrappers and eval_env" in capsys.readouterr().err


def test_training_past_a_zero_learning_rate_warns():
    trainer = Trainer(
        "ppo", "CartPole-v1", config=create_small_config("ppo", learning_rate="linear:1e-3:0:100")
    )
    with pytest.warns(PolicygradWarning, match="learns nothing"):
        trainer.train(500)


def test_best_checkpoint_and_target_are_of_the_exact_update(tmp_path):
    config = create_small_config("a2c", learning_rate=0.1)
    seen = []
    options = {"config": config, "monitor": {"health_checks": False}}
    with Trainer("a2c", "CartPole-v1", run_dir=tmp_path, **options) as trainer:
        trainer.train(40_000, callbacks=[lambda metrics, _: seen.append(metrics)])
    peak = max(reversed(seen[10:]), key=lambda metrics: metrics["current_reward"])
    best = Trainer.from_checkpoint(tmp_path / "best.safetensors")
    plain = Trainer("a2c", "CartPole-v1", **options)
    assert best.timesteps == peak["timesteps"] - 64 < trainer.timesteps  # it played that batch
    plain.train(best.timesteps)
    assert have_same_weights(best, plain)
    target = max(metrics["current_reward"] for metrics in seen[:5]) + 1
    first = next(x for x in seen if x["current_reward"] >= target)
    monitor = {"target_score": target, "health_checks": False}
    aiming = Trainer("a2c", "CartPole-v1", config=config, monitor=monitor)
    assert aiming.train(40_000) == first


def test_changing_info_keys_stay_within_the_limit_across_a_resume(tmp_path):
    numbers = itertools.count()

    class ChangingInfoKeys(gym.Wrapper):
        def step(self, action):
            return *super().step(action)[:4], {"a\rb ": 1, f"order {next(numbers)}": 1}

    def make():
        return ChangingInfoKeys(Scripted(length=3).make())

    with Trainer(
        "a2c", make, config=create_small_config("a2c"), run_dir=tmp_path, monitor={"log_every": 1}
    ) as trainer:
        trainer.train(640)
    with Trainer.resume(tmp_path, make) as trainer:
        trainer.train(640)
    rows = read_rows(tmp_path)
    assert len({name for row in rows for name in row if name.startswith("info/")}) == 100
    assert [row["info/a\\rb"] for row in rows] == [1] * 20


def test_collapse_warns_unless_health_checks_are_off():
    config = create_small_config("ppo", learning_rate=1.0)
    with pytest.warns(HealthWarning, match="smaller learning_rate"):
        Trainer("ppo", "CartPole-v1", config=config).train(10_000)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Trainer("ppo", "CartPole-v1", config=config, monitor={"health_checks": False}).train(10_000)
        Trainer("ppo", "CartPole-v1", config=create_small_config("ppo")).train(10_000)
