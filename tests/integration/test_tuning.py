"""`tune`, on tasks whose best settings are known."""

import contextlib
import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from integration.studies import (
    ConstantAction,
    create_constant_env,
    create_continuous_env,
    skip_figures,
)
from support import create_small_config

from policygrad import PolicygradError, PolicygradWarning, Trainer, tune
from policygrad.settings.files import read_settings

OPTIONS = {
    "total_timesteps": 192,
    "config": create_small_config("a2c"),
    "only": True,
    "n_fresh_seeds": 2,
    "eval_episodes": 1,
    "n_jobs": 1,
}


def create_target_env():
    """Return an env whose best action is 3."""
    return create_continuous_env(lambda action: -100 * abs(action - 3))


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """A search of 12 trials, which a second call extends to 40."""
    directory = tmp_path_factory.mktemp("tuning")
    search = {"vf_coef": (0, 4), "gamma": (0.5, 0.99)}
    options = OPTIONS | {"search": search, "folder": directory, "progress": True}
    with skip_figures():
        with contextlib.redirect_stdout(io.StringIO()) as first_stdout:
            first_result = tune(ConstantAction, create_target_env, n_trials=12, **options)
        with contextlib.redirect_stderr(io.StringIO()) as second_stderr:
            result = tune(ConstantAction, create_target_env, n_trials=40, **options)
    return SimpleNamespace(
        directory=directory,
        first_result=first_result,
        first_trace_count=first_stdout.getvalue().count("traced"),
        result=result,
        progress=second_stderr.getvalue(),
    )


@pytest.mark.slow
def test_the_search_finds_the_optimum(resumed):
    assert resumed.result.config["vf_coef"] == pytest.approx(3, abs=0.15)


def test_the_scores_are_those_of_the_winner_and_the_defaults(resumed):
    result = resumed.result
    assert result.score.value == pytest.approx(-100 * abs(result.config["vf_coef"] - 3), abs=0.01)
    assert result.default_score.value == -250


def test_the_setting_that_matters_is_the_most_important(resumed):
    assert resumed.result.importances["vf_coef"] > 0.6


def test_poor_trials_are_pruned(resumed):
    assert 8 < sum(trial["state"] == "pruned" for trial in resumed.result.trials) < 36


def test_all_trials_share_one_traced_program(resumed):
    assert 1 <= resumed.first_trace_count <= 2  # once to validate, and once for all runs


def test_a_second_call_reuses_the_finished_trials(resumed):
    assert "trial 11:" not in resumed.progress
    assert "trial 12:" in resumed.progress
    assert resumed.result.trials[:12] == resumed.first_result.trials


def test_the_search_does_not_use_the_fresh_seeds(resumed):
    run_files = resumed.directory.glob("runs/*/[0-9]*.json")
    seeds = [json.loads(path.read_text())["seed"] for path in run_files]
    assert {run["seed"] for run in resumed.result.study.runs()} == {0, 1}
    assert sum(seed < 2 for seed in seeds) <= 6  # only the defaults and the two winners had them


def test_the_directory_has_the_trials_and_a_report(resumed):
    with (resumed.directory / "trials.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 40
    assert "importance" in (resumed.directory / "report.html").read_text("utf-8")


def test_trials_are_pruned_and_ranked_by_eval_env():
    result = tune(
        ConstantAction,
        create_continuous_env(lambda action: -action),
        eval_env=create_continuous_env(lambda action: action),
        search={"vf_coef": (0, 4)},
        n_trials=12,
        **OPTIONS,
    )
    values = [trial["vf_coef"] for trial in result.trials]
    pruned_values = [trial["vf_coef"] for trial in result.trials if trial["state"] == "pruned"]
    assert result.config["vf_coef"] == max(values)
    assert pruned_values
    assert max(pruned_values) < max(values)


@pytest.fixture(scope="module")
def tied_searches(tmp_path_factory):
    """Two different searches in one directory, on an env where all trials have the same score."""
    directory = tmp_path_factory.mktemp("tuning")
    env = create_constant_env(1.0)
    options = OPTIONS | {"folder": directory}
    with skip_figures():
        search = {"gamma": np.array([0.5, 0.6]), "vf_coef": (0, 4)}
        first = tune("a2c", env, search=search, n_trials=4, **options)
        search = {"learning_rate": ["linear:0.01:0"]}
        with pytest.warns(PolicygradWarning, match="a new search begins"):
            second = tune("a2c", env, search=search, n_trials=2, **options)
    return SimpleNamespace(directory=directory, first=first, second=second)


def test_of_tied_trials_the_one_nearest_to_the_defaults_wins(tied_searches):
    result = tied_searches.first
    assert result.winner_config["vf_coef"] == result.config["vf_coef"] == 0.5
    assert "ranked none" in str(result)


def test_config_keeps_the_defaults_if_the_winner_is_no_better(tied_searches):
    result = tied_searches.second
    env = create_constant_env(1.0)
    default = Trainer("a2c", env, config=create_small_config("a2c")).config
    assert Trainer("a2c", env, config=result.config).config == default
    settings = read_settings(tied_searches.directory / "best.yaml")
    assert settings["learning_rate"] == default.learning_rate
    assert result.winner_config["learning_rate"]["steps"] == 192


def test_a_second_search_archives_the_results_of_the_first(tied_searches):
    directory = tied_searches.directory
    assert read_settings(directory / "earlier/1/winner.yaml")["gamma"] == 0.5
    assert "gamma" not in read_settings(directory / "winner.yaml")
    assert str(directory / "earlier" / "1") in str(tied_searches.second)


def test_a_search_on_an_executor_in_which_all_trials_fail_gives_the_reason():
    options = {"total_timesteps": 64, "n_trials": 2, "config": create_small_config("a2c")}
    env = create_constant_env(float("nan"))
    with ThreadPoolExecutor(1) as executor, pytest.raises(PolicygradError, match="reward is nan"):
        tune("a2c", env.make, executor=executor, **options)
