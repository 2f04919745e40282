"""Writing a file that another process has open, which Windows refuses to replace."""

import math
from pathlib import Path

import pytest

from policygrad import PolicygradWarning
from policygrad.checkpoint import files
from policygrad.errors import StorageError


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "REPLACE_DELAYS", (0, 0, 0))
    (tmp_path / "latest.safetensors").write_bytes(b"old")
    return tmp_path / "latest.safetensors"


def refuse_replacement(monkeypatch, path, refusal_count):
    replace = Path.replace

    def replace_unless_open(source, target):
        nonlocal refusal_count
        if target.name == path.name and refusal_count:
            refusal_count -= 1
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_open)


def read_directory(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def test_a_write_waits_for_a_brief_reader(path, monkeypatch):
    refuse_replacement(monkeypatch, path, 2)
    files.write_atomically(path, b"new")
    assert read_directory(path.parent) == {path.name: b"new"}


def test_a_write_that_stays_refused_raises_and_keeps_the_old_file(path, monkeypatch):
    refuse_replacement(monkeypatch, path, math.inf)
    with pytest.raises(StorageError, match="another program may have it open"):
        files.write_atomically(path, b"new")
    assert read_directory(path.parent) == {path.name: b"old"}


def test_the_fallback_holds_the_data_until_a_write_succeeds(path, monkeypatch):
    refuse_replacement(monkeypatch, path, 4)
    with pytest.warns(PolicygradWarning, match="open in another program"):
        files.write_with_fallback(path, b"new")
    assert read_directory(path.parent) == {path.name: b"old", "latest.pending.safetensors": b"new"}
    files.write_with_fallback(path, b"newer")
    assert read_directory(path.parent) == {path.name: b"newer"}
