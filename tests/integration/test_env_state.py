"""An env's state, arguments and identity across evaluation, checkpoints and runs."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv
from integration.conformance.tasks import (
    EPISODE_LENGTH,
    TRUE_RETURN,
    EpisodicLife,
    JaxTaskEnv,
    Task,
    TaskEnv,
)
from support import have_same_weights

from policygrad import InputError, PolicygradWarning, Trainer, compare, tune
from policygrad.checkpoint.metadata import read_checkpoint

CONFIG = {"n_steps": 12, "hidden_sizes": [4], "info_sums": ["cost"]}
BATCH_STEPS = 96
EVALUATE_EACH_UPDATE = {"eval_every": 1, "eval_episodes": 2}
SECRET = "hunter2-do-not-store"


class RemoteEnv(TaskEnv):
    def __init__(self, api_key, speed=1):
        super().__init__()


def get_best_score(run_dir):
    return read_checkpoint(run_dir / "best.safetensors").metadata.run.score


def find_files_with_secret(directory):
    files = [path for path in directory.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize("monitor", [EVALUATE_EACH_UPDATE, {}], ids=["evaluation", "training"])
def test_the_best_checkpoint_follows_a_curriculum(monitor, tmp_path):
    def increase_difficulty(metrics, trainer):
        trainer.call_envs("set_bonus", -1.0 if metrics["updates"] >= 2 else 0.0)

    with Trainer("a2c", TaskEnv, config=CONFIG, run_dir=tmp_path, monitor=monitor) as trainer:
        trainer.train(16 * BATCH_STEPS, callbacks=[increase_difficulty])
    assert get_best_score(tmp_path) == TRUE_RETURN - EPISODE_LENGTH


def test_call_envs_leaves_an_eval_env_as_it_is():
    trainer = Trainer("a2c", TaskEnv, eval_env=TaskEnv)
    trainer.call_envs("set_bonus", 1.0)
    assert trainer.evaluate(1)["mean_reward"] == TRUE_RETURN


def test_a_load_names_the_calls_that_it_cannot_repeat(tmp_path):
    trainer = Trainer("a2c", TaskEnv)
    trainer.call_envs("set_bonus", 1.0)
    trainer.save(tmp_path / "agent")
    with pytest.warns(PolicygradWarning, match=r"call_envs\('set_bonus'\)"):
        Trainer.from_checkpoint(tmp_path / "agent", TaskEnv)


def test_a_resume_keeps_changed_env_params(tmp_path):
    with Trainer("a2c", JaxTaskEnv(Task()), config=CONFIG, run_dir=tmp_path) as uninterrupted:
        uninterrupted.set_env_params({"bonus": -1.0})
        uninterrupted.train(BATCH_STEPS)
        uninterrupted.save(tmp_path / "first.safetensors")
        uninterrupted.train(2 * BATCH_STEPS)
    path = tmp_path / "first.safetensors"
    for _ in range(2):
        resumed = Trainer.from_checkpoint(path, JaxTaskEnv(Task()))
        metrics = resumed.train(BATCH_STEPS)
        resumed.save(path)
    assert metrics["mean_reward"] == TRUE_RETURN - EPISODE_LENGTH
    assert have_same_weights(resumed, uninterrupted)


def test_a_resume_on_the_same_function_keeps_its_best_in_place(tmp_path):
    with Trainer("a2c", TaskEnv, config=CONFIG, run_dir=tmp_path) as trainer:
        trainer.train(2 * BATCH_STEPS)
    with Trainer.resume(tmp_path, TaskEnv) as trainer:
        trainer.train(2 * BATCH_STEPS)
    assert [path.name for path in tmp_path.glob("best*")] == ["best.safetensors"]


def test_a_resume_with_another_eval_env_keeps_the_earlier_best(tmp_path):
    options = {"config": CONFIG, "run_dir": tmp_path, "monitor": EVALUATE_EACH_UPDATE}
    with Trainer("a2c", TaskEnv, eval_env=lambda: TaskEnv(Task(9.0)), **options) as trainer:
        trainer.train(BATCH_STEPS)
    with Trainer.resume(tmp_path, TaskEnv, eval_env=lambda: TaskEnv(Task(1.0))) as trainer:
        trainer.train(BATCH_STEPS)
    scores = {
        path.name: read_checkpoint(path).metadata.run.score for path in tmp_path.glob("best*")
    }
    assert scores == {"best.safetensors": 6, f"best-at-{BATCH_STEPS}.safetensors": 54}


def test_an_evaluation_env_of_the_same_id_gets_the_training_arguments():
    options = {"env_kwargs": {"max_episode_steps": 20}}
    trainer = Trainer("a2c", "Pendulum-v1", eval_env="Pendulum-v1", **options)
    assert trainer.evaluate(1)["lengths"] == trainer.evaluate(1, env="Pendulum-v1")["lengths"]
    assert trainer.evaluate(1)["lengths"] == [20]
    assert trainer.evaluate(1, env=lambda: gym.make("Pendulum-v1"))["lengths"] == [200]


@pytest.mark.parametrize("n_workers", [0, 1])
def test_an_argument_that_env_copies_modify_gets_a_warning(n_workers):
    class SharedGenerator(TaskEnv):
        def __init__(self, rng):
            super().__init__()
            self.rng = rng

        def step(self, action):
            self.bonus = self.rng.random()
            return super().step(action)

    options = {"env_kwargs": {"rng": np.random.default_rng(0)}, "n_workers": n_workers}
    trainer = Trainer("a2c", SharedGenerator, config=CONFIG, **options)
    with trainer, pytest.warns(PolicygradWarning, match=r"modifies env_kwargs\['rng'\]"):
        trainer.train(1)


def test_a_run_stores_no_credential_and_a_load_asks_for_it(tmp_path):
    kwargs = {"api_key": SECRET, "speed": 2}
    with Trainer("a2c", RemoteEnv, config=CONFIG, env_kwargs=kwargs, run_dir=tmp_path) as trainer:
        trainer.train(2 * BATCH_STEPS)
    assert not find_files_with_secret(tmp_path)
    with pytest.raises(InputError, match="env_kwargs api_key"):
        Trainer.resume(tmp_path, RemoteEnv)
    with Trainer.resume(tmp_path, RemoteEnv, env_kwargs={"api_key": SECRET}) as trainer:
        assert trainer.train(1)["updates"] == 3


def test_a_credential_that_a_function_gives_to_gym_make_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Remote-v0", gym.envs.registration.EnvSpec("Remote-v0", RemoteEnv)
    )
    Trainer("a2c", lambda: gym.make("Remote-v0", api_key=SECRET)).save(tmp_path / "agent")
    assert not find_files_with_secret(tmp_path)


def test_studies_store_no_credential(tmp_path):
    def make(api_key):
        return JaxTaskEnv(Task())

    options = {"total_timesteps": 1, "config": CONFIG, "env_kwargs": {"api_key": SECRET}}
    compare("a2c", make, seeds=1, folder=tmp_path / "study", keep_agents=True, **options)
    tune("a2c", make, n_trials=1, n_fresh_seeds=1, folder=tmp_path / "tuning", **options)
    assert not find_files_with_secret(tmp_path)


def test_fine_tuning_takes_a_new_initial_std(tmp_path):
    Trainer("a2c", "Pendulum-v1").save(tmp_path / "agent")
    trainer = Trainer.from_checkpoint(tmp_path / "agent", config={"initial_std": 0.1})
    assert trainer.action_probabilities([1, 0, 0])["std"] == pytest.approx(0.2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_async_vector_env_may_hold_a_lambda():
    def make():
        env = gym.make("CartPole-v1", max_episode_steps=3)
        return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)

    trainer = Trainer("a2c", AsyncVectorEnv([make] * 2, context="fork"))
    assert trainer.evaluate(2)["returns"] == [6, 6]


@pytest.mark.parametrize("make", [TaskEnv, lambda task: JaxTaskEnv(task)], ids=["host", "jax"])
def test_a_feature_that_never_varied_in_training_gets_one_warning(make):
    class VaryingTask(Task):
        def get_observation(self, xp, step_index):
            return xp.asarray([step_index, step_index], xp.float32)

    trainer = Trainer("a2c", lambda: make(Task()), config=CONFIG)
    trainer.train(1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        trainer.evaluate(1)
        trainer.predict([3, 1])
        assert not caught
        for _ in range(2):
            trainer.evaluate(1, env=make(VaryingTask()))
            trainer.predict([3, 2])
    assert [str(warning.message).split()[0] for warning in caught] == ["observation[1]"] * 2


@pytest.mark.filterwarnings("error")
def test_a_harder_level_sets_off_no_health_check():
    trainer = Trainer("a2c", TaskEnv, config=CONFIG)
    trainer.train(10 * BATCH_STEPS)
    trainer.call_envs("set_bonus", -7.0)
    assert trainer.evaluate(2)["mean_reward"] == 0
    assert trainer.train(20 * BATCH_STEPS)["mean_reward"] == 0


def test_set_env_params_leaves_an_eval_env_of_the_same_object_as_it_is():
    env = JaxTaskEnv(Task())
    trainer = Trainer("a2c", env, eval_env=env, config=CONFIG)
    trainer.set_env_params({"bonus": 1.0})
    assert trainer.evaluate(1)["mean_reward"] == TRUE_RETURN


def test_a_game_that_a_reset_interrupted_is_not_scored_in_part():
    def make():
        lives = EpisodicLife(TaskEnv(Task(has_lives=True)))
        return gym.wrappers.RecordEpisodeStatistics(lives)

    # Rollouts are shorter than a game, so the envs are staggered by resets in mid-game.
    metrics = Trainer("a2c", make, config=CONFIG | {"n_steps": 4}).train(400)
    assert (metrics["mean_reward"], metrics["std_reward"]) == (TRUE_RETURN, 0)
