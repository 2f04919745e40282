"""The docs agree with the code."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from integration.doc_pages import DOCS, find_code_blocks, find_python_pages, run_page
from support import ROOT

from policygrad.algorithms import ALGORITHMS
from policygrad.cli.run_settings import split_settings
from policygrad.settings.files import parse_yaml
from policygrad.training.defaults import get_defaults_by_case

# The course and the tutorial are learning runs, and the tracking page has a test of its own.
PAGES = [page for page in find_python_pages(DOCS) if page.stem not in ("tutorial", "tracking")]
MARKS_BY_PAGE = {
    "entities": [pytest.mark.optimized, pytest.mark.slow],
    "gradient-lab": [pytest.mark.slow],
    "imitation": [pytest.mark.slow],
    "runs": [pytest.mark.slow],
    "settings": [pytest.mark.slow],
    "memory": [pytest.mark.optimized, pytest.mark.slow],
    "studies": [pytest.mark.optimized, pytest.mark.slow],
    "tuning": [pytest.mark.optimized, pytest.mark.slow],
}


def format_settings_table():
    fields = [algorithm.config_class.model_fields for algorithm in ALGORITHMS.values()]
    lines = [f"| Key | Meaning | {' | '.join(map(str.upper, ALGORITHMS))} |"]
    lines.append("|---" * (2 + len(ALGORITHMS)) + "|")
    for key in dict.fromkeys(key for each in fields for key in each):
        meanings = dict.fromkeys(each[key].description for each in reversed(fields) if key in each)
        defaults = [f"{each[key].default}" if key in each else "–" for each in fields]
        lines.append(f"| `{key}` | {'; or '.join(meanings)} | {' | '.join(defaults)} |")
    return "\n".join(lines)


def format_defaults_table():
    lines = ["| With | Algorithm | Defaults |", "|---|---|---|"]
    cases = {name.upper(): get_defaults_by_case(x.config_class) for name, x in ALGORITHMS.items()}
    for case in cases["PPO"]:
        texts = {k: ", ".join(f"`{a}={b}`" for a, b in x[case].items()) for k, x in cases.items()}
        texts = texts if len(set(texts.values())) > 1 else {"all": texts["PPO"]}
        lines += [f"| {case} | {name} | {text} |" for name, text in texts.items() if text]
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=MARKS_BY_PAGE.get(page.stem, ()))
        for page in [ROOT / "README.md", *PAGES]
    ],
)
def test_code_of_each_page_runs(page, tmp_path, monkeypatch):
    assert run_page(page, tmp_path, monkeypatch)


@pytest.mark.slow
def test_tracking_page_logs_to_mlflow_and_wandb(tmp_path, monkeypatch):
    names = run_page(DOCS / "tracking.md", tmp_path, monkeypatch)
    client = names["mlflow"].MlflowClient()
    run = names["mlflow_run"].info.run_id
    history = client.get_metric_history(run, "info_final/prob")
    assert [x.step for x in history] == [40 * 128, 50 * 128, 60 * 128]
    assert [x.value for x in history] == pytest.approx([1 / 3] * 3)
    assert [x.path for x in client.list_artifacts(run)] == ["agent.safetensors"]
    (log,) = Path("wandb").glob("offline-run-*/*.wandb")
    assert log.read_bytes().count(b"explained_variance") >= 32  # once for each update


@pytest.mark.parametrize("name", ALGORITHMS)
def test_course_quotes_the_current_source(name):
    """If this fails, run `python docs/quote_source.py`."""
    quoting = runpy.run_path(str(ROOT / "docs" / "quote_source.py"))
    page = ROOT / "docs" / "course" / f"{name}.md"
    assert find_code_blocks(page, "py") == [quoting["get_update_source"](name) + "\n"]


def test_api_page_has_the_current_docstrings():
    """If this fails, run `python docs/generate_api.py`."""
    format_page = runpy.run_path(str(DOCS / "generate_api.py"))["format_page"]
    assert (DOCS / "api.md").read_text("utf-8") == format_page()


def test_settings_page_agrees_with_the_configs():
    page = ROOT / "docs" / "settings.md"
    assert format_settings_table() in page.read_text("utf-8")
    assert format_defaults_table() in page.read_text("utf-8")
    run, config, _ = split_settings(parse_yaml(*find_code_blocks(page, "yaml")))
    assert config["learning_rate"]["steps"] == run.total_timesteps == 1_000_000


def test_site_builds_strictly_with_maths_and_source(tmp_path):
    command = [
        sys.executable,
        "-m",
        "mkdocs",
        "build",
        "--strict",
        "--site-dir",
        tmp_path,
    ]
    subprocess.run(command, cwd=ROOT, check=True)
    page = (tmp_path / "course" / "ppo.html").read_text("utf-8")
    assert all(text in page for text in ("<math", "clipped_loss", "Proximal policy"))
    assert 'class="arithmatex"' not in page
