"""The findings of `check_env`."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support import Scripted
from unit.envs.helpers import INVALID_RESULTS, CalendarEnv, FaultyEnv

from policygrad import check_env


class BadlyScaledEnv(gym.Env):
    """Has huge unseeded observations, huge rewards, and no end."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        return 1e5 * np.random.default_rng().random(2, np.float32), 1e6, False, False, {}


@pytest.mark.parametrize(
    "expected",
    ["outside its space", "extreme scale", "largest reward", "no time limit", "same seed"],
)
def test_a_harmful_property_is_reported(expected):
    findings = check_env(BadlyScaledEnv, 200).findings
    assert any(expected in finding.text for finding in findings)


@pytest.mark.parametrize("message", INVALID_RESULTS)
def test_an_invalid_step_fails_the_check(message):
    assert not check_env(FaultyEnv, env_kwargs={"create_result": INVALID_RESULTS[message]}).ok


def test_a_correct_env_has_no_findings():
    report = check_env("CartPole-v1", 200)
    assert report.findings == []
    assert report.time_limit == 500
    assert report.steps_per_second > 0


def test_the_report_has_the_returns_of_a_compiled_env():
    assert check_env(Scripted(time_limit=4), 20).returns == [4] * 5


def test_a_reset_with_variadic_keywords_causes_no_finding():
    class VariadicReset(CalendarEnv):
        def reset(self, **k):
            gym.Env.reset(self, **k)
            self.day = 0
            return super().reset()

    findings = check_env(lambda: gym.wrappers.TimeLimit(VariadicReset(), 9), 20).findings
    assert not [finding for finding in findings if "reset" in finding.text]
