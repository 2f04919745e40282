"""No output destroys a run's files, and a resume follows the user's edits."""

from pathlib import Path

import pytest
from support import create_small_config, have_same_weights

from policygrad import InputError, PolicygradWarning, Trainer
from policygrad.cli import main
from policygrad.monitoring.logs import CSV_NAME, PENDING_NAME, read_rows


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A run of 4,096 steps that was stopped half way."""
    monkeypatch.chdir(tmp_path)
    with Trainer("ppo", "CartPole-v1", config=create_small_config("ppo"), run_dir="run") as trainer:
        trainer.train(4096, callbacks=[lambda metrics, _: metrics["timesteps"] < 2048])
    return Path("run")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.iterdir()}


def test_flipped_bit_in_a_checkpoint_header_is_refused(run):
    path = Path("agent.safetensors")
    data = (run / "latest.safetensors").read_bytes()
    for place in range(0, 8 + int.from_bytes(data[:8], "little") - 8, 7):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
        with pytest.raises(InputError):
            Trainer.from_checkpoint(path)


def test_load_on_an_instance_shows_the_correct_call(run):
    with pytest.raises(InputError, match=r"trainer = Trainer\.from_checkpoint"):
        Trainer("ppo", "CartPole-v1").from_checkpoint(run)


@pytest.mark.parametrize(
    "line",
    [
        "eval run --csv run/metrics.csv",
        "eval run --csv notes.csv",
        "eval run --csv run/best.safetensors",
        "play run --gif run/latest.safetensors",
        "play run --gif notes.csv",
        "play run --gif film.mp4",
        "export run --output run/config.yaml",
        "export run --output agent",
        "resume run --total-timesteps 1000",
    ],
)
def test_destructive_command_is_refused(run, line):
    Path("notes.csv").write_text("day,price\n")
    Trainer.from_checkpoint(run).save("agent")
    before = read_files(run), Path("notes.csv").read_bytes(), Path("agent").read_bytes()
    assert main(line.split()) == 2
    assert before == (read_files(run), Path("notes.csv").read_bytes(), Path("agent").read_bytes())


def test_output_replaces_only_a_file_of_its_kind(run):
    trainer = Trainer.from_checkpoint(run)
    for _ in range(2):
        trainer.save("agent")
        trainer.export_onnx("model")
        assert main(["eval", "run", "--episodes", "1", "--csv", "scores.csv"]) == 0
    for write, path in [
        (trainer.export_onnx, "agent"),
        (trainer.save, "model"),
        (trainer.save, run / "best.safetensors"),
    ]:
        with pytest.raises(InputError, match="another name"):
            write(path)


def test_resume_follows_edits_of_config_yaml(run):
    path = run / "config.yaml"
    text = (run / "config.yaml").read_text()
    for old, new in [
        ("seed: 0", "seed: 1"),
        ("gamma:", "gama:"),
        ("tanh", "relu"),
        ("4096", "100"),
    ]:
        path.write_text(text.replace(old, new))
        with pytest.raises(InputError, match=new.split(":")[0].replace("relu", "activation")):
            Trainer.resume(run)
    text = text.replace("0.0007", "0.0  # hold still").replace("4096", "3072")
    path.write_text(text.replace("eval_every: null", "eval_every: 1024"))
    before = Trainer.from_checkpoint(run)
    assert main(["resume", "run"]) == 0
    assert have_same_weights(before, Trainer.from_checkpoint(run))
    assert read_rows(run)[-1].keys() >= {"eval_mean_reward"}
    assert read_rows(run)[-1]["timesteps"] == 3072
    assert "# hold still" in path.read_text()
    assert len(list(run.glob("best-at-*"))) == 1  # it was best by another measure


def test_rows_stay_pending_while_the_log_cannot_be_opened(run):
    with Trainer.resume(run) as trainer:
        trainer.train(1024)
        (run / CSV_NAME).rename("aside")
        (run / CSV_NAME).mkdir()
        with pytest.warns(PolicygradWarning, match="rows wait"):
            trainer.train(2048)
    (run / CSV_NAME).rmdir()
    Path("aside").rename(run / CSV_NAME)
    with Trainer.resume(run) as trainer:
        trainer.train(1024)
    assert not (run / PENDING_NAME).exists()
    assert [row["timesteps"] for row in read_rows(run)] == list(range(1024, 6145, 1024))
