"""The columns of the conformance table: what holds for every kind of env.

A test module imports `generate_cells` as its `pytest_generate_tests`, and subclasses `Guarantees`
with its own `kinds`. Each cell passes, or asserts a refusal that names the remedy.
"""

import contextlib
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from integration.conformance.tasks import (
    EPISODE_LENGTH,
    STEP_COST,
    STEP_REWARD,
    TRUE_RETURN,
    EpisodicLife,
    PointerTask,
    SubtractRunningMean,
    Task,
)
from support import have_same_weights

from policygrad import EnvError, InputError, PolicygradWarning, Trainer, compare, load_policy

CONFIG = {"n_steps": 12, "hidden_sizes": [4], "info_sums": ["cost"]}
TRAINING_STEPS = 100
CLIP_OVER_MONITOR = (
    gym.wrappers.RecordEpisodeStatistics,
    partial(gym.wrappers.ClipReward, max_reward=1),
)


def mark_guarantee(name):
    """Name a test's column, for `EnvKind.inapplicable`."""

    def set_name(test):
        test.guarantee = name
        return test

    return set_name


def limit_default_kinds(*names):
    """Leave the other kinds of a test to `make test-all`, where each would compile a program.

    A table that has none of `names` runs all of its kinds.
    """

    def set_default_kinds(test):
        test.default_kinds = names
        return test

    return set_default_kinds


def generate_cells(metafunc):
    """Parametrize a test with each kind of its class that its guarantee applies to."""
    name = getattr(metafunc.function, "guarantee", None)
    kinds = [kind for kind in metafunc.cls.kinds if name not in kind.inapplicable]
    limit = getattr(metafunc.function, "default_kinds", ())
    default_names = [kind.name for kind in kinds if kind.name in limit]
    marks = [pytest.mark.default_cases(*default_names)] if default_names else []
    metafunc.parametrize("kind", [pytest.param(kind, id=kind.name, marks=marks) for kind in kinds])


# The kinds of each group have equal batch shapes, so they share their compiled programs.
FACTORY_KINDS = ("factory", "parallel_seat", "aec_seat")
GAME_KINDS = ("parallel_game", "aec_game")


@contextlib.contextmanager
def expect_refusal_if_listed(kind, name):
    if name not in kind.refusals:
        yield
        return
    refusal = pytest.raises((InputError, PolicygradWarning), match=kind.refusals[name])
    with refusal, warnings.catch_warnings(action="error", category=PolicygradWarning):
        yield


def create_trainer(env, **options):
    config = CONFIG | options.pop("config", {})
    return Trainer("a2c", env, config=config, **options)


def choose_first_action(observation):
    return 0


def negate(observation):
    return -observation


def double(observation):
    return 2 * observation


def assert_true_scores(scores):
    assert scores["mean_reward"] == pytest.approx(TRUE_RETURN)
    assert scores["mean_length"] == pytest.approx(EPISODE_LENGTH)
    assert scores["info_sum/cost"] == pytest.approx(EPISODE_LENGTH * STEP_COST)
    assert scores["success_rate"] == 1


def assert_every_player_gets_true_scores(env):
    with create_trainer(env) as trainer:
        assert_true_scores(trainer.train(TRAINING_STEPS))
        scores = trainer.evaluate(4, rule=choose_first_action)
    assert_true_scores(scores)
    assert_true_scores(scores["rule"])


@pytest.mark.filterwarnings("ignore:.*fork")
class Guarantees:
    kinds = ()

    def test_training_evaluation_and_rules_report_the_true_score(self, kind):
        assert_every_player_gets_true_scores(kind.make())

    @mark_guarantee("monitor")
    def test_a_monitor_gives_the_score_under_reward_clipping(self, kind):
        assert_every_player_gets_true_scores(kind.make(wrappers=CLIP_OVER_MONITOR))

    @mark_guarantee("lives")
    def test_lives_over_a_monitor_are_scored_as_one_game(self, kind):
        assert_every_player_gets_true_scores(kind.make(wrappers=(*CLIP_OVER_MONITOR, EpisodicLife)))

    @mark_guarantee("lives")
    def test_lives_without_a_monitor_are_scored_as_one_game(self, kind):
        assert_every_player_gets_true_scores(kind.make(Task(has_lives=True), [EpisodicLife]))

    @mark_guarantee("lives")
    def test_a_monitor_of_each_life_is_summed_over_the_game(self, kind):
        wrappers = (EpisodicLife, *CLIP_OVER_MONITOR)
        assert_every_player_gets_true_scores(kind.make(Task(has_lives=True), wrappers))

    @mark_guarantee("cap")
    @limit_default_kinds(*FACTORY_KINDS, "next_step_vector", "async_vector", "parallel_game", "jax")
    def test_an_episode_at_the_cap_is_counted_and_reported(self, kind):
        trainer = create_trainer(kind.make(Task(episode_length=-1)), config={"episode_cap": 8})
        with pytest.warns(PolicygradWarning, match="episode_cap=8"):
            scores = trainer.evaluate(4, rule=choose_first_action)
        assert scores["n_capped"] == scores["rule"]["n_capped"] == 4
        assert scores["returns"] == scores["rule"]["returns"]

    @mark_guarantee("monitor at the cap")
    def test_a_monitor_gives_the_score_at_the_cap(self, kind):
        env = kind.make(Task(episode_length=-1), CLIP_OVER_MONITOR)
        with pytest.warns(PolicygradWarning, match="episode_cap=8"):
            scores = create_trainer(env, config={"episode_cap": 8}).evaluate(4)
        assert scores["returns"] == [8 * STEP_REWARD] * 4

    @mark_guarantee("masks")
    @limit_default_kinds(*FACTORY_KINDS, *GAME_KINDS, "next_step_vector")
    def test_masks_hold_in_training_and_evaluation(self, kind):
        trainer = create_trainer(kind.make(Task(has_mask=True)))
        assert trainer.train(TRAINING_STEPS)["mean_reward"] == pytest.approx(TRUE_RETURN)
        assert trainer.evaluate(4, deterministic=False)["min_reward"] == TRUE_RETURN

    @mark_guarantee("masks")
    def test_a_rule_cannot_take_a_masked_action(self, kind):
        trainer = create_trainer(kind.make(Task(has_mask=True)))
        with pytest.raises(InputError, match="action_mask parameter"):
            trainer.evaluate(2, rule=choose_first_action)

    @mark_guarantee("masks")
    @limit_default_kinds(*FACTORY_KINDS, *GAME_KINDS, "next_step_vector")
    def test_an_agent_adopts_masks_that_were_added_to_its_env(self, kind, tmp_path):
        create_trainer(kind.make()).save(tmp_path / "agent")
        trainer = Trainer.from_checkpoint(tmp_path / "agent", kind.make(Task(has_mask=True)))
        assert trainer.train(TRAINING_STEPS)["mean_reward"] == pytest.approx(TRUE_RETURN)

    def test_the_actions_of_a_rule_are_clipped_like_the_agent_s(self, kind):
        trainer = create_trainer(kind.make(Task(is_continuous=True)))
        scores = trainer.evaluate(2, rule=lambda observation: np.array([5.0]))
        assert scores["rule"]["returns"] == [TRUE_RETURN + EPISODE_LENGTH] * 2

    def test_a_stateful_rule_sees_one_episode_at_a_time(self, kind):
        class StepCounter:
            def predict(self, observation, episode_start):
                self.step_index = 0 if episode_start else self.step_index + 1
                return np.array([float(self.step_index == observation[0])])

        trainer = create_trainer(kind.make(Task(is_continuous=True)))
        scores = trainer.evaluate(4, rule=StepCounter())
        assert scores["rule"]["returns"] == [TRUE_RETURN + EPISODE_LENGTH] * 4

    def test_an_error_in_reset_names_the_call_and_the_cause(self, kind):
        with pytest.raises(EnvError, match=r"failed in reset\(\).*(offline|worker process)"):
            create_trainer(kind.make(Task(fails_in_reset=True)))

    @mark_guarantee("wrappers")
    def test_a_missing_wrapper_is_refused_on_load_and_in_evaluation(self, kind, tmp_path):
        trainer = create_trainer(kind.make(transform=negate))
        trainer.save(tmp_path / "agent")
        with pytest.raises(InputError, match="allow_missing_wrappers"):
            trainer.evaluate(env=kind.make())
        with pytest.raises(InputError, match="allow_missing_wrappers"):
            Trainer.from_checkpoint(tmp_path / "agent", kind.make())
        loaded = Trainer.from_checkpoint(tmp_path / "agent", kind.make(transform=lambda x: x * -1))
        assert loaded.evaluate(2)["mean_reward"] == TRUE_RETURN

    @mark_guarantee("wrapper behaviour")
    def test_a_changed_wrapper_is_refused_on_load(self, kind, tmp_path):
        create_trainer(kind.make(transform=negate)).save(tmp_path / "agent")
        with pytest.raises(InputError, match="allow_missing_wrappers"):
            Trainer.from_checkpoint(tmp_path / "agent", kind.make(transform=double))

    @mark_guarantee("running statistics")
    def test_a_wrapper_with_running_statistics_is_refused(self, kind):
        with pytest.raises(InputError, match="normalize_obs"):
            create_trainer(kind.make(transform=SubtractRunningMean()))

    def test_periodic_evaluation_plays_on_eval_env(self, kind):
        eval_env = kind.make(Task(step_reward=1.0))
        trainer = create_trainer(kind.make(), eval_env=eval_env, monitor={"eval_every": 1})
        metrics = trainer.train(TRAINING_STEPS)
        assert metrics["eval_mean_reward"] == EPISODE_LENGTH
        assert metrics["mean_reward"] == pytest.approx(TRUE_RETURN)

    @mark_guarantee("call_envs")
    def test_call_envs_reaches_evaluation(self, kind):
        trainer = create_trainer(kind.make())
        with expect_refusal_if_listed(kind, "call_envs"):
            assert trainer.evaluate(2)["mean_reward"] == TRUE_RETURN
            trainer.call_envs("set_bonus", 1.0)
            assert trainer.evaluate(2)["mean_reward"] == TRUE_RETURN + EPISODE_LENGTH
            trainer.close()
            assert trainer.evaluate(2)["mean_reward"] == TRUE_RETURN + EPISODE_LENGTH

    @limit_default_kinds("factory", "instance", "same_step_vector", "aec_seat", "jax")
    def test_workers_give_the_same_weights(self, kind):
        with expect_refusal_if_listed(kind, "workers"):
            with create_trainer(kind.make(), n_workers=2) as parallel:
                parallel.train(TRAINING_STEPS)
            serial = create_trainer(kind.make())
            serial.train(TRAINING_STEPS)
            assert have_same_weights(serial, parallel)

    @limit_default_kinds(*FACTORY_KINDS, *GAME_KINDS, "instance", "sync_vector", "async_vector")
    def test_a_resume_on_another_env_keeps_the_earlier_best(self, kind, tmp_path):
        with create_trainer(kind.make(Task(step_reward=1.0)), run_dir=tmp_path) as trainer:
            trainer.train(2 * TRAINING_STEPS)
        earlier_best = (tmp_path / "best.safetensors").read_bytes()
        with Trainer.resume(tmp_path, kind.make()) as trainer:
            metrics = trainer.train(2 * TRAINING_STEPS)
        assert metrics["mean_reward"] == pytest.approx(TRUE_RETURN)
        assert [path.read_bytes() for path in tmp_path.glob("best-at-*")] == [earlier_best]

    @mark_guarantee("entity sets")
    @limit_default_kinds("factory", "next_step_vector", "aec_game", "jax", "dummy_vec_env")
    def test_a_pointer_chooses_only_legal_entities_of_a_growing_set(self, kind):
        task = PointerTask(has_mask=True, is_padded="sequences" in kind.inapplicable)
        config = {"pointer_input": "items", "entity_inputs": ["items"], "entity_size": 4}
        with create_trainer(kind.make(task), config=config) as trainer:
            assert trainer.train(TRAINING_STEPS)["mean_reward"] == pytest.approx(TRUE_RETURN)
            scores = trainer.evaluate(4, deterministic=False, rule=trainer.frozen_policy())
        assert scores["returns"] == scores["rule"]["returns"] == [TRUE_RETURN] * 4

    @limit_default_kinds("factory", "aec_game")
    def test_replay_holds_true_steps_and_survives_a_save(self, kind, tmp_path):
        config = CONFIG | {"replay_steps": 300, "replay_factor": 2, "q_hidden_sizes": [4]}
        task = Task(has_mask="masks" not in kind.inapplicable)
        with Trainer("epg", kind.make(task), config=config) as trainer:
            assert trainer.train(4 * TRAINING_STEPS)["mean_reward"] == pytest.approx(TRUE_RETURN)
            trainer.save(tmp_path / "agent")
        replay = Trainer.from_checkpoint(tmp_path / "agent").runner.state.unpack().replay
        rewards = replay.steps["reward"]
        is_real = np.arange(rewards.shape[1])[:, None] < replay.lengths[:, None]
        assert is_real.sum() >= TRAINING_STEPS
        assert rewards[is_real] == pytest.approx(STEP_REWARD)

    @limit_default_kinds(*FACTORY_KINDS)
    def test_a_loaded_policy_acts_as_its_trainer(self, kind, tmp_path):
        trainer = create_trainer(kind.make(Task(is_continuous=True)))
        trainer.train(TRAINING_STEPS)
        trainer.save(tmp_path / "agent")
        scores = trainer.evaluate(2, rule=load_policy(tmp_path / "agent"))
        assert scores["rule"]["returns"] == pytest.approx(scores["returns"], abs=1e-4)
        assert scores["mean_reward"] != TRUE_RETURN

    @limit_default_kinds("factory", "next_step_vector", "aec_game", "jax")
    def test_a_teacher_gets_the_true_score(self, kind):
        report = create_trainer(kind.make()).imitate(choose_first_action, 128, n_epochs=1)
        assert report["teacher_reward"] == report["clone_reward"] == TRUE_RETURN

    @limit_default_kinds("factory", "instance", "same_step_vector", "jax")
    def test_a_study_scores_agents_and_baselines_alike(self, kind):
        options = {"total_timesteps": TRAINING_STEPS, "seeds": 1, "eval_episodes": 2}
        with expect_refusal_if_listed(kind, "studies"):
            baselines = {"rule": choose_first_action}
            study = compare("a2c", kind.make(), config=CONFIG, baselines=baselines, **options)
            assert [entry.scores.tolist() for entry in study.entries] == [[TRUE_RETURN]] * 2
