"""Studies on other executors, and on a Dask cluster that each test starts on loopback."""

import json
import os
import socket
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import distributed
import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec
from integration.commands import run_command
from integration.studies import ONE_UPDATE, compare_in_thread, skip_figures
from support import find_free_port, get_listening_addresses, wait_until

from policygrad import ClusterError, InputError, compare
from policygrad.envs.factory import restore_registry, serialize_registry
from policygrad.study.backends import cluster, remote

# Results are compared with those of other processes, which compile as users do.
pytestmark = pytest.mark.optimized

LOOPBACK_FLAGS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
WORKER_FLAGS = (*LOOPBACK_FLAGS, "--nthreads", 1, "--no-nanny", "--local-directory", ".")
OPTIONS = ONE_UPDATE | {"total_timesteps": 256}


def get_outcomes(study):
    """Return all that each run recorded, except its timings."""
    runs = [run for entry in study.entries for run in entry.runs]
    return [(run.seed, run.score, run.error, run.curve | {"seconds": None}) for run in runs]


@pytest.fixture
def scheduler(spawn):
    port = find_free_port()
    process = spawn("-m", "distributed.cli.dask_scheduler", *LOOPBACK_FLAGS, "--port", port)
    wait_until(lambda: "Scheduler at" in process.read_output())
    process.address = f"tcp://127.0.0.1:{port}"
    return process


@pytest.fixture
def closed_address():
    """A loopback address that this test has bound, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.slow
def test_a_study_survives_a_lost_worker_and_gives_local_results(scheduler, spawn, tmp_path, capsys):
    worker_command = ("-m", "distributed.cli.dask_worker", scheduler.address, *WORKER_FLAGS)
    workers = [spawn(*worker_command), spawn(*worker_command)]
    blocked_pid = workers[0].pid

    class BlockingEnv(gym.Wrapper):
        """In the first worker, it signals that a run has started, and then blocks."""

        def reset(self, **options):
            if os.getpid() == blocked_pid:
                import pathlib
                import time

                pathlib.Path("started").touch()
                time.sleep(600)
            return super().reset(**options)

    envs = {"custom": lambda: BlockingEnv(gym.make("CartPole-v1"))}
    options = OPTIONS | {"seeds": 2}
    wait_until(lambda: all("Registered to" in worker.read_output() for worker in workers))
    for process in scheduler, *workers:
        assert get_listening_addresses(process.pid) == {"127.0.0.1"}
    directory = tmp_path / "study"
    with skip_figures(), ThreadPoolExecutor(1) as thread:
        remote_options = {"executor": scheduler.address, "folder": directory, "progress": True}
        future = thread.submit(compare, "a2c", envs, **remote_options, **options)
        wait_until(lambda: (workers[0].directory / "started").exists() or future.done())
        assert not future.done()
        assert not get_listening_addresses(os.getpid())
        workers[0].kill()
        remote_study = future.result(300)
    local_study = compare_in_thread("a2c", envs, **options)
    assert not local_study.failures
    assert get_outcomes(remote_study) == get_outcomes(local_study)
    assert capsys.readouterr().err.count(", seed ") == 2
    run_files = directory.glob("runs/*/[0-9].json")
    assert sorted(json.loads(path.read_text())["seed"] for path in run_files) == [0, 1]

    # The remaining worker has compiled already, so it also serves to test a user's client.
    with distributed.Client(scheduler.address, set_as_default=False) as client:
        client_study = compare("a2c", envs, executor=client, **OPTIONS)
        assert get_outcomes(client_study) == get_outcomes(local_study)[:1]
        assert client.status == "running"


def test_a_lost_scheduler_raises_a_cluster_error(scheduler):
    def count_tasks():
        return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(compare, "a2c", "CartPole-v1", executor=scheduler.address, **OPTIONS)
        with distributed.Client(scheduler.address, set_as_default=False) as client:
            wait_until(count_tasks)
        scheduler.kill()
        with pytest.raises(ClusterError, match="stopped before the study had finished"):
            future.result(120)


def test_a_missing_scheduler_fails_the_command(closed_address, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.5)
    flags = f"--scheduler tcp://{closed_address} --folder {tmp_path / 'study'}"
    output = run_command(f"compare a2c --env CartPole-v1 {flags}", expected_status=1)
    assert f"No Dask scheduler answered at tcp://{closed_address}" in output.stderr
    assert not (tmp_path / "study").exists()


def test_an_address_with_an_unknown_scheme_is_rejected(closed_address):
    with pytest.raises(InputError, match="must be like tcp://HOST:8786"):
        compare("a2c", "CartPole-v1", executor=f"unknown://{closed_address}", **OPTIONS)


@pytest.mark.parametrize("executor_class", [ThreadPoolExecutor, ProcessPoolExecutor])
@pytest.mark.slow
def test_a_forked_worker_gives_local_results(executor_class, monkeypatch):
    options = OPTIONS | {"compiled": False}
    local_study = compare_in_thread("a2c", "CartPole-v1", **options)
    monkeypatch.setattr(remote, "_IMPORTING_PID", -1)  # so that a thread counts as a fork too
    with executor_class(1) as executor:
        forked_study = compare("a2c", "CartPole-v1", executor=executor, **options)
    assert not local_study.failures
    assert get_outcomes(forked_study) == get_outcomes(local_study)


def test_a_worker_takes_the_registrations_of_each_study(monkeypatch):
    def register_env(time_limit):
        spec = EnvSpec("Custom-v0", lambda: None, max_episode_steps=time_limit)
        monkeypatch.setitem(gym.registry, spec.id, spec)

    register_env(99)
    registry = serialize_registry()
    register_env(10)
    restore_registry(registry)
    assert gym.spec("Custom-v0").max_episode_steps == 99


def test_a_worker_with_another_version_fails_its_runs(monkeypatch):
    monkeypatch.setattr(remote, "__version__", "0.0.1")
    study = compare_in_thread("a2c", "CartPole-v1", **OPTIONS)
    assert "its worker has policygrad 0.0.1" in study.failures[0]["error"]
