import pytest

from policygrad import InputError
from policygrad.cli.values import parse_assignments, parse_list, parse_settings


def test_settings_are_parsed_as_yaml_values():
    texts = ["gamma=1e-1", "hidden_sizes=[8,16]", "memory=gru"]
    assert parse_settings(texts) == {"gamma": 0.1, "hidden_sizes": [8, 16], "memory": "gru"}


def test_a_list_may_mix_numbers_and_schedules():
    assert parse_list("clip_eps", "1e-1,linear:0.2:0") == [0.1, "linear:0.2:0"]


def test_an_assignment_needs_an_equals_sign():
    with pytest.raises(InputError, match="Expected KEY=VALUE; got 'gamma'"):
        parse_assignments(["gamma"])
