import pytest

from policygrad.study.compare.archive import archive_results


@pytest.fixture
def directory(tmp_path):
    """A directory with the report of the cell "a" on seed 0."""
    archive_results(tmp_path, ["a"], [0])
    (tmp_path / "report.html").touch()
    return tmp_path


def test_a_study_with_more_cells_and_seeds_archives_nothing(directory):
    assert archive_results(directory, ["a", "b"], [0, 1]) == []
    assert not (directory / "earlier").exists()


@pytest.mark.parametrize(("keys", "seeds"), [(["b"], [0]), (["a"], [1])])
def test_a_study_that_lacks_a_cell_or_a_seed_archives_the_report(directory, keys, seeds):
    (note,) = archive_results(directory, keys, seeds)
    assert str(directory / "earlier" / "1") in note
    assert (directory / "earlier/1/report.html").exists()
    assert not (directory / "report.html").exists()
