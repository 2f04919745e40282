"""Finding and running the code blocks of the docs."""

import re

from support import EXAMPLES, ROOT


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def find_python_pages(directory):
    return [page for page in sorted(directory.glob("*.md")) if find_code_blocks(page, "python")]


def run_page(page, tmp_path, monkeypatch):
    """Run the Python blocks of `page` in `tmp_path`, and return their variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)  # for the tutorial's env
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    variables = {}
    exec("\n".join(find_code_blocks(page, "python")), variables)
    assert variables.keys() & {"trainer", "study", "report", "total", "estimate"}
    return variables


DOCS = ROOT / "docs"
