import csv
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from unit.study.factories import create_entry

from policygrad.study.compare.results import Study
from policygrad.study.reporting.report import write_report

# A spreadsheet formula, an HTML element, invalid TeX, Rich markup and a terminal escape.
SPECIAL_LABEL = '=1+1 <script>alert("x")</script> $\\frac$ [red]\x1b[2J'


class Page(HTMLParser):
    """Collects the text nodes and the start tags of an HTML document."""

    def __init__(self, source):
        super().__init__()
        self.texts = []
        self.tags = []
        self.feed(source)

    def handle_data(self, data):
        self.texts.append(data)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    entry = replace(create_entry([1, 2], label=SPECIAL_LABEL), settings={"n_steps": 16})
    for run in entry.runs:
        run.curve["my <height>"] = [0, 1, 2]
    path = tmp_path_factory.mktemp("report")
    write_report(Study([entry], 100, 1), path)
    return path


@pytest.fixture(scope="module")
def page(directory):
    return Page((directory / "report.html").read_text("utf-8"))


def test_a_label_is_not_a_formula_in_a_csv_file(directory):
    with (directory / "summary.csv").open(newline="") as file:
        assert next(csv.DictReader(file))["label"] == f"'{SPECIAL_LABEL}"


def test_a_label_is_text_in_the_page(page):
    assert SPECIAL_LABEL in page.texts
    assert "script" not in dict(page.tags)


def test_the_page_embeds_its_figures(page):
    sources = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert [source[:5] for source in sources] == ["data:", "data:"]


def test_the_page_lists_the_settings(page):
    assert page.texts[page.texts.index("n_steps") + 1] == "16"


def test_each_figure_is_written_in_every_format(directory):
    names = {path.name for path in (directory / "figures").iterdir()}
    stems = ("1-env-returns", "1-env-diagnostics")
    assert names == {f"{stem}.{suffix}" for stem in stems for suffix in ("png", "svg", "pdf")}
