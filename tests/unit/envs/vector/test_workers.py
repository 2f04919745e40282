"""The lifecycle of worker processes."""

import contextlib
import os
import threading
import time

import gymnasium as gym
import psutil
import pytest
from unit.envs.helpers import ControllableEnv, step_batch

from policygrad import EnvError, InputError
from policygrad.envs.source import find_env


def open_workers(env=ControllableEnv, worker_count=1, **options):
    envs = find_env(env, **options).open_batch(4, n_workers=worker_count)
    envs.reset([0, 1, 2, 3])
    return contextlib.closing(envs)


def test_idle_workers_use_no_cpu():
    with open_workers() as envs:
        step_batch(envs, 3)
        worker = psutil.Process(envs.call("get_pid")[0])
        time.sleep(0.2)
        cpu_times = worker.cpu_times()[:2]
        time.sleep(0.5)
        assert worker.cpu_times()[:2] == cpu_times


def test_a_worker_that_exits_gives_its_exit_code_and_stops_the_others():
    with open_workers(worker_count=2) as envs:
        pids = envs.call("get_pid")
        envs.call("set_failure", "exit", pids[-1])
        with pytest.raises(EnvError, match="copies 2 to 3 exited with code 7"):
            step_batch(envs, 10)
        assert envs.is_broken
        assert not any(map(psutil.pid_exists, pids))


def test_closing_waits_for_every_env_to_close(tmp_path):
    class SlowClose(gym.Wrapper):
        def close(self):
            time.sleep(0.2)
            with (tmp_path / str(os.getpid())).open("a") as file:
                file.write("x")

    with open_workers(wrappers=[SlowClose]) as envs:
        (pid,) = set(envs.call("get_pid"))
    assert (tmp_path / str(pid)).read_text() == "x" * 4


def test_workers_run_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open_workers() as envs:
        step_batch(envs)
        assert envs.buffer.reward.tolist() == [1] * 4


def test_an_unpicklable_factory_is_rejected():
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be pickled"):
        open_workers(lambda: lock and gym.make("CartPole-v1"))
