"""A failed or interrupted update leaves the last good state."""

import contextlib
import os
import signal
import threading

import gymnasium as gym
import pytest
from integration.shared_envs import SPLIT
from support import (
    COLLECTORS,
    NO_NORMALIZATION,
    Scripted,
    create_small_config,
    has_finite_weights,
    have_same_weights,
    run_python,
)

from policygrad import EnvError, NonFiniteError, Trainer

# Large enough to be shared between two threads, and for the last to collect in two groups.


@pytest.mark.parametrize(
    ("config", "compiled"),
    [(create_small_config("ppo"), True), (create_small_config("ppo"), False), (SPLIT, True)],
)
def test_non_finite_update_keeps_the_last_good_state(config, compiled, tmp_path):
    def make():
        rate = {"start": 1e-30, "end": 1e30, "steps": 5000, "shape": "exponential"}
        return Trainer(
            "ppo",
            "CartPole-v1",
            config=config | {"learning_rate": rate},
            compiled=compiled,
            monitor={"health_checks": False},
        )

    trainer = make()
    until_then = make()
    with pytest.raises(NonFiniteError, match="Lower the learning rate"):
        trainer.train(50_000)
    assert trainer.timesteps > 0
    assert has_finite_weights(trainer)
    until_then.train(trainer.timesteps)
    assert have_same_weights(trainer, until_then)
    trainer.save(tmp_path / "agent.safetensors")
    assert have_same_weights(trainer, Trainer.from_checkpoint(tmp_path / "agent.safetensors"))


@pytest.mark.parametrize("collector", COLLECTORS)
@pytest.mark.parametrize("algorithm", ["reinforce", "trpo"])
@pytest.mark.default_cases("reinforce-compiled")
def test_nan_reward_error_names_the_env_and_step(algorithm, collector):
    env = Scripted(reward=lambda xp, time, action: xp.where(time == 6, xp.nan, 1.0), length=10)
    trainer = Trainer(
        algorithm, env.get_env(collector), config=create_small_config(algorithm, **NO_NORMALIZATION)
    )
    with pytest.raises(
        EnvError, match=r"(Scripted|_OnHost) \(copy 0\) failed at step 7: reward is nan"
    ):
        trainer.train(100)
    assert trainer.timesteps == 0
    assert has_finite_weights(trainer)


@pytest.mark.parametrize(
    ("config", "compiled"),
    [(create_small_config("ppo"), True), (create_small_config("ppo"), False), (SPLIT, True)],
)
def test_ctrl_c_leaves_a_complete_update(config, compiled):
    trainer, uninterrupted = (
        Trainer("ppo", "CartPole-v1", config=config, compiled=compiled) for _ in "ab"
    )
    trainer.train(1)
    threading.Timer(0.4, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        trainer.train(10**10)
    uninterrupted.train(trainer.timesteps)
    assert have_same_weights(trainer, uninterrupted)
    assert trainer.train(1)["timesteps"] > uninterrupted.timesteps
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_the_compiler(tmp_path):
    """It comes while XLA is in the call, and is raised before XLA has returned."""
    code = """
        import atexit, os, signal, threading
        import jax
        from jax._src import compiler
        from policygrad import Trainer

        jax.config.update("jax_enable_compilation_cache", False)
        by_xla, finished, is_due = compiler.backend_compile_and_load, [], [True]

        def watched(backend, module, *rest):
            if "learn" in str(module.operation.attributes["sym_name"]) and is_due:
                is_due.clear()
                threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
                try:
                    return by_xla(backend, module, *rest)
                finally:
                    finished.append(True)
            return by_xla(backend, module, *rest)

        compiler.backend_compile_and_load = watched
        trainer = Trainer("ppo", "CartPole-v1", compiled=False)
        try:
            trainer.train(1)
        except KeyboardInterrupt:
            print(len(finished), trainer.train(1)["timesteps"])
        atexit.register(lambda: print(jax.jit(lambda x: x + 1)(1)))
    """
    assert run_python(tmp_path, code).stdout.split() == ["0", "1024", "2"]


def test_signal_that_an_env_suppresses_still_stops_training():
    class SuppressInterrupt(gym.Wrapper):
        is_enabled = False

        def step(self, action):
            if self.is_enabled:
                with contextlib.suppress(BaseException):
                    signal.raise_signal(signal.SIGINT)
            return super().step(action)

    env = SuppressInterrupt(Scripted(length=3).make())
    trainer = Trainer("a2c", env, config=create_small_config("a2c", n_envs=1))
    env.is_enabled = True
    with pytest.raises(KeyboardInterrupt):
        trainer.train(10**9)
    assert trainer.timesteps <= 16
