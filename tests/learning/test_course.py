"""The course's code runs, and reaches the scores that its pages state."""

import pytest
from integration.doc_pages import DOCS, find_python_pages, run_page

pytestmark = pytest.mark.optimized


@pytest.mark.parametrize("page", find_python_pages(DOCS / "course"), ids=lambda page: page.name)
def test_course_page_reaches_its_result(page, tmp_path, monkeypatch):
    variables = run_page(page, tmp_path, monkeypatch)
    if "trainer" in variables:
        assert variables["trainer"].evaluate()["mean_reward"] > 200
    if page.stem == "gradient":
        assert variables["estimate"] == pytest.approx(11.3, abs=1.5)


def test_tutorial_runs_from_a_rule_to_a_served_policy(tmp_path, monkeypatch, capsys):
    run_page(DOCS / "tutorial.md", tmp_path, monkeypatch)
    assert "Nothing found that would hurt training." in capsys.readouterr().out
