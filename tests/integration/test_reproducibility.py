"""One seed gives one result, however a run is observed, split or threaded."""

import time

import jax
import numpy as np
import pytest
from integration.shared_envs import SPLIT
from support import (
    ALGORITHMS,
    create_small_config,
    have_same_weights,
    run_python,
)

from policygrad import Trainer
from policygrad.training.programs import Programs

pytestmark = pytest.mark.optimized
# Large enough to be shared between two threads, and for the last to collect in two groups.
GROUPED = {"n_envs": 64, "n_steps": 16, "n_epochs": 1, "batch_size": 512}
RUNS = [
    (name, create_small_config(name), compiled) for name in ALGORITHMS for compiled in (True, False)
]
RUNS += [("ppo", SPLIT, True), ("ppo", SPLIT, False), ("ppo", GROUPED, True)]


@pytest.mark.parametrize(("algorithm", "config", "compiled"), RUNS)
@pytest.mark.default_cases("vpg-config2-True", "vpg-config3-False", "a2c-config5-False")
def test_callbacks_evaluation_and_saving_change_no_weight(algorithm, config, compiled, tmp_path):
    def make(seed=3, **options):
        return Trainer(
            algorithm, "CartPole-v1", seed=seed, config=config, compiled=compiled, **options
        )

    def predict_and_evaluate(metrics, trainer):
        seen.append(metrics["updates"])
        trainer.predict(np.zeros(4), deterministic=False)
        if metrics["updates"] == 2:
            trainer.evaluate(2, deterministic=False)

    plain = make()
    seen = []
    metrics = plain.train(4000)
    monitor = {"eval_every": 1500, "eval_episodes": 1, "checkpoint_every": 1000, "log_every": 1}
    watched = make(callbacks=[predict_and_evaluate], run_dir=tmp_path / "run", monitor=monitor)
    watched.train(1100)
    watched.save(tmp_path / "half.safetensors")
    remaining = 4000 - watched.timesteps
    watched.train(remaining)
    assert have_same_weights(plain, watched)
    assert seen == list(range(1, metrics["updates"] + 1))

    other = make(seed=4)
    other.train(4000)
    assert not have_same_weights(plain, other)

    loaded = Trainer.from_checkpoint(tmp_path / "half.safetensors")
    final = loaded.train(remaining)
    assert loaded.collector == plain.collector
    if compiled:
        assert have_same_weights(plain, loaded)
        assert final == metrics


def test_staged_and_fused_executors_give_the_same_updates(monkeypatch):
    def weights():
        trainer = Trainer("ppo", "CartPole-v1", config=GROUPED)
        trainer.train(1025)
        return trainer.weights, trainer.runner.open().run_spec.env_group_count

    shared, n_groups = weights()
    monkeypatch.setattr("policygrad.training.run_spec.MIN_SPLIT_WORK", 10**18)
    monkeypatch.setattr("policygrad.training.env_resources.get_programs", Programs)
    fused, one = weights()
    assert (n_groups, one) == (2, 1)
    for name, array in shared.items():
        np.testing.assert_allclose(array, fused[name], atol=1e-5)


def test_other_seeds_floats_and_lengths_compile_nothing():
    Trainer("ppo", "CartPole-v1", config=create_small_config("ppo")).train(100)
    events = []

    def listen(event, duration, **details):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        schedule = {"start": 1e-3, "steps": 500, "shape": "cosine"}
        config = create_small_config(
            "ppo", gamma=0.9, learning_rate=schedule, clip_eps=0.1, max_grad_norm=1.0
        )
        trainer = Trainer("ppo", "CartPole-v1", seed=9, config=config)
        trainer.train(100)
        trainer.train(70_000)
        assert not [event for event in events if "mlir" in event or "backend_compile" in event]
        jax.jit(lambda x: x + 1)(1)
        assert [event for event in events if "mlir" in event]
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.slow
def test_callback_stops_at_a_step_count_independent_of_time():
    def find_stop_step(pause):
        def callback(metrics, trainer):
            time.sleep(pause if metrics["updates"] == 1 else 0)
            return metrics["timesteps"] < 100

        return Trainer(
            "ppo", "CartPole-v1", config=create_small_config("ppo"), callbacks=[callback]
        ).train(10**7)["timesteps"]

    assert find_stop_step(0) == find_stop_step(0.5) < 10**5
    trainer = Trainer("ppo", "CartPole-v1", config=create_small_config("ppo"), compiled=False)
    assert trainer.train(10**7, callbacks=[lambda _, trainer: trainer.stop()])["updates"] == 1


@pytest.mark.parametrize(
    ("algorithm", "config"),
    [("ppo", create_small_config("ppo")), ("ppo", SPLIT), ("vpg", create_small_config("vpg"))],
)
@pytest.mark.default_cases("ppo-config0")
def test_callback_sees_and_stops_the_trainer_at_its_update(algorithm, config, tmp_path):
    def watch(metrics, trainer):
        assert trainer.timesteps == metrics["timesteps"]
        if metrics["updates"] == 3:
            trainer.save(tmp_path / "third")
        return metrics["updates"] < 5

    watched, plain = (Trainer(algorithm, "CartPole-v1", config=config) for _ in range(2))
    last = watched.train(10**6, callbacks=[watch])
    for _ in range(3):
        plain.train(1)
    assert have_same_weights(plain, Trainer.from_checkpoint(tmp_path / "third"))
    plain.train(1)
    assert plain.train(1) == last
    assert plain.train(3000) == watched.train(3000)


@pytest.mark.slow
def test_one_and_sixteen_threads_give_the_same_bits(tmp_path):
    script = """
        import os, threading, zlib
        os.environ["NPROC"] = "{count}"  # XLA's own threads
        from policygrad import Trainer
        from policygrad.backend import threads
        threads.count_cores = lambda: {count}
        config = dict(n_envs=2048, n_steps=4, n_epochs=2, batch_size=8192)
        trainer = Trainer("ppo", "CartPole-v1", config=config)
        trainer.train(5 * 8192)
        spec = trainer.runner.open().run_spec
        n_threads = sum(x.name.startswith("policygrad") for x in threading.enumerate())
        digest = zlib.crc32(b"".join(x.tobytes() for x in trainer.weights.values()))
        print(spec.env_group_count, spec.parallel_block_count, n_threads, digest)
    """
    few, many = (run_python(tmp_path, script.format(count=x)).stdout.split() for x in (1, 16))
    assert (few[:3], many[:3]) == (["8", "4", "0"], ["8", "4", "7"])
    assert few[3] == many[3]
