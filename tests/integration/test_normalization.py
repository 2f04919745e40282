"""The normalisers in a trainer: outlier warnings, serving, and weights that are set directly."""

import numpy as np
import pytest
from integration.signal_tasks import FAINT_SIGNALS, ClassificationEnv, assert_served_labels
from support import COLLECTORS, Scripted, create_small_config

from policygrad import PolicygradWarning, Trainer

# The policy is linear and does not learn, so only the statistics change.
LINEAR_CONFIG = create_small_config("a2c", hidden_sizes=[], learning_rate=0.0)
WEIGHT_NAME = "policy/network/layers/0/weight"


def create_parity_env(field, outlier):
    """Return an endless env that pays for its step's parity, and whose `field` has one outlier."""

    def observe(xp, time):
        return xp.where((time == 40) & (field == "observation"), outlier, time % 2)

    def compute_reward(xp, time, action):
        return xp.where((time == 39) & (field == "reward"), outlier, 1.0 * (action == time % 2))

    return Scripted(observe, compute_reward)


@pytest.mark.parametrize("collector", COLLECTORS)
@pytest.mark.parametrize("field", ["observation", "reward"])
@pytest.mark.default_cases("observation-compiled")
def test_one_outlier_gets_one_warning_and_does_not_stop_learning(field, collector):
    outlier = 1e6 if field == "observation" else -1e6
    env = create_parity_env(field, outlier).get_env(collector)
    trainer = Trainer("a2c", env, config=create_small_config("a2c", gamma=0.5))
    with pytest.warns(PolicygradWarning) as caught:
        trainer.train(30_000)
    (warning,) = caught
    name = "observation[0]" if field == "observation" else "reward"
    assert f"at step 40: {name} is {outlier:g}" in str(warning.message)
    assert np.diag(trainer.action_probabilities([[0.0], [1.0]])).min() > 0.9
    assert trainer.value([0.0]) == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("name", FAINT_SIGNALS)
@pytest.mark.default_cases("offset")
def test_the_statistics_of_a_faint_signal_reach_predict_and_onnx(name, tmp_path):
    space, observe = FAINT_SIGNALS[name]
    trainer = Trainer("a2c", lambda: ClassificationEnv(space, observe), config=LINEAR_CONFIG)
    trainer.set_weights({WEIGHT_NAME: [[-1.0, 1.0]]}, freeze_normalizer=False)
    trainer.train(1)
    assert_served_labels(trainer, space, observe, 2, tmp_path)


@pytest.fixture(scope="module", params=COLLECTORS)
def counting_env(request):
    """An env that shows 3, 4, 5 and 6."""
    return Scripted(lambda xp, time: 3.0 + time, length=4).get_env(request.param)


@pytest.fixture(scope="module")
def unfrozen_trainer(counting_env):
    trainer = Trainer("a2c", counting_env, config=LINEAR_CONFIG)
    trainer.set_weights({WEIGHT_NAME: [[0.0, 1.0]]}, freeze_normalizer=False)
    trainer.train(500)
    return trainer


def test_set_weights_freezes_the_statistics_by_default(counting_env):
    trainer = Trainer("a2c", counting_env, config=LINEAR_CONFIG)
    trainer.set_weights({WEIGHT_NAME: [[0.0, 1.0]]})
    trainer.train(500)
    assert trainer.action_probabilities([4.0])[1] == pytest.approx(1 / (1 + np.exp(-4)))


def test_unfrozen_statistics_follow_the_data(unfrozen_trainer):
    assert unfrozen_trainer.action_probabilities([4.5])[1] == pytest.approx(0.5)


def test_copied_weights_include_the_statistics(counting_env, unfrozen_trainer):
    copy = Trainer("a2c", counting_env, config=LINEAR_CONFIG)
    copy.set_weights(unfrozen_trainer.weights)
    assert copy.action_probabilities([6.0])[1] == unfrozen_trainer.action_probabilities([6.0])[1]
