import importlib
import py_compile
import sys
from pathlib import Path

import numpy as np
import pytest

from policygrad.study.compare.input_files import find_changed_file, track_input_files


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.txt").write_text("1")


def test_a_file_that_was_read_is_changed_only_by_new_contents():
    with track_input_files() as input_files:
        np.loadtxt("data.txt")
    Path("data.txt").write_text("1")
    assert find_changed_file(input_files.digests) is None
    Path("data.txt").write_text("23")
    assert find_changed_file(input_files.digests) == "data.txt"


def test_a_file_that_was_also_written_is_not_an_input():
    with track_input_files() as input_files:
        Path("data.txt").read_text()
        Path("data.txt").write_text("2")
    assert input_files.digests == {}


def test_a_named_file_changes_by_being_created():
    with track_input_files(["override.txt"]) as input_files:
        pass
    assert find_changed_file(input_files.digests) is None
    Path("override.txt").touch()
    assert find_changed_file(input_files.digests) == "override.txt"


def test_a_module_that_is_imported_from_bytecode_counts_by_its_source(tmp_path, monkeypatch):
    Path("tracked_prices.py").write_text("FACTOR = 1")
    py_compile.compile("tracked_prices.py")
    monkeypatch.syspath_prepend(tmp_path)
    with track_input_files() as input_files:
        importlib.import_module("tracked_prices")
    del sys.modules["tracked_prices"]
    assert list(input_files.digests) == ["tracked_prices.py"]
