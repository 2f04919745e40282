import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ALGORITHMS
from unit.study.factories import create_test_cells

from policygrad import Schedule, Trainer
from policygrad.study.tuning.search_space import Choice, Range, create_search_space


def create_space(cell, fixed_config=None, search=None, only=False):
    spec = cell.create_agent_spec(0)
    return create_search_space(spec, fixed_config or {}, search or {}, only, total_timesteps=100)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_the_bounds_of_the_default_space_are_valid_and_share_programs(algorithm, env):
    (cell,) = create_test_cells(algorithm, env)
    space = create_space(cell, fixed_config={"gamma": 0.9})
    assert len(space) >= 3
    assert "gamma" not in space
    expected = Trainer(algorithm, env).runner.open().executor.programs
    for position in 0, 1:
        config = {key: domain.get_value(position) for key, domain in space.items()}
        assert Trainer(algorithm, env, config=config).runner.open().executor.programs is expected


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_default_values_of_searched_keys_give_the_default_config(algorithm):
    (cell,) = create_test_cells(algorithm)
    config = {key: cell.config[key] for key in create_space(cell)}
    (explicit_cell,) = create_test_cells(algorithm, config=config)
    assert explicit_cell.config == cell.config


def test_a_list_accepts_every_form_of_schedule():
    (cell,) = create_test_cells("ppo")
    choices = [np.float32(0.5), "linear:1:0", {"start": 1}, Schedule(start=1, steps=100)]
    space = create_space(cell, search={"learning_rate": choices}, only=True)
    expected = {"start": 1, "end": 0, "steps": 100, "shape": "linear"}
    assert space["learning_rate"].values == [0.5, expected, expected, expected]


@given(st.floats(1e-6, 0.5), st.floats(0.51, 0.99999), st.floats(0, 1), st.booleans())
def test_a_range_gives_values_within_its_bounds_and_inverts_them(low, high, position, is_horizon):
    domain = Range(low, high, is_horizon=is_horizon)
    value = domain.get_value(position)
    assert low <= value <= high
    assert domain.get_value(domain.get_position(value)) == pytest.approx(value, rel=0.011, abs=1e-3)


def test_the_text_that_a_search_key_hashes_is_stable():
    assert repr(Range(1, 4, True)) == "Range(low=1, high=4, is_whole=True, is_horizon=False)"
    assert repr(Choice([0.5, "a"])) == "Choice(ends=[0.5, 'a'])"
