"""Repeating `compare` in a directory that has runs already."""

import os
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from integration.studies import (
    ONE_UPDATE,
    compare_in_thread,
    create_constant_env,
    get_scores,
    skip_figures,
)
from support import create_small_config

from policygrad import compare

FORMAT_1_STUDY = Path(__file__).parents[1] / "data/format-1/study"
ENV_SOURCE = """
import gymnasium as gym
import numpy as np

class PricedEnv(gym.Env):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        import os, study_prices
        if os.path.exists("override.txt"):
            return 0, 7.0, True, False, {}
        return 0, 1 * study_prices.FACTOR * float(np.loadtxt(f"day-{0}.txt")), True, False, {}
"""
PROJECT_FILES = {"priced.py": ENV_SOURCE, "study_prices.py": "FACTOR = 1", "day-0.txt": "1"}
# By name: the changed files, the new score, and the reason that the study gives.
CHANGES = {
    "env source": (
        {"priced.py": ENV_SOURCE.replace("1 * study_prices", "20 * study_prices")},
        20,
        "code or data of its env",
    ),
    "data file": ({"day-0.txt": "30"}, 30, "day-0.txt has changed"),
    "imported module": ({"study_prices.py": "FACTOR = -50"}, -50, "study_prices.py has changed"),
    "new file": ({"override.txt": ""}, 7, "override.txt has changed"),
}


@pytest.fixture(autouse=True)
def reports_without_figures():
    with skip_figures():
        yield


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.default_cases("imported module", "new file")
def test_a_change_of_code_or_data_reruns_a_cell_with_a_reason(name, tmp_path, monkeypatch):
    def run_study(files):
        for file_name, text in files.items():
            Path(file_name).write_text(text)
        try:
            study = compare_in_thread("a2c", "priced.py:PricedEnv", folder="study", **ONE_UPDATE)
        finally:
            sys.modules.pop("study_prices", None)  # as in a new worker process
        return get_scores(study), " ".join(study.folder_notes)

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert run_study(PROJECT_FILES) == ([1], "")
    (run_path,) = tmp_path.glob("study/runs/*/0.json")
    modification_time = run_path.stat().st_mtime_ns
    assert run_study(PROJECT_FILES) == ([1], "")
    assert run_path.stat().st_mtime_ns == modification_time

    changed_files, expected_score, reason = CHANGES[name]
    scores, notes = run_study(changed_files)
    assert scores == [expected_score]
    assert reason in notes


def test_runs_that_crash_or_raise_are_reported_and_then_retried(tmp_path):
    test_pid = os.getpid()

    class UnreliableEnv(gym.Wrapper):
        """In worker processes, it ends the process of the first run, and raises in the second."""

        def step(self, action):
            if os.getpid() != test_pid:
                if not (tmp_path / "crashed").exists():
                    (tmp_path / "crashed").touch()
                    os._exit(1)
                if not (tmp_path / "raised").exists():
                    (tmp_path / "raised").touch()
                    raise KeyError("unreliable")
            return super().step(action)

    envs = {"unreliable": lambda: UnreliableEnv(create_constant_env(1.0).make())}
    options = ONE_UPDATE | {"seeds": 3, "folder": tmp_path / "study"}
    study = compare("a2c", envs, n_jobs=1, **options)
    crashed, raised = study.failures
    assert (crashed["seed"], crashed["error"]) == (0, "its process died")
    assert raised["seed"] == 1
    assert raised["error"].startswith("EnvError: ")
    assert get_scores(study) == [None, None, 1]
    assert get_scores(compare_in_thread("a2c", envs, **options)) == [1, 1, 1]


def test_a_different_study_archives_the_report_of_the_first(tmp_path):
    env = create_constant_env(1.0)
    compare("a2c", env, baselines={"first": lambda _: 0}, folder=tmp_path, **ONE_UPDATE)
    compare("a2c", env, baselines={"second": lambda _: 0}, folder=tmp_path, **ONE_UPDATE)
    assert "first" in (tmp_path / "earlier/1/summary.csv").read_text()
    assert "second" in (tmp_path / "summary.csv").read_text()


@pytest.fixture
def format_1_options(tmp_path):
    directory = shutil.copytree(FORMAT_1_STUDY, tmp_path / "study")
    return {"total_timesteps": 256, "seeds": 2, "eval_episodes": 2, "folder": directory}


def test_a_format_1_study_names_the_defaults_that_have_changed(format_1_options, monkeypatch):
    monkeypatch.setattr("policygrad.study.backends.remote.__version__", "0")  # so no run trains
    study = compare_in_thread(
        "ppo", "CartPole-v1", config=create_small_config("ppo"), **format_1_options
    )
    assert "its earlier runs had stagger_episodes=False" in study.folder_notes[0]


def test_format_1_runs_are_reused_only_for_built_in_code(format_1_options):
    paths = format_1_options["folder"].glob("runs/*/*.json")
    original_contents = {path: path.read_bytes() for path in paths}
    envs = {
        "CartPole-v1": "CartPole-v1",
        "own": lambda: gym.make("CartPole-v1", max_episode_steps=3),
    }
    config = create_small_config("ppo", stagger_episodes=False)
    for _ in range(2):  # the second call reads the index that the first has rewritten
        study = compare_in_thread("ppo", envs, config=config, **format_1_options)
        assert get_scores(study) == [10.5, 9.5, 3, 3]
        assert "from an earlier policygrad" in study.folder_notes[0]
    assert {path: path.read_bytes() for path in original_contents} == original_contents
