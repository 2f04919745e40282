"""A cell's key changes exactly when its runs could."""

from dataclasses import dataclass, replace

import numpy as np
from support import Scripted, run_python
from unit.study.factories import create_test_cells

from policygrad import A2C

KEY_SCRIPT = """
import dataclasses
import gymnasium as gym
from policygrad.algorithms.a2c import A2C, A2CConfig
from policygrad.fingerprint import Fingerprint
from policygrad.study.compare.sources import find_envs

NAMES = {"a", "b", "c"}

class ExtendedConfig(A2CConfig):
    extra: float = 1.0

@dataclasses.dataclass
class CustomAlgorithm(A2C):
    config_class = ExtendedConfig
    bonus: float = 0.0

class ScaledReward(gym.RewardWrapper):
    def reward(self, reward):
        return reward * len(NAMES)

(env,) = find_envs(lambda: ScaledReward(gym.make("CartPole-v1")), None, None).values()
print(Fingerprint(CustomAlgorithm()).digest, env.compute_fingerprints()["env"].digest)
"""


def test_a_subclass_has_another_key_than_its_base_class():
    class Frozen(A2C):
        def update(self, config, agent, rollout, key):
            return agent, {}

    frozen, base = create_test_cells({"frozen": Frozen(), "a2c": "a2c"})
    assert frozen.key != base.key
    assert type(frozen.create_agent_spec(0).algorithm).__name__ == "Frozen"


def test_dataclass_envs_that_differ_in_an_array_have_different_keys():
    @dataclass
    class PricedEnv(Scripted):
        prices: np.ndarray

        def __post_init__(self):
            super().__init__(reward=lambda *_: self.prices.sum(), length=1)

    (low,) = create_test_cells(envs={"env": PricedEnv(np.ones(2))})
    (high,) = create_test_cells(envs={"env": PricedEnv(np.full(2, 3.0))})
    assert low.key != high.key


def test_the_label_is_not_part_of_the_key():
    first, second = create_test_cells({"first": "a2c", "second": "a2c"})
    assert first.key == second.key


def test_pruning_thresholds_keep_their_stored_name():
    (cell,) = create_test_cells()
    assert replace(cell, pruning_thresholds=(1.0, None)).settings["bars"] == (1.0, None)


def test_digests_survive_a_new_process_and_an_unrelated_change_of_the_script(tmp_path):
    before = run_python(tmp_path, KEY_SCRIPT).stdout
    after = run_python(tmp_path, "UNRELATED = 2\n" + KEY_SCRIPT).stdout
    assert "None" not in before
    assert before == after
