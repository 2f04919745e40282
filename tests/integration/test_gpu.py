"""On a real GPU. Without one, test_devices.py has a virtual CPU device stand in."""

import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import ALGORITHMS, Sampled, compute_max_difference, create_small_config

from policygrad import Trainer, compare, load_policy

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="there is no GPU")

SCREEN = spaces.Box(0, 255, (45, 48, 3), np.uint8)
CASES = {
    **{name: (name, "CartPole-v1", {}) for name in ALGORITHMS},
    "continuous": ("trpo", "Pendulum-v1", {}),
    "masks": ("ppo", "Taxi-v4", {}),
    "memory": ("ppo", "CartPole-v1", {"memory": "lstm"}),
    "memory of whole episodes": ("vpg", "CartPole-v1", {"memory": "gru"}),
    "images": ("a2c", partial(Sampled, SCREEN, spaces.Discrete(3)), {}),
}


@pytest.mark.parametrize("name", CASES)
def test_gpu_update_equals_that_of_the_cpu(name):
    algorithm, env, overrides = CASES[name]
    config = create_small_config(algorithm, optimizer="sgd", **overrides)
    cpu, gpu = (Trainer(algorithm, env, config=config, device=x) for x in ("cpu", "gpu"))
    before = cpu.weights
    expected = cpu.train(1)
    actual = gpu.train(1)
    assert actual == pytest.approx(expected, rel=0.03, abs=1e-3, nan_ok=True)  # TF32 keeps 11 bits
    assert compute_max_difference(cpu, gpu) < 0.03 * compute_max_difference(before, cpu)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_algorithm_learns_on_the_gpu(algorithm, compiled):
    trainer = Trainer(algorithm, "CartPole-v1", compiled=compiled, device="gpu")
    assert trainer.train(50_000)["mean_reward"] > 60


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_wide_run_uses_the_gpu_and_resumes_on_the_cpu(precision, tmp_path):
    config = {"n_envs": 4096, "precision": precision}
    with Trainer("ppo", "CartPole-v1", config=config, run_dir=tmp_path) as trainer:
        trainer.train(4e6)
    assert trainer.device == "gpu"
    assert trainer.evaluate(20)["mean_reward"] > 400
    observations = np.random.default_rng(0).normal(0, 0.1, (50, 4))
    expected = load_policy(tmp_path).action_probabilities(observations)
    np.testing.assert_allclose(trainer.action_probabilities(observations), expected, atol=1e-5)
    with Trainer.resume(tmp_path, device="cpu") as moved:
        assert compute_max_difference(trainer, moved) == 0
        assert moved.train(1)["timesteps"] > trainer.timesteps


def test_study_trains_and_scores_its_seeds_under_vmap():
    (entry,) = compare("ppo", "CartPole-v1", total_timesteps=40_000, seeds=32, device="gpu").entries
    assert len(entry.finished_runs) == 32
    assert np.median(entry.scores) > 400


def test_cpu_run_allocates_no_gpu_memory(tmp_path):
    code = """
import jax, policygrad
with policygrad.Trainer("ppo", "CartPole-v1", run_dir="run") as trainer:
    trainer.train(2000), trainer.evaluate(2), trainer.predict([0, 0, 0, 0]), trainer.weights
assert trainer.device == "cpu"
assert jax.devices("gpu")[0].memory_stats()["num_allocs"] == 0
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
