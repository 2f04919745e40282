"""The warning of a setting that a custom algorithm never reads."""

import warnings

import pytest
from integration.shared_envs import MATCHING
from support import Spy

from policygrad import A2C, PolicygradWarning, Trainer


def check_settings(algorithm, **config):
    Trainer(algorithm, MATCHING, config={"n_steps": 2, **config}).runner.warn_of_unread_settings()


def test_setting_that_the_trainer_applies_is_not_reported():
    with pytest.warns(PolicygradWarning, match="never reads ent_coef, so"):
        check_settings(Spy, precision="bfloat16", ent_coef=0.1)


def test_settings_that_an_update_and_its_optimizer_read_are_not_reported():
    class CustomA2C(A2C):
        pass

    with warnings.catch_warnings(record=True, action="always") as caught:
        check_settings(CustomA2C, ent_coef=0.1, optimizer="sgd", max_grad_norm=2.0)
    assert not caught
