"""Four virtual CPU devices, of which the last also stands in for a GPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from safetensors.numpy import load_file
from support import (
    ALGORITHMS,
    Sampled,
    Scripted,
    compute_max_difference,
    create_small_config,
    have_same_weights,
    trace_chunk_program,
)

from policygrad import InputError, Trainer, compare
from policygrad.study.compare import run_training
from policygrad.training.executor import Executor
from policygrad.training.programs import Programs
from policygrad.training.vmapped_runs import VmappedRuns


@pytest.fixture
def gpu(monkeypatch):
    cpus = jax.devices("cpu")
    monkeypatch.setattr(jax, "devices", lambda kind=None: cpus[3:] if kind == "gpu" else cpus)
    return cpus[3]


@pytest.fixture
def batch_sizes(monkeypatch):
    """Of each batch of seeds that is made. There is no room for more than six."""
    sizes = []

    def counted(spec, source, seeds):
        sizes.append(len(seeds))
        if len(seeds) > 6:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return VmappedRuns(spec, source, seeds)

    monkeypatch.setattr(run_training, "VmappedRuns", counted)
    return sizes


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.default_cases("a2c")
def test_sharded_update_equals_that_of_one_device(algorithm, tmp_path):
    # The host collects the same first batch for both. 3 envs and 15 steps divide into nothing.
    config = create_small_config(algorithm, n_envs=3, optimizer="sgd")
    config |= {"n_steps": 15} if "n_steps" in config else {}
    saved = []
    metrics = []
    for n_devices in 1, 4:
        trainer = Trainer(
            algorithm,
            "CartPole-v1",
            config=config,
            compiled=False,
            device="cpu",
            n_devices=n_devices,
        )
        before = trainer.weights
        metrics.append(trainer.train(1))
        trainer.save(tmp_path / "agent")
        saved.append(load_file(tmp_path / "agent"))
    assert len(trainer.runner.state.policy.arrays[0].devices()) == 4
    assert compute_max_difference(before, trainer) > 1e-5
    assert metrics[1] == pytest.approx(metrics[0], rel=1e-3, abs=1e-6, nan_ok=True)
    for name, array in saved[0].items():  # weights, optimiser states and normalisers
        np.testing.assert_allclose(saved[1][name], array, rtol=1e-3, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("algorithm", ["ppo", "vpg"])
@pytest.mark.slow
def test_compiled_envs_are_sharded_and_the_checkpoint_is_portable(algorithm, tmp_path):
    one, four = (
        Trainer(
            algorithm,
            "CartPole-v1",
            config=create_small_config(algorithm),
            device="cpu",
            n_devices=count,
        )
        for count in (1, "all")
    )
    one.train(300)
    four.train(300)
    assert four.placement.startswith("4 CPU devices")
    four.save(tmp_path / "agent")
    moved = Trainer.from_checkpoint(tmp_path / "agent")
    assert moved.train(300) == pytest.approx(one.train(300), rel=1e-3, abs=1e-5)
    assert compute_max_difference(one, moved) < 1e-5

    def find_tanh_sizes(trainer):
        text = trace_chunk_program(trainer).lower().compile().as_text()
        shapes = re.findall(r"f32\[([\d,]+)\]\S* tanh\(", text)
        return {np.prod(list(map(int, shape.split(",")))) for shape in shapes}

    # Each device acts for one env of the four, and in PPO learns from 8 of 32 steps.
    assert min(find_tanh_sizes(one)) == 4 * min(find_tanh_sizes(four)) == 4 * 8
    if algorithm == "ppo":
        assert find_tanh_sizes(four) == {size // 4 for size in find_tanh_sizes(one)}


def test_auto_chooses_a_gpu_only_for_large_work(gpu):
    wide = {"n_envs": 4096, "n_steps": 16, "batch_size": 8192}
    assert Trainer("ppo", "CartPole-v1", config=wide).device == "gpu"
    assert Trainer("ppo", "ALE/Pong-v5").device == "gpu"
    assert Trainer("ppo", "CartPole-v1", config=wide, device="CPU").device == "cpu"
    for algorithm in ALGORITHMS:
        assert "CPU (each piece of work is too small" in Trainer(algorithm, "Hopper-v5").placement


@pytest.mark.slow
def test_state_stays_on_its_device_and_checkpoints_move_between_devices(gpu, tmp_path):
    reference, moved = (
        Trainer("ppo", "CartPole-v1", config=create_small_config("ppo")) for _ in range(2)
    )
    for device in "cpu", "gpu", "cpu", "gpu":
        moved.save(tmp_path / "agent")
        moved = Trainer.from_checkpoint(tmp_path / "agent", device=device)
        moved.train(640)
        reference.train(640)
    assert compute_max_difference(reference, moved) < 1e-5
    state = moved.runner.state
    assert {x.device for x in jax.tree.leaves((state.parts, state.envs))} == {gpu}
    # Many updates are one call, which JAX can turn into CUDA's form without a call to Python.
    assert moved.runner.open().executor.advance(state, 640).state.updates == state.updates + 10
    assert (
        "callback" not in trace_chunk_program(moved).lower(lowering_platforms=("cuda",)).as_text()
    )


def test_vmapped_seeds_equal_sequential_runs(gpu, batch_sizes):
    options = {
        "total_timesteps": 600,
        "seeds": 3,
        "config": create_small_config("ppo"),
        "eval_episodes": 2,
    }
    alone, together = (
        compare("ppo", "CartPole-v1", device=device, **options).entries[0].runs
        for device in ("cpu", "gpu")
    )
    assert batch_sizes == [3]
    for first, second in zip(alone, together, strict=True):
        assert (first.seed, None) == (second.seed, second.error)
        for name in "timesteps", "episodes", "mean_reward", "entropy", "eval_mean_reward":
            curves = (np.array(run.curve[name][1:], float) for run in (first, second))
            np.testing.assert_allclose(*curves, rtol=1e-4)
        assert second.score == first.curve["eval_mean_reward"][-1]  # both on the twin


@pytest.mark.slow
def test_run_directory_does_not_shorten_gpu_chunks(gpu, tmp_path, monkeypatch):
    sizes = []
    advance = Executor.advance

    def counted(*arguments):
        sizes.append(len(chunk := advance(*arguments)))
        return chunk

    monkeypatch.setattr(Executor, "advance", counted)
    monkeypatch.setattr(
        Executor, "_recompute_state", lambda *_: pytest.fail("A GPU cannot repeat.")
    )
    options = {
        "config": create_small_config("ppo", stagger_episodes=False),
        "monitor": {"target_score": 60},
    }
    with Trainer("ppo", "CartPole-v1", device="gpu", run_dir=tmp_path, **options) as trainer:
        metrics = trainer.train(1e6)
    assert (trainer.reached_target, metrics["current_reward"] >= 60) == (True, True)
    assert min(sizes) > 10
    assert (
        compute_max_difference(trainer, Trainer.from_checkpoint(tmp_path / "best.safetensors")) == 0
    )


@pytest.mark.slow
def test_vmapped_seeds_fail_and_overflow_independently(gpu, batch_sizes):
    class RandomLengthEnv(Scripted):
        """An episode is short, longer than the first buffer, or gives NaN."""

        def reset(self, key):
            return (jnp.int32(0), jax.random.randint(key, (), 0, 8)), jnp.ones(1)

        def step(self, key, state, action):
            time, ticket = state
            reward = jnp.where(ticket == 0, jnp.nan, 1)
            length = jnp.where(ticket == 1, 300, 2)
            return (time + 1, ticket), jnp.ones(1), reward, time + 1 >= length, False

    config = {"n_envs": 1, "n_episodes": 1, "hidden_sizes": []}
    options = {"total_timesteps": 3, "seeds": 12, "config": config, "eval_episodes": 0}
    runs = compare("reinforce", RandomLengthEnv(), device="gpu", **options).entries[0].runs
    assert batch_sizes == [12, 6, 6]
    assert all("reward is nan" in run.error for run in runs if run.error)
    scores = {run.score for run in runs}
    assert {None, 2} < scores <= {None, 2, 151, 300}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "'auto', 'cpu' or 'gpu'"),
        ({"n_devices": 0}, 'at least 1, or "all"'),
        ({"n_devices": 99, "device": "cpu"}, "JAX_NUM_CPU_DEVICES=99"),
        ({"n_devices": 3, "device": "cpu"}, "n_envs=8 cannot be shared evenly among 3 devices"),
    ],
)
def test_invalid_hardware_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Trainer("ppo", "CartPole-v1", **options)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="there is one")
def test_missing_gpu_error_names_the_extra():
    with pytest.raises(InputError, match=r"jax\[cuda12\]"):
        Trainer("ppo", "CartPole-v1", device="gpu")
    with pytest.raises(InputError, match=r"jax\[cuda12\]"):
        compare("ppo", "CartPole-v1", total_timesteps=1, device="gpu")


@pytest.mark.parametrize(
    ("algorithm", "overrides"),
    [("reinforce", {"n_episodes": 64}), ("a2c", {"n_steps": 333, "shared_torso": True})],
)
@pytest.mark.slow
def test_gradient_in_parallel_blocks_equals_the_sequential_one(algorithm, overrides, monkeypatch):
    monkeypatch.setattr("policygrad.training.env_resources.get_programs", Programs)
    trainers = []
    for work in 1, 10**18:
        monkeypatch.setattr("policygrad.training.run_spec.MIN_PARALLEL_BLOCK_WORK", work)
        monkeypatch.setattr("policygrad.training.run_spec.MAX_PARALLEL_BLOCKS", 4)
        trainers.append(
            Trainer(algorithm, "CartPole-v1", config=create_small_config(algorithm, **overrides))
        )
        before = trainers[-1].weights
        trainers[-1].train(1)
        assert trainers[-1].runner.open().run_spec.parallel_block_count == (4 if work == 1 else 1)
    assert (
        compute_max_difference(*trainers)
        < 1e-5
        < 1e-3
        < compute_max_difference(before, trainers[0])
    )


@pytest.mark.parametrize("overrides", [{"hidden_sizes": [256, 256]}, {"memory": "gru"}])
@pytest.mark.slow
def test_workers_act_for_their_envs_at_any_network_size(overrides, monkeypatch):
    monkeypatch.setattr(
        "policygrad.envs.vector.workers.WorkerEnvs._step", None
    )  # which is lockstep
    config = create_small_config("a2c", n_envs=72, n_steps=4, **overrides)
    results = []
    for count in 0, 2:
        options = {"config": config, "n_workers": count}
        with Trainer(
            "a2c", lambda: Sampled(spaces.Box(0, 1, (9,)), spaces.Box(0, 1)), **options
        ) as trainer:
            trainer.train(3 * 288)
            results.append(trainer.weights)
    assert have_same_weights(*results)
