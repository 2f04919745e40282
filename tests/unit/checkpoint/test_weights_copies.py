"""`set_weights` with copies and edited copies of `weights`."""

import io

import numpy as np
import pytest
from support import create_small_config, have_same_weights

from policygrad import InputError, PolicygradWarning, Trainer

OBSERVATIONS = np.random.default_rng(0).normal(0, 0.1, (16, 4))


def create_trainer(seed=0, n_steps=0, **settings):
    trainer = Trainer(
        "a2c", "CartPole-v1", seed=seed, config=create_small_config("a2c", **settings)
    )
    trainer.train(n_steps)
    return trainer


def get_statistics(trainer):
    return {name: x for name, x in trainer.weights.items() if "/normalizer/" in name}


def copy_through_npz(weights):
    file = io.BytesIO()
    np.savez(file, **weights)
    file.seek(0)
    return np.load(file)


def add_noise(weights):
    rng = np.random.default_rng(0)
    return {name: x + rng.normal(0, 1e-4, x.shape) for name, x in weights.items()}


COPIES = {
    "dict": dict,
    "npz": copy_through_npz,
    "lists": lambda weights: {name: x.tolist() for name, x in weights.items()},
    "interpolation": lambda weights: {name: 0.3 * x + 0.7 * x for name, x in weights.items()},
}
EDITS = {
    "noise": add_noise,
    "zeros": lambda weights: {name: 0 * x for name, x in weights.items()},
    "clip": lambda weights: {name: np.clip(x, -5, 5) for name, x in weights.items()},
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_gives_the_same_policy_and_values(copy):
    source = create_trainer(n_steps=512)
    target = create_trainer(seed=1)
    target.set_weights(COPIES[copy](source.weights))
    for method in Trainer.action_probabilities, Trainer.value:
        expected = method(source, OBSERVATIONS)
        np.testing.assert_allclose(method(target, OBSERVATIONS), expected, rtol=1e-4, atol=1e-5)


def test_the_statistics_of_a_copy_keep_running():
    target = create_trainer(seed=1)
    target.set_weights(copy_through_npz(create_trainer(n_steps=512).weights))
    target.train(64)
    assert target.weights["tally/normalizer/0/count"].tolist() == [576] * 4


def test_an_average_of_two_trainers_averages_their_statistics():
    first, second = (create_trainer(seed, 512).weights for seed in (0, 1))
    average = {name: (first[name] + second[name]) / 2 for name in first}
    target = create_trainer(seed=2)
    target.set_weights(average)
    assert have_same_weights(target, {name: np.asarray(x) for name, x in average.items()})


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_every_array_leaves_the_statistics_unchanged(edit):
    trainer = create_trainer(n_steps=512)
    expected = get_statistics(trainer)
    trainer.set_weights(EDITS[edit](trainer.weights))
    assert have_same_weights(get_statistics(trainer), expected)


def test_zeroing_a_new_trainer_leaves_its_observations_visible():
    trainer = create_trainer()
    trainer.set_weights(EDITS["zeros"](trainer.weights))
    assert trainer.weights["tally/normalizer/0/inverse_std"].tolist() == [1] * 4


def test_a_new_trainer_takes_edited_statistics_with_a_warning():
    source = create_trainer(n_steps=512)
    target = create_trainer(seed=1)
    with pytest.warns(PolicygradWarning, match="edited along with the networks"):
        target.set_weights(add_noise(source.weights))
    expected = source.value(OBSERVATIONS) / source.weights["tally/reward_scale/rms"]
    np.testing.assert_allclose(target.value(OBSERVATIONS), expected, atol=0.02)


def test_a_copy_of_frozen_statistics_is_frozen():
    source = create_trainer()
    source.set_weights({}, freeze_normalizer=True)
    target = create_trainer(seed=1)
    target.set_weights(source.weights)
    assert target.weights["tally/is_frozen"] == 1


@pytest.mark.parametrize("settings", [{"normalize_obs": False}, {"decorrelate_obs": True}])
def test_a_copy_from_another_kind_of_normalizer_is_refused(settings):
    with pytest.raises(InputError, match="another normalize_obs or decorrelate_obs"):
        create_trainer().set_weights(dict(create_trainer(**settings).weights))
