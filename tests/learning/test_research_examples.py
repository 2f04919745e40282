"""Each idea in `examples/` shows its point on both kinds of env, and resumes with its state."""

import functools
import runpy

import numpy as np
import pytest
from support import COLLECTORS, EXAMPLES, have_same_weights

from policygrad import Trainer, as_gymnasium

pytestmark = [pytest.mark.optimized, pytest.mark.parametrize("collector", COLLECTORS)]


@functools.cache
def load_example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.fixture
def trained(collector, tmp_path):
    """Trains, and checks that a checkpoint holds all that the trainer goes on from."""

    def train(algorithm, env, total, **config):
        if collector == "gymnasium" and not isinstance(env, str):
            env = functools.partial(as_gymnasium, env)
        options = {"config": config, "compiled": collector == "compiled"}
        trainer = Trainer(algorithm, env, **options)
        seen = []
        trainer.train(total, callbacks=[lambda metrics, _: seen.append(metrics)])
        if isinstance(algorithm, str):
            return trainer, seen
        trainer.save(tmp_path / "agent")
        loaded = Trainer.from_checkpoint(tmp_path / "agent", env, algorithm=algorithm)
        assert have_same_weights(trainer, loaded)
        resumed = loaded.train(1)
        custom = trainer.train(1)
        assert resumed["updates"] == custom["updates"]
        assert collector == "gymnasium" or have_same_weights(trainer, loaded)
        return trainer, seen

    return train


def last(seen, name, count=10):
    return np.mean([metrics[name] for metrics in seen[-count:]])


def test_the_kl_penalty_finds_its_own_weight(trained):
    trainer, seen = trained(load_example("adaptive_kl")["AdaptiveKL"], "CartPole-v1", 40_000)
    assert seen[0]["beta"] == 50
    assert trainer.weights["extras/beta"] < 5
    assert 0.002 < last(seen, "approx_kl") < 0.01
    assert trainer.evaluate()["mean_reward"] > 300


def test_the_lagrangian_ends_within_its_cost_limit_where_ppo_does_not(trained):
    custom = load_example("lagrangian")
    trainer, seen = trained(custom["Lagrangian"], custom["Speeding"](), 70_000, gamma=0.9)
    assert 0.2 < last(seen, "info/cost") <= 0.25
    assert last(seen, "mean_reward") > 9  # the best within the limit is about 10
    assert trainer.weights["extras/multiplier"] == pytest.approx(1.05, abs=0.2)  # 1 / (2 × speed)
    assert last(trained("ppo", custom["Speeding"](), 20_000, gamma=0.9)[1], "info/cost", 1) > 0.5


def test_curiosity_solves_mountain_car_also_where_ppo_never_sees_a_reward(trained, collector):
    custom = load_example("curiosity")
    assert (
        trained(custom["Curious"], "MountainCar-v0", 200_000)[0].evaluate(50)["mean_reward"] > -115
    )
    assert (
        trained(custom["Curious"], custom["SparseCar"](), 150_000)[0].evaluate()["mean_reward"] == 1
    )
    if collector == "compiled":
        assert (
            max(
                np.nan_to_num(
                    [x["mean_reward"] for x in trained("ppo", custom["SparseCar"](), 150_000)[1]]
                )
            )
            == 0
        )


def test_a_group_baseline_learns_through_noise_that_stops_reinforce(trained):
    custom = load_example("group_baseline")
    assert trained(custom["GroupBaseline"], custom["Exam"](), 5000)[1][-1]["success_rate"] > 0.9
    assert trained("reinforce", custom["Exam"](), 5000, n_episodes=32)[1][-1]["success_rate"] < 0.6


@pytest.mark.parametrize("batch", [{}, {"n_steps": 256}])
def test_natural_gradient_steps_have_the_kl_asked_for(trained, batch):
    trainer, seen = trained(
        load_example("natural_gradient")["NaturalGradient"], "CartPole-v1", 30_000, **batch
    )
    assert 0.005 < last(seen, "approx_kl") < 0.015
    assert trainer.evaluate()["mean_reward"] > 300


def test_a_beta_policy_learns_and_never_leaves_the_bounds(trained):
    trainer, _ = trained(load_example("beta_policy")["BetaPPO"], "Pendulum-v1", 120_000)
    assert trainer.evaluate(20)["mean_reward"] > -400
    upright = np.tile([1.0, 0.0, 0.5], (5000, 1))
    actions = trainer.predict(upright, False)
    pi = trainer.action_probabilities(upright[0])
    assert np.abs(actions).max() < 2
    assert (actions.mean(), actions.std()) == pytest.approx((pi["mean"][0], pi["std"][0]), abs=0.04)


def test_advantages_are_standard_in_each_minibatch_even_with_padding(trained):
    algorithm = load_example("minibatch_advantages")["MinibatchPPO"]
    trainer, seen = trained(algorithm, "CartPole-v1", 30_000, batch_size=400)
    for metrics in seen:
        assert (metrics["advantage_mean"], metrics["advantage_square"]) == pytest.approx(
            (0, 1), abs=1e-4
        )
    assert trainer.evaluate()["mean_reward"] > 200
