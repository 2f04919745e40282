"""Clones reach the scores of their teachers."""

import gymnasium as gym
import jax
import numpy as np
import pytest
from integration.commands import run_command
from integration.imitation_tasks import (
    MIXED_SPACE,
    RECURRENT_CONFIG,
    CueEnv,
    balance_pole,
    create_cue_episodes,
    create_minari_dataset,
)
from support import ALGORITHMS, Sampled, create_small_config, create_wrapped_vector_env

from policygrad import Trainer, compare

pytestmark = pytest.mark.optimized


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_clone_acts_like_its_teacher_and_training_keeps_its_score(algorithm):
    trainer = Trainer(algorithm, "CartPole-v1")
    report = trainer.imitate(balance_pole, 4000)
    assert report["teacher_reward"] == 500
    assert 0.9 < trainer.action_probabilities([0, 0, 0.02, 0.3])[1] < 0.999
    trainer.train(3000)
    assert trainer.evaluate(4)["mean_reward"] > 450


def test_every_kind_of_space_is_cloned_with_workers():
    with Trainer("ppo", lambda: Sampled(MIXED_SPACE, MIXED_SPACE), n_workers=1) as trainer:
        trainer.imitate(lambda observation: observation, 2000)
    MIXED_SPACE.seed(0)
    for _ in range(20):
        observation = MIXED_SPACE.sample()
        actual_leaves = jax.tree.leaves(trainer.predict(observation))
        for actual, expected in zip(actual_leaves, jax.tree.leaves(observation), strict=True):
            assert np.allclose(actual, expected, atol=0.9)


@pytest.fixture(scope="module")
def recurrent_clone():
    trainer = Trainer("ppo", CueEnv, config=RECURRENT_CONFIG)
    trainer.imitate(lambda observation: observation["hidden"], 800)
    return trainer


def test_a_recurrent_policy_learns_from_a_teacher_that_observes_more(recurrent_clone):
    assert recurrent_clone.evaluate()["min_reward"] == 4


def test_a_frame_stack_learns_from_a_recurrent_teacher(recurrent_clone):
    env = create_wrapped_vector_env(CueEnv, 3, gym.vector.AutoresetMode.NEXT_STEP)
    trainer = Trainer("reinforce", env, config={"policy_inputs": "visible", "frame_stack": 4})
    trainer.imitate(recurrent_clone, 800)
    assert trainer.evaluate(env=CueEnv)["min_reward"] == 4


def test_fitting_the_critic_after_recordings_keeps_the_clone_s_score():
    trainer = Trainer("vpg", CueEnv, config=RECURRENT_CONFIG)
    assert trainer.imitate(create_cue_episodes(), 400)["n_examples"] == 160
    assert trainer.evaluate()["min_reward"] == 4


def test_a_clone_of_a_minari_data_set_balances_the_pole(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset_id = create_minari_dataset(episode_count=20)
    run_command(
        f"train ppo CartPole-v1 --imitate minari:{dataset_id} --imitate-timesteps 1000 "
        f"--total-timesteps 1 --run-dir {tmp_path / 'run'}"
    )
    assert Trainer.from_checkpoint(tmp_path / "run").evaluate(4)["mean_reward"] > 300


def test_in_a_study_a_clone_scores_above_an_untrained_run():
    imitate = {"teacher": balance_pole, "total_timesteps": 2000}
    variants = {"a2c": "a2c", "clone": {"algorithm": "a2c", "imitate": imitate}}
    options = {
        "total_timesteps": 1,
        "seeds": 1,
        "eval_episodes": 2,
        "config": create_small_config("a2c"),
    }
    untrained, clone = compare(variants, "CartPole-v1", **options).entries
    assert untrained.scores[0] < 200 < clone.scores[0]
