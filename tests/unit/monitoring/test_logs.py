"""Reading a metrics log."""

import pytest

from policygrad.monitoring.logs import CSV_NAME, read_rows


@pytest.mark.parametrize("ending", ["\r\n", "", "\n \n", "\n30"])
def test_edited_or_truncated_log_keeps_its_complete_rows(ending, tmp_path):
    (tmp_path / CSV_NAME).write_text("timesteps, entropy\n10, 0.5\n20," + ending, "utf-8-sig")
    assert read_rows(tmp_path) == [{"timesteps": 10, "entropy": 0.5}, {"timesteps": 20}]


def test_format_1_log_with_a_carriage_return_in_a_name_is_read(tmp_path):
    (tmp_path / CSV_NAME).write_bytes(b"timesteps,info/a\rb\n10,1.0\n")
    assert read_rows(tmp_path) == [{"timesteps": 10, "info/a\\rb": 1}]
