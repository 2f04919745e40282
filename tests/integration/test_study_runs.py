"""What `compare` trains, measures and saves."""

import contextlib
import io
import threading
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
from integration.studies import (
    ONE_UPDATE,
    compare_in_thread,
    create_bandit_env,
    get_scores,
    skip_figures,
)
from support import COLLECTORS, Scripted, create_small_config

from policygrad import A2C, Trainer, compare
from policygrad.imitation import supervised


class SwitchingPolicy(A2C):
    """Sets the policy by the step count: action 0 before step 640, and action 1 from then on."""

    def extras(self, config, agent, make):
        return {"steps": 0}

    def update(self, config, agent, rollout, key):
        steps = agent.extras["steps"] + rollout.n_steps
        logits = jnp.where(steps >= 640, 1.0, -1.0) * jnp.array([-9, 9])
        policy = jax.tree.map(lambda array: logits if array.shape == (2,) else array, agent.policy)
        return agent._replace(policy=policy, extras={"steps": steps}), {"my <height>": steps / 64}


class Counter:
    def __init__(self):
        self.count = 0
        self.lock = threading.Lock()

    def increment(self):
        self.count += 1
        return self.count


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.glob("runs/*/[0-9].json")}


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """A study of one seed, which a second call extends to the seeds 0 and 3."""
    directory = tmp_path_factory.mktemp("study")
    options = {"total_timesteps": 640, "config": create_small_config("a2c"), "eval_episodes": 2}
    with skip_figures():
        compare("a2c", "CartPole-v1", seeds=1, folder=directory, **options)
        first_times = get_modification_times(directory)
        with contextlib.redirect_stderr(io.StringIO()) as stderr:
            study = compare(
                "a2c", "CartPole-v1", seeds=[0, 3], folder=directory, progress=True, **options
            )
    return SimpleNamespace(study=study, first_times=first_times, progress=stderr.getvalue())


def test_a_second_call_reuses_the_finished_runs(extended):
    times = get_modification_times(extended.study.folder)
    assert "1 runs are finished already" in extended.progress
    assert len(times) == 2
    assert len(times.items() & extended.first_times.items()) == 1


def test_a_run_equals_a_trainer_with_its_seed(extended):
    trainer = Trainer("a2c", "CartPole-v1", seed=3, config=create_small_config("a2c"))
    metrics = trainer.train(640)
    run = extended.study.entries[0].runs[1]
    assert run.score == trainer.evaluate(2, seed=3)["mean_reward"]
    assert run.curve["mean_reward"][-1] == pytest.approx(metrics["mean_reward"])


@pytest.fixture(scope="module", params=COLLECTORS)
def switching_study(request, tmp_path_factory):
    env = Scripted(lambda xp, time: 0.0, lambda xp, time, action: 1.0 * action, length=2)
    with skip_figures():
        return compare_in_thread(
            SwitchingPolicy,
            {"env": env.get_env(request.param)},
            total_timesteps=1280,
            seeds=1,
            config=create_small_config("a2c"),
            eval_episodes=2,
            target_score=2,
            keep_agents=True,
            folder=tmp_path_factory.mktemp("study"),
        )


@pytest.mark.default_cases("gymnasium")
def test_the_curve_shows_the_update_that_reaches_the_target(switching_study):
    (row,) = switching_study.summary()
    assert row["iqm"] == 2
    assert row["steps_to_target"] == 640
    assert row["training_average"] == pytest.approx(1.02, abs=0.1)


@pytest.mark.default_cases("gymnasium")
def test_a_custom_metric_is_recorded_and_plotted(switching_study):
    assert switching_study.curves(["my <height>"])[-1]["iqm"] == 20
    assert "my <height>" in switching_study.drawn_metrics


@pytest.mark.default_cases("gymnasium")
def test_the_report_has_the_resolved_settings(switching_study):
    page = (switching_study.folder / "report.html").read_text("utf-8")
    assert '<td class="label">n_steps</td>' in page


@pytest.mark.default_cases("gymnasium")
def test_keep_agents_saves_the_final_checkpoint(switching_study):
    (run,) = switching_study.runs()
    trainer = Trainer.from_checkpoint(run["agent"], algorithm=SwitchingPolicy)
    assert trainer.timesteps == 1280
    assert trainer.predict([0]) == 1


@pytest.mark.slow
def test_each_run_gets_a_copy_of_the_teacher(monkeypatch):
    monkeypatch.setattr(supervised, "MIN_GRADIENT_STEPS", 100)
    counter = Counter()
    imitate = {"teacher": lambda _: int(counter.increment() <= 64), "total_timesteps": 64}
    options = ONE_UPDATE | {"seeds": 2}
    study = compare("a2c", create_bandit_env(), imitate=imitate, n_jobs=2, **options)
    assert get_scores(study) == [1, 1]
    assert counter.count == 0


def test_each_seed_gets_a_copy_of_a_baseline_and_of_the_loss():
    counter = Counter()
    study = compare(
        "a2c",
        create_bandit_env(),
        baselines={"first call only": lambda observation: int(counter.increment() == 1)},
        extra_loss=lambda policy, steps: 0.0 * counter.increment() * steps.advantage,
        **ONE_UPDATE | {"seeds": 2},
    )
    assert not study.failures
    assert study.entries[1].scores.tolist() == [1, 1]
    assert counter.count == 0
