import numpy as np
import pytest
from unit.study.factories import create_test_cells

from policygrad import InputError


def test_a_shared_setting_goes_only_where_it_has_an_effect():
    vpg, ppo = create_test_cells(["vpg", "ppo"], config={"vf_coef": 0.1})
    assert "vf_coef" not in vpg.config
    assert ppo.config["vf_coef"] == 0.1


def test_a_shared_setting_without_any_effect_is_rejected():
    with pytest.raises(InputError, match="without shared_torso"):
        create_test_cells(["vpg", "reinforce"], config={"vf_coef": 0.1})


def test_vary_accepts_arrays():
    vary = {"hidden_sizes": np.array([[4, 4], [8, 8]]), "gamma": np.array([0.9], np.float32)}
    cells = create_test_cells(vary=vary)
    assert [cell.config["hidden_sizes"] for cell in cells] == [[4, 4], [8, 8]]
    assert cells[0].label.endswith("gamma=0.9")


def test_a_variant_has_its_own_config_and_teacher():
    variant = {"algorithm": "a2c", "config": {"gamma": 0.5}, "imitate": lambda observation: 0}
    plain, clone = create_test_cells({"a2c": "a2c", "clone": variant})
    assert plain.imitation_config is None
    assert clone.imitation_config.teacher is variant["imitate"]
    assert plain.config["gamma"] != clone.config["gamma"] == 0.5
