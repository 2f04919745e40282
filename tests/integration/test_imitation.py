"""`Trainer.imitate` with callable teachers and with recordings."""

import numpy as np
import pytest
from gymnasium import spaces
from integration.commands import SMALL_FLAGS, run_command
from integration.conformance.kinds import make_aec_game
from integration.conformance.tasks import EPISODE_LENGTH, Task, TaskEnv
from integration.imitation_tasks import (
    RECURRENT_CONFIG,
    CueEnv,
    create_cue_episodes,
    create_minari_dataset,
)
from support import Scripted, have_same_weights

from policygrad import InputError, PolicygradWarning, Trainer
from policygrad.checkpoint.metadata import read_checkpoint
from policygrad.imitation import supervised

CONFIG = {"n_steps": 12, "hidden_sizes": [16]}
PENDULUM_RECORDING = {"observations": np.zeros((5, 3)), "actions": np.zeros((5, 1))}


class HalvesEnv(TaskEnv):
    """It pays 1 for the index of the episode's half, which the observation may hide."""

    def __init__(self, is_hidden=False):
        super().__init__()
        self.is_hidden = is_hidden

    def step(self, action):
        reward = float(action == self.step_index // 3)
        observation, _, *rest = super().step(action)
        return observation * (not self.is_hidden), reward, *rest


def create_planner(env):
    return lambda observation: env.step_index // 3


@pytest.fixture(scope="module", params=["separate critic", "shared torso"])
def continuous_clone(request):
    """A clone of the actions 4, 5, 6 in episodes of three rewards of 50, and its report."""
    env = Scripted(lambda xp, time: 1e6 + time, lambda *_: 50.0, length=3)
    env.action_space = spaces.Box(0, 10, (1,))
    config = {"gamma": 0.5, "shared_torso": request.param == "shared torso"}
    trainer = Trainer("a2c", env, config=config)
    report = trainer.imitate(lambda observation: 4 + observation - 1e6, 400, exploration=0.2)
    return trainer, report


@pytest.mark.default_cases("separate critic")
def test_the_critic_has_the_exact_values(continuous_clone):
    trainer, _ = continuous_clone
    assert trainer.value(1e6 + np.arange(3)[:, None]) == pytest.approx([87.5, 75, 50], rel=0.02)


@pytest.mark.default_cases("separate critic")
def test_the_clone_has_the_teacher_s_mean_and_the_exploration_s_std(continuous_clone):
    trainer, _ = continuous_clone
    distribution = trainer.action_probabilities(1e6 + np.arange(3)[:, None])
    assert distribution["mean"][:, 0] == pytest.approx([4, 5, 6], abs=0.05)
    assert distribution["std"][:, 0] == pytest.approx([1, 1, 1], rel=0.1)  # 0.2 of half the range


@pytest.mark.default_cases("separate critic")
def test_imitation_reports_its_steps_and_does_not_count_them_as_training(continuous_clone):
    trainer, report = continuous_clone
    assert report["teacher_reward"] == 150
    assert report["timesteps"] == 400
    assert trainer.timesteps == 0


def test_a_teacher_may_read_the_live_env():
    env = HalvesEnv()
    trainer = Trainer("a2c", env, config=CONFIG)
    trainer.imitate(create_planner(env), 400)
    assert trainer.evaluate(1)["mean_reward"] == EPISODE_LENGTH


def test_a_teacher_may_read_a_live_game():
    game = make_aec_game(Task(), [], None)
    envs = game.unwrapped.envs
    trainer = Trainer("a2c", game, config=CONFIG)
    trainer.imitate(lambda observation: envs[game.agent_selection].step_index % 3, 400)
    assert trainer.predict([[step, 1] for step in range(6)]).tolist() == [0, 1, 2] * 2


def test_a_clone_far_under_its_teacher_gets_a_warning():
    env = HalvesEnv(is_hidden=True)
    with pytest.warns(PolicygradWarning, match="far under the teacher's 6"):
        Trainer("a2c", env, config=CONFIG).imitate(create_planner(env), 400)


def test_a_predict_method_gets_its_state_back():
    class RecurrentRule:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            step_index = 0 if state is None else state + 1
            return np.array(step_index // 3 if deterministic else 2), step_index

    scores = Trainer("a2c", HalvesEnv).evaluate(2, rule=RecurrentRule())
    assert scores["rule"]["returns"] == [6, 6]


@pytest.mark.parametrize("monitor", [{"eval_every": 1}, {}], ids=["evaluation", "training"])
def test_the_clone_is_the_first_best_checkpoint(monitor, tmp_path):
    config = CONFIG | {"n_steps": 4, "learning_rate": 3.0, "target_kl": None, "ent_coef": 9.0}
    monitor = monitor | {"health_checks": False}
    with Trainer("a2c", HalvesEnv, config=config, run_dir=tmp_path, monitor=monitor) as trainer:
        trainer.imitate(lambda observation: int(observation[0]) // 3, 400)
        trainer.train(128)
    assert read_checkpoint(tmp_path / "best.safetensors").metadata.timesteps == 0


def test_a_recurrent_policy_learns_from_recordings_that_have_only_its_keys():
    trainer = Trainer("vpg", CueEnv, config=RECURRENT_CONFIG)
    assert trainer.imitate(create_cue_episodes(), 0)["n_examples"] == 160
    assert trainer.evaluate()["min_reward"] == 4


def test_the_command_imitates_a_minari_data_set_and_records_that_it_did(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.setattr(supervised, "MIN_GRADIENT_STEPS", 1)
    dataset_id = create_minari_dataset(episode_count=2)
    output = run_command(
        f"train a2c CartPole-v1 {SMALL_FLAGS} --imitate minari:{dataset_id} --imitate-timesteps 0 "
        f"--total-timesteps 1 --run-dir {tmp_path / 'run'}"
    )
    assert f"Imitated minari:{dataset_id}: 120 examples" in output.stderr
    output = run_command(f"train --config {tmp_path / 'run/config.yaml'}", expected_status=2)
    assert "also had imitate" in output.stderr


def with_invalid_cell(field, row, value):
    array = PENDULUM_RECORDING[field].copy()
    array[row, -1] = value
    return PENDULUM_RECORDING | {field: array}


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        (with_invalid_cell("observations", 3, np.nan), r"row 3: observation\[2\] is nan"),
        (
            [PENDULUM_RECORDING, with_invalid_cell("actions", 2, np.inf)],
            r"episode 1, row 2: action\[0\] is inf",
        ),
        (
            PENDULUM_RECORDING | {"observations": [[0] * 3] * 4 + [[0, "x", 0]]},
            "row 4: observation is .*'x'",
        ),
        (
            PENDULUM_RECORDING | {"observations": np.zeros((9, 3))},
            "has 9 rows, but there are 5 actions",
        ),
        (
            PENDULUM_RECORDING | {"episode_starts": [1, 1, 2, 2, 3]},
            "row 2: episode_starts is 2; expected true or false",
        ),
        (PENDULUM_RECORDING | {"truncations": [0, np.nan, 0, 0, 1]}, "row 1: truncations is nan"),
        ("actions.npy", "as an .npz file"),
        ({"x": 0, "actions": [0]}, "need a field 'observations'"),
        (PENDULUM_RECORDING | {"actions": []}, "no actions"),
        ([], "no episodes"),
        (3, "teacher must be a function"),
        ("none.npz", "Could not read"),
        (lambda observation: observation["x"], "The teacher failed on .*IndexError"),
        (lambda observation: None, "action is None"),
        (lambda observation: [np.nan], r"action\[0\] is nan"),
    ],
)
def test_an_invalid_teacher_is_an_error_and_changes_no_weights(teacher, message):
    trainer = Trainer("ppo", "Pendulum-v1")
    before = trainer.weights
    with pytest.raises(InputError, match=message):
        trainer.imitate(teacher)
    assert have_same_weights(before, trainer)


def test_a_teacher_s_illegal_action_is_an_error():
    with pytest.raises(InputError, match="mask does not allow"):
        Trainer("a2c", CueEnv).imitate(lambda observation: 2)


def test_a_callable_teacher_requires_timesteps():
    with pytest.raises(InputError, match="total_timesteps must be positive"):
        Trainer("a2c", CueEnv).imitate(lambda observation: 0, 0)


def test_a_frame_stack_requires_the_ends_of_episodes():
    trainer = Trainer("ppo", "Pendulum-v1", config={"frame_stack": 2})
    with pytest.raises(InputError, match="name the flags"):
        trainer.imitate(PENDULUM_RECORDING | {"terminations": [0] * 5})
