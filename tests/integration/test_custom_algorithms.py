"""What a custom algorithm can ask for, and where it works."""

import csv
import runpy
import sys
from pathlib import Path

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.vector import AutoresetMode
from integration.shared_envs import MATCHING, CostEnv
from support import (
    EXAMPLES,
    NO_NORMALIZATION,
    Scripted,
    Spy,
    create_small_config,
    create_wrapped_vector_env,
    have_same_weights,
)

from policygrad import (
    A2C,
    PPO,
    TRPO,
    Agent,
    EnvError,
    InputError,
    PolicygradWarning,
    Trainer,
    as_gymnasium,
    compare,
    measure_gradients,
)
from policygrad.cli import main
from policygrad.maths import measures


def create_env_arguments(env):
    def make():
        return as_gymnasium(env)

    vectors = {
        mode.name: lambda mode=mode: {"env": create_wrapped_vector_env(make, 4, mode)}
        for mode in AutoresetMode
    }
    return {
        "compiled": lambda: {"env": env},
        "function": lambda: {"env": make},
        "workers": lambda: {"env": make, "n_workers": 2},
    } | vectors


class CostSpy(Spy):
    signals = ("cost",)

    class config_class(Spy.config_class):
        group_size: int | None = None


class CountingPPO(PPO):
    def extras(self, config, agent, make):
        custom = make.network(1, lambda key: eqx.nn.Linear(4, 1, key=key))
        return {
            "count": 0,
            "first_policy": agent.policy.network,
            "own": custom,
            "spare": jnp.ones(2),
        }

    def update(self, config, agent, rollout, key):
        after, metrics = super().update(config, agent, rollout, key)
        return after._replace(extras={"count": agent.extras["count"] + 1}), metrics


@pytest.mark.parametrize("form", create_env_arguments(None))
@pytest.mark.default_cases("compiled", "SAME_STEP")
def test_signals_and_groups_reach_the_algorithm_from_each_env_kind(form):
    for batch in {"n_steps": 7}, {"group_size": 2}:
        spy = CostSpy()
        with Trainer(
            spy,
            config={**NO_NORMALIZATION, "n_envs": 4, **batch},
            **create_env_arguments(CostEnv())[form](),
        ) as trainer:
            metrics = trainer.train(13)
        first = spy.rollouts[0]
        real = np.asarray(first.real)
        starts = first.observation[0][..., 0]
        assert list(first.signals) == ["cost"]
        counts = np.broadcast_to(np.arange(len(real))[:, None] % 3, real.shape)
        np.testing.assert_allclose((first.signals["cost"] - starts)[real], counts[real], atol=1e-6)
        assert 0 < metrics["info/cost"] < 2
        assert 0 <= metrics["success_rate"] <= 1
    starts = np.array([rollout.observation[0][0, :, 0] for rollout in spy.rollouts])
    assert (starts[:, ::2] == starts[:, 1::2]).all()
    assert len(set(starts.ravel())) == 4
    assert first.lengths.tolist() == [3] * 4


def test_missing_signal_is_named():
    with pytest.raises(EnvError, match=r"needs info\['cost'\]"):
        Trainer(CostSpy(), "CartPole-v1", config={"n_steps": 4})
    with pytest.warns(PolicygradWarning, match=r"gave no info\['cost'\]"):
        Trainer(CostSpy(), MATCHING.make, config={"n_steps": 4}).train(1)


def test_shared_torso_takes_a_custom_module_and_refuses_a_critic():
    class CriticUser(A2C):
        def update(self, config, agent, rollout, key):
            critic, fit = agent.critic.step(
                measures.value_loss(), rollout.batch(target=rollout.reward), 0.1
            )
            return Agent(agent.policy, critic), fit

    shared = {"config": {"shared_torso": True}}
    module = eqx.nn.Linear(1, 3, key=jax.random.key(0))
    trainer = Trainer("a2c", MATCHING, policy=module, **shared)
    assert trainer.value([1.0]) == pytest.approx(module(jnp.ones(1))[2])
    for attempt, message in [
        (lambda: Trainer("trpo", MATCHING, **shared), "does not apply to TRPO"),
        (lambda: Trainer("a2c", MATCHING, critic=module, **shared), "there is one network"),
        (lambda: Trainer(CriticUser, MATCHING, **shared).train(1), "measures.joint_loss"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()


@pytest.mark.slow
def test_extras_survive_split_updates_and_restart_with_weights_only(tmp_path):
    trainer = Trainer(CountingPPO, "CartPole-v1", config={"n_epochs": 4, "batch_size": 256})
    first = trainer.weights
    trainer.train(3000)
    assert len(trainer.runner.open().executor.programs.stages) == 3
    assert trainer.weights["extras/count"] == 3
    assert all(
        (trainer.weights[x] == first[x]).all() for x in first if "extras/" in x and "count" not in x
    )
    trainer.save(tmp_path / "agent")
    assert have_same_weights(
        trainer, Trainer.from_checkpoint(tmp_path / "agent", algorithm=CountingPPO)
    )
    fresh = Trainer.from_checkpoint(
        tmp_path / "agent", algorithm=CountingPPO, weights_only=True
    ).weights
    assert fresh["extras/count"] == 0
    name = "network/layers/0/weight"
    assert (fresh[f"extras/first_policy/{name}"] == trainer.weights[f"policy/{name}"]).all()


def test_extras_follow_weights_that_are_set_before_training():
    trainer = Trainer(CountingPPO, "CartPole-v1")
    name = "network/layers/0/weight"
    ones = np.ones_like(trainer.weights[f"policy/{name}"])
    trainer.set_weights({f"policy/{name}": ones})
    assert (trainer.weights[f"extras/first_policy/{name}"] == 1).all()
    trainer.set_weights({f"extras/first_policy/{name}": 2 * ones})
    trainer.set_weights({f"policy/{name}": 3 * ones})
    assert (trainer.weights[f"extras/first_policy/{name}"] == 2).all()


@pytest.mark.slow
def test_n_steps_beside_group_size_is_reported_as_unread():
    class Grouped(A2C):
        class config_class(A2C.config_class):
            group_size: int = 2

    with pytest.warns(PolicygradWarning, match="never reads n_steps"):
        Trainer(Grouped, MATCHING, config={"n_steps": 7}).train(1)


def test_checkpoint_refuses_another_distribution(tmp_path):
    beta = runpy.run_path(str(EXAMPLES / "beta_policy.py"))["Beta"]

    class Mirrored(beta):
        def mode(self):
            return -super().mode()

    trained, other = (type("Own", (PPO,), {"distribution": x}) for x in (beta, Mirrored))
    Trainer(trained, "Pendulum-v1").save(path := tmp_path / "agent")
    Trainer.from_checkpoint(path, algorithm=trained)
    for options in ({"algorithm": other}, {"algorithm": "ppo", "weights_only": True}):
        with pytest.raises(InputError, match="another distribution"):
            Trainer.from_checkpoint(path, **options)


@pytest.mark.slow
def test_metric_is_computed_by_the_stage_that_has_its_inputs():
    class Renamed(PPO):
        def update(self, config, agent, rollout, key):
            after, metrics = super().update(config, agent, rollout, key)
            return after, {
                "value_of_clipping": metrics["clip_fraction"],
                "misfit": metrics["value_loss"],
            }

    runner = Trainer(Renamed, "CartPole-v1").runner
    state = runner.open().collector.ensure_started(runner.state)
    inputs = runner.open().executor.table, state.parts, runner.open().collector.collect(state)[1]
    calls = runner.open().executor.programs.bind_stages(*inputs)
    policy, stats, critic = (call()[1].on_host().metrics for call in calls)
    assert policy["value_of_clipping"] is not None
    assert stats["mean_reward"] is not None
    assert critic["misfit"] is not None


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"other": 1.0}, "does not declare"),
        ({"count": 0.5}, "changes the form"),
        ({"count": jnp.zeros(2, int)}, "changes the form"),
    ],
)
def test_extras_that_differ_from_their_declaration_are_refused(extras, message):
    class ExtrasReplacer(CountingPPO):
        def update(self, config, agent, rollout, key):
            return agent._replace(extras=extras), {}

    with pytest.raises(InputError, match=message):
        Trainer(ExtrasReplacer, "CartPole-v1", config={"n_steps": 2}).train(1)


@pytest.mark.slow
def test_unread_setting_is_reported_once():
    class NoOpA2C(A2C):
        def update(self, config, agent, rollout, key):
            return agent, {"half": config.vf_coef / 2}

    config = {"ent_coef": 0.1, "vf_coef": 0.1, "optimizer": "sgd", "n_steps": 4, "gae_lambda": 1.0}
    with pytest.warns(
        PolicygradWarning, match="NoOpA2C never reads ent_coef or optimizer, so"
    ) as caught:
        Trainer(NoOpA2C, MATCHING, config=config).train(100)
    assert len(caught) == 1
    with pytest.warns(PolicygradWarning, match="never reads ent_coef, so"):
        compare(
            NoOpA2C, MATCHING, total_timesteps=1, seeds=1, vary={"ent_coef": [0.5]}, eval_episodes=0
        )


def test_dropout_is_refused_unless_in_inference_mode():
    module = eqx.nn.Sequential([eqx.nn.Linear(1, 2, key=jax.random.key(0)), eqx.nn.Dropout(0.5)])
    with pytest.raises(InputError, match="the policy which acted"):
        Trainer("ppo", MATCHING, policy=module)
    assert Trainer("ppo", MATCHING, policy=eqx.nn.inference_mode(module)).predict([0.0]) in (0, 1)


@pytest.mark.slow
def test_changed_env_attribute_takes_effect():
    class ConstantRewardEnv(Scripted):
        pay = 1.0

        def __init__(self):
            super().__init__(reward=lambda *_: self.pay, length=1)

    env = ConstantRewardEnv()
    trainer = Trainer("a2c", env, config=create_small_config("a2c"))
    assert trainer.train(1)["mean_reward"] == trainer.evaluate(1)["mean_reward"] == 1
    env.pay = 5.0
    assert trainer.train(128)["mean_reward"] == trainer.evaluate(1)["mean_reward"] == 5
    assert trainer.train(192, callbacks=[lambda *_: setattr(env, "pay", 2.0)])["mean_reward"] == 2


@pytest.mark.slow
def test_custom_distribution_works_with_trpo_and_mixed_actions():
    class Mixed(TRPO):
        distribution = runpy.run_path(str(EXAMPLES / "beta_policy.py"))["Beta"]

    class TargetEnv(Scripted):
        action_space = gym.spaces.Tuple([gym.spaces.Discrete(2), gym.spaces.Box(0, 10, (2,))])

    env = TargetEnv(
        reward=lambda xp, time, action: action[0] - xp.abs(action[1] - 8).mean(), length=1
    )
    trainer = Trainer(Mixed, env, config=create_small_config("trpo"))
    assert trainer.train(6000)["approx_kl"] <= 0.01
    choice, numbers = trainer.predict([1.0])
    assert (choice, *numbers) == pytest.approx((1, 8, 8), abs=0.5)


@pytest.mark.slow
def test_compare_takes_custom_parts():
    def prefer_zero(policy, steps):
        return -5 * policy(steps.observation).log_prob(0 * steps.action)

    parts = {"policy": lambda key: eqx.nn.MLP(1, 2, 8, 1, key=key), "optimizer": optax.adamw}
    parts["critic"] = lambda key: eqx.nn.Linear(1, 1, key=key)
    options = {"total_timesteps": 3000, "seeds": 1, "config": {"learning_rate": 0.02}}
    variants = {
        "reinforce": "reinforce",
        "a2c": "a2c",
        "steered": {"algorithm": "a2c", "extra_loss": prefer_zero},
    }
    assert [row["iqm"] for row in compare(variants, MATCHING, **options, **parts).summary()] == [
        2,
        2,
        1,
    ]
    in_a_process = compare("a2c", MATCHING.make, extra_loss=prefer_zero, **options, **parts)
    assert in_a_process.summary()[0]["iqm"] == 1


@pytest.mark.slow
def test_gradient_lab_measures_the_direction_of_an_update():
    options = {
        "hidden_sizes": [],
        "batch_sizes": [8],
        "lambdas": [],
        "n_batches": 200,
        "gamma": 1.0,
    }
    lake = {"env_kwargs": {"is_slippery": False, "reward_schedule": (10, -10, -1)}}
    config = {"n_episodes": 8, "normalize_advantages": False}
    report = measure_gradients(
        "FrozenLake-v1", algorithm="reinforce", config=config, **options, **lake
    )
    rows = {row["estimator"]: row for row in report.rows}
    assert rows["reinforce"]["episodes"] == 8
    assert rows["reinforce"]["angle"] == pytest.approx(rows["reward-to-go"]["angle"], abs=4)
    assert "only its direction is measured" in " ".join(str(report).split())


@pytest.mark.slow
def test_algorithm_in_a_file_works_with_every_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    custom = f"{EXAMPLES}/adaptive_kl.py:AdaptiveKL"

    def run(line, status=0):
        assert main(line.replace("OWN", custom).split()) == status
        return "".join(capsys.readouterr())

    small_run = "--hidden-sizes 8 --n-steps 8 --total-timesteps 128"
    assert "Training AdaptiveKL" in run(
        f"train OWN CartPole-v1 --target-kl 0.5 {small_run} --run-dir run"
    )
    for line in (
        "resume run --total-timesteps 256",
        "eval run --episodes 1",
        "play run --gif a.gif",
        "export run",
    ):
        assert "--algorithm" in run(line, 2)
        run(f"{line} --algorithm OWN")
    assert "also had algorithm" in run("train --config run/config.yaml", 2)
    run("train --config run/config.yaml --algorithm OWN --run-dir again")
    assert have_same_weights(
        *(Trainer.from_checkpoint(x, algorithm=custom) for x in ("run", "again"))
    )
    run("compare OWN --env Blackjack-v1 --seeds 1 --total-timesteps 64 --set n_steps=8")
    (row,) = csv.DictReader(Path("study/runs.csv").read_text().splitlines())
    assert (row["label"], row["error"]) == ("AdaptiveKL", "")
    lab = "gradients CartPole-v1 --checkpoint run --n-batches 5 --batch-sizes 2 --lambdas"
    assert "AdaptiveKL" in run(f"{lab} --algorithm OWN --set n_steps=8")


def test_settings_file_cannot_import_an_algorithm(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("planted.py").write_text("open('ran', 'w')")
    Path("run.yaml").write_text("algorithm: planted.py:Thing\nenv: CartPole-v1\n")
    assert main(["train", "--config", "run.yaml"]) == 2

    class Named(A2C):
        name = "planted.py:Thing"

    with Trainer(Named, "CartPole-v1", run_dir="run") as trainer:
        trainer.train(0)
    Path("run/config.yaml").write_text("gamma: 0.5\n")
    assert main(["resume", "run"]) == 2
    assert not Path("ran").exists()
