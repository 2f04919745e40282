from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOK = Path(__file__).parents[2] / "examples/notebook.ipynb"


@pytest.mark.slow
def test_the_example_notebook_shows_one_progress_bar_and_a_plot(tmp_path):
    notebook = nbformat.read(NOTEBOOK, 4)
    nbclient.execute(notebook, cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    displays = [output.data for output in outputs if "data" in output]
    assert sum("steps/s" in display.get("text/plain", "") for display in displays) == 1
    assert any("image/png" in display for display in displays)
