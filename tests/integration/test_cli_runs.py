"""The commands that train a run, and those that use its directory."""

import contextlib
import csv
import shutil
from pathlib import Path

import av
import onnxruntime
import pytest
from integration.commands import SMALL_FLAGS, run_command
from PIL import Image
from support import have_same_weights

from policygrad import Trainer
from policygrad.monitoring.logs import read_rows

pytestmark = pytest.mark.quick


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """The default run directory of one `train` command, and the command's output."""
    with contextlib.chdir(tmp_path_factory.mktemp("train")):
        flags = f"{SMALL_FLAGS} --total-timesteps 3e3 --learning-rate linear:1e-2:0"
        output = run_command(f"train A2C CartPole-v1 {flags}")
        (run_directory,) = Path("runs").absolute().iterdir()
    return run_directory, output


@pytest.fixture(autouse=True)
def working_directory(training, tmp_path, monkeypatch):
    """Change to a new directory, with a copy of the trained run as `run`."""
    run_directory, _ = training
    shutil.copytree(run_directory, tmp_path / "run")
    monkeypatch.chdir(tmp_path)


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_train_reports_its_collector_progress_and_score(training):
    _, output = training
    assert "compiled path" in output.stderr
    assert "3,008/3,000 steps" in output.stderr
    assert "greedy return" in output.stdout


def test_a_schedule_flag_spans_the_whole_run():
    assert read_rows(Path("run"))[-1]["learning_rate"] == pytest.approx(1e-2 * 56 / 3000, rel=1e-3)


def test_the_settings_file_reproduces_the_run():
    run_command("train --config run/config.yaml --run-dir again")
    assert have_same_weights(Trainer.from_checkpoint("run"), Trainer.from_checkpoint("again"))


def test_a_flag_overrides_the_settings_file():
    run_command("train --config run/config.yaml --run-dir other --seed 1")
    assert not have_same_weights(Trainer.from_checkpoint("run"), Trainer.from_checkpoint("other"))


def test_train_reports_a_reached_target():
    output = run_command("train --config run/config.yaml --run-dir none --target-score 5")
    assert "Reached the target score of 5" in output.stdout


def test_resume_reports_a_finished_run():
    assert "has finished" in run_command("resume run").stdout


def test_resume_trains_to_a_new_total():
    assert "After 4,032 steps" in run_command("resume run --total-timesteps 4000").stdout


def test_resume_rejects_a_total_below_the_steps_done():
    output = run_command("resume run --total-timesteps 1000", expected_status=2)
    assert "For 1,000 more, give 4008" in output.stderr


def test_eval_writes_the_return_of_each_episode():
    output = run_command("eval run --sampled --episodes 3 --csv scores.csv")
    assert "sampled return" in output.stdout
    rows = read_csv("scores.csv")
    expected = Trainer.from_checkpoint("run").evaluate(3, deterministic=False)["returns"]
    assert [float(row["return"]) for row in rows] == expected
    assert {row["actions"] for row in rows} == {"sampled"}


def test_eval_compares_the_agent_with_a_function():
    Path("rules.py").write_text("def balance(x):\n    return int(x[2] + 0.5 * x[3] > 0)\n")
    output = run_command("eval run --episodes 5 --rule rules.py:balance --csv scores.csv")
    assert "The rule is better" in output.stdout
    assert [row["rule_return"] for row in read_csv("scores.csv")] == ["500.0"] * 5


def test_eval_finds_no_difference_between_an_agent_and_itself():
    output = run_command("eval run --episodes 5 --rule run")
    assert "+0, with a 95% interval of +0 to +0" in output.stdout


def test_play_writes_a_gif():
    run_command("play run --best --gif agent.gif")
    with Image.open("agent.gif") as image:
        assert image.n_frames > 1


def test_play_writes_a_video_with_a_frame_for_each_state():
    output = run_command("play run --mp4 agent.mp4")
    step_count = int(output.stdout.split(" steps")[0].split()[-1])
    with av.open("agent.mp4") as video:
        sizes = [(frame.width, frame.height) for frame in video.decode(video=0)]
    assert sizes == [(600, 400)] * (step_count + 1)


def test_plot_draws_the_metrics_of_several_runs():
    shutil.copytree("run", "second-run")
    run_command("plot run second-run --output curves.svg")
    assert "current_reward" in Path("curves.svg").read_text()
    assert "second-run" in Path("curves.svg").read_text()


def test_export_writes_onnx_beside_the_checkpoint():
    run_command("export run")
    assert onnxruntime.InferenceSession("run/latest.onnx").get_inputs()[0].shape == ["batch", 4]
