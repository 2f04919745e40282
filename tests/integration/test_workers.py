"""Training with envs in worker processes."""

import os
import signal
import subprocess
import sys
import time
import traceback

import gymnasium as gym
import numpy as np
import psutil
import pytest
from support import create_small_config, have_same_weights, run_python
from unit.envs.helpers import ControllableEnv

from policygrad import EnvError, InputError, Trainer


def create_trainer(**options):
    return Trainer(
        "ppo", ControllableEnv, config=create_small_config("ppo"), n_workers=2, **options
    )


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        ("ppo", ControllableEnv),
        ("vpg", ControllableEnv),
        ("a2c", "Taxi-v4"),
        ("a2c", "Pendulum-v1"),
    ],
)
@pytest.mark.default_cases("ppo-ControllableEnv")
def test_the_worker_count_does_not_affect_metrics_or_weights(algorithm, env):
    def train(n_workers):
        options = {
            "config": create_small_config(algorithm),
            "n_workers": n_workers,
            "compiled": False,
        }
        with Trainer(algorithm, env, **options) as trainer:
            return trainer.train(1000), trainer.weights

    expected_metrics, expected_weights = train(0)
    for n_workers in 1, 3:
        metrics, weights = train(n_workers)
        assert metrics == expected_metrics
        assert have_same_weights(weights, expected_weights)


@pytest.mark.slow
def test_workers_do_not_affect_the_weights_of_a_convolutional_policy():
    class RandomImageEnv(gym.Env):
        observation_space = gym.spaces.Box(0, 255, (20, 20, 3), np.uint8)
        action_space = gym.spaces.Box(-1, 1, (2,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.step([0])[0], {}

        def step(self, action):
            image = self.np_random.integers(256, size=(20, 20, 3), dtype=np.uint8)
            return image, float(action[0]), False, False, {}

    def train(n_workers):
        config = {"hidden_sizes": [16]}
        with Trainer("a2c", RandomImageEnv, config=config, n_workers=n_workers) as trainer:
            trainer.train(640)
            return trainer.weights

    assert have_same_weights(train(0), train(2))


@pytest.mark.parametrize(
    ("failure", "message"),
    [("raise", "at step 26: it raised KeyError"), ("exit", "exited with code 7")],
    ids=["raise", "exit"],
)
@pytest.mark.default_cases("raise")
def test_a_failure_stops_all_workers_and_training_can_continue(failure, message):
    with create_trainer() as trainer:
        trainer.train(1)
        pids = set(trainer.call_envs("get_pid"))
        assert len(pids - {os.getpid()}) == 2
        trainer.call_envs("set_failure", failure)
        with pytest.raises(EnvError, match=message) as caught:
            trainer.train(1000)
        assert not any(map(psutil.pid_exists, pids))
        if failure == "raise":
            text = "".join(traceback.format_exception(caught.value))
            assert 'raise KeyError("requested failure")' in text
        assert trainer.timesteps == 64
        trainer.call_envs("set_failure", None)  # new workers replay the earlier calls
        assert trainer.train(1)["timesteps"] == 128


def test_a_worker_that_runs_the_policy_needs_no_jax_and_names_an_invalid_copy():
    with create_trainer() as trainer:
        trainer.train(1)
        modules = trainer.call_envs("get_imported_modules")[-1]
        assert "policygrad.collectors.buffer" in modules
        assert "jax" not in modules
        trainer.call_envs("set_failure", "nan", trainer.call_envs("get_pid")[-1])
        with pytest.raises(EnvError, match=r"\(copy 2\) failed at step 26: observation.* is nan"):
            trainer.train(1)


def test_a_failure_does_not_wait_for_the_rollout_of_another_worker(tmp_path):
    class SlowOrBroken(gym.Wrapper):
        step_count = 0

        def step(self, action):
            self.step_count += 1
            if self.is_broken:
                raise KeyError("broken")
            if self.step_count == 200:
                (tmp_path / "finished").touch()
            time.sleep(0.1)
            return super().step(action)

        def break_in_process(self, pid):
            self.is_broken = pid == os.getpid()

    options = {"wrappers": [SlowOrBroken], "config": {"n_envs": 2, "n_steps": 200}}
    with Trainer("a2c", ControllableEnv, n_workers=2, **options) as trainer:
        trainer.call_envs("break_in_process", trainer.call_envs("get_pid")[-1])
        with pytest.raises(EnvError, match=r"\(copy 1\) failed at step 1"):
            trainer.train(1)
    assert not (tmp_path / "finished").exists()


def test_ctrl_c_during_a_long_rollout_closes_the_envs(tmp_path):
    trainer_pid = os.getpid()

    class InterruptTrainer(gym.Wrapper):
        def step(self, action):
            if os.getppid() == trainer_pid and not (tmp_path / "sent").exists():
                (tmp_path / "sent").touch()
                os.kill(trainer_pid, signal.SIGINT)
            time.sleep(0.02)
            return super().step(action)

        def close(self):
            (tmp_path / str(os.getpid())).touch()

    options = {"wrappers": [InterruptTrainer], "config": {"n_envs": 1, "n_steps": 2000}}
    with Trainer("a2c", ControllableEnv, n_workers=1, **options) as trainer:
        (pid,) = trainer.call_envs("get_pid")
        with pytest.raises(KeyboardInterrupt):
            trainer.train(1)
    assert (tmp_path / str(pid)).exists()


def test_workers_exit_when_their_trainer_is_deleted():
    trainer = create_trainer()
    trainer.train(1)
    workers = [psutil.Process(pid) for pid in set(trainer.call_envs("get_pid"))]
    del trainer
    assert not any(worker.is_running() for worker in workers)


def test_a_blocked_worker_exits_when_the_trainer_is_killed():
    code = """if True:
        import gymnasium as gym, os, time
        from policygrad import Trainer
        trainer_pid = os.getpid()
        class BlockInWorker(gym.Wrapper):
            def step(self, action):
                if os.getpid() != trainer_pid:
                    print(os.getpid(), flush=True)
                    time.sleep(1000)
                return super().step(action)
        Trainer("a2c", "CartPole-v1", wrappers=[BlockInWorker], n_workers=1).train(1)
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        assert psutil.Process(int(process.stdout.readline())).ppid() == process.pid
        process.send_signal(signal.SIGKILL)
        # The pipe reaches end-of-file only when the worker, which shares it, has exited too.
        assert process.communicate(timeout=30)[0] == b""


def test_workers_get_envs_registered_in_a_script_without_a_main_guard(tmp_path):
    code = f"""
        import os
        import gymnasium as gym
        from gymnasium.envs.classic_control import CartPoleEnv
        from policygrad import Trainer

        class ScriptEnv(CartPoleEnv):
            def get_pid(self):
                return os.getpid()

        print("once")
        gym.register("ByClass-v0", entry_point=ScriptEnv, max_episode_steps=5)
        gym.register("ByName-v0", entry_point="__main__:ScriptEnv", max_episode_steps=6)
        for env in "ByClass-v0", lambda: gym.make("ByName-v0"):
            trainer = Trainer("a2c", env, n_workers=1, config={create_small_config("a2c")})
            print(*set(trainer.call_envs("get_wrapper_attr", "_max_episode_steps")))
            assert os.getpid() not in trainer.call_envs("get_pid")
    """
    assert run_python(tmp_path, code).stdout.split() == ["once", "5", "6"]


def test_workers_reject_an_env_instance():
    with pytest.raises(InputError, match="needs an env id or a function"):
        Trainer("ppo", gym.make("CartPole-v1"), n_workers=2)
