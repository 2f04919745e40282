"""Which stored runs are reused, and the reasons given for the others."""

import contextlib
import threading
from dataclasses import replace

import pytest
from support import Scripted
from unit.study.factories import create_test_cells

from policygrad import InputError
from policygrad.study.compare.directory import StudyDirectory
from policygrad.study.compare.input_files import compute_path_digest
from policygrad.study.compare.records import Run

RUN = Run(seed=0, score=1)


def create_cell(env):
    (cell,) = create_test_cells(envs={"env": env})
    return cell


def save_run(path, cell, run):
    with contextlib.closing(StudyDirectory(path, [cell])) as directory:
        directory.save_run(cell, run)


def find_run(path, cell):
    """Return the reusable run of seed 0, and the directory's notes as one string."""
    with contextlib.closing(StudyDirectory(path, [cell])) as directory:
        return directory.find_reusable_run(cell, 0), " ".join(directory.notes)


@pytest.fixture(scope="module")
def cell():
    return create_cell(Scripted(length=1))


def test_a_run_is_reused_for_an_equal_cell(cell, tmp_path):
    save_run(tmp_path, cell, RUN)
    assert find_run(tmp_path, create_cell(Scripted(length=1))) == (RUN, "")


def test_a_failed_run_is_not_reused(cell, tmp_path):
    save_run(tmp_path, cell, Run(seed=0, error="lost"))
    assert find_run(tmp_path, cell) == (None, "")


def test_a_run_is_not_reused_after_its_env_changes(cell, tmp_path):
    save_run(tmp_path, cell, RUN)
    run, notes = find_run(tmp_path, create_cell(Scripted(length=2)))
    assert run is None
    assert "the code or data of its env has changed" in notes


def test_a_run_is_not_reused_after_an_input_file_changes(cell, tmp_path):
    data_path = tmp_path / "data.txt"
    data_path.write_text("1")
    digests = {str(data_path): compute_path_digest(str(data_path))}
    save_run(tmp_path / "study", cell, RUN.model_copy(update={"files": digests}))
    data_path.write_text("23")
    run, notes = find_run(tmp_path / "study", cell)
    assert run is None
    assert "data.txt has changed" in notes


def test_a_run_is_not_reused_if_its_env_has_no_digest(tmp_path):
    env = Scripted(length=1)
    env.lock = threading.Lock()
    cell = create_cell(env)
    assert find_run(tmp_path, cell) == (None, "")
    save_run(tmp_path, cell, RUN)
    run, notes = find_run(tmp_path, cell)
    assert run is None
    assert "runs again, since its env cannot be read" in notes


def test_a_run_is_not_reused_if_its_checkpoint_is_now_required(cell, tmp_path):
    save_run(tmp_path, cell, RUN)
    run, notes = find_run(tmp_path, replace(cell, saves_checkpoints=True))
    assert run is None
    assert "its checkpoints were not saved" in notes


def test_a_corrupt_run_file_is_an_error(cell, tmp_path):
    save_run(tmp_path, cell, RUN)
    (tmp_path / "runs" / cell.key / "0.json").write_text("{")
    with pytest.raises(InputError, match=r"0\.json is corrupt"):
        find_run(tmp_path, cell)


def test_a_directory_with_other_files_is_rejected(cell, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="must be empty or hold a study"):
        StudyDirectory(tmp_path, [cell])
