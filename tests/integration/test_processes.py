"""Two real processes on loopback that train one run."""

import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import (
    compute_max_difference,
    create_small_config,
    find_free_port,
    get_listening_addresses,
    wait_until,
)

from policygrad import ClusterError, InputError, Trainer, join_processes
from policygrad.cli import main

SCRIPT = f"""
import sys
import numpy as np
from policygrad import InputError, Trainer, join_processes

port, rank = map(int, sys.argv[1:])
join_processes(port, 2, rank)
options = {{"config": {create_small_config("vpg")}, "compiled": False, "device": "cpu"}}
try:
    Trainer("vpg", "CartPole-v1", seed=rank, config={{"gamma": rank}}, device="cpu").train(1)
except InputError as error:
    print(error)
trainer = Trainer("vpg", "CartPole-v1", run_dir="run", **options)
trainer.train(1)
np.savez("first", **trainer.weights)
if rank == 1:  # its envs start afresh, so the other's must too
    trainer.close()
trainer.train(10**9, callbacks=[lambda metrics, _: rank == 0 or metrics["updates"] < 30])
np.savez("last", **trainer.weights)
print("copies:", len(trainer.call_envs("get_wrapper_attr", "spec")), flush=True)
assert rank == 0, "a bug in one process"
trainer.train(10**9)
"""


@pytest.mark.slow
def test_processes_share_host_envs_and_train_one_policy(spawn):
    port = find_free_port()
    leader, other = processes = [spawn("-c", SCRIPT, port, rank) for rank in range(2)]
    alone = Trainer("vpg", "CartPole-v1", config=create_small_config("vpg"), compiled=False)
    alone.train(1)
    assert [x.wait(180) for x in processes] == [1, 1]
    first, last = (
        [dict(np.load(x.directory / f"{name}.npz")) for x in processes]
        for name in ("first", "last")
    )
    assert compute_max_difference(first[0], alone) < 1e-5
    assert compute_max_difference(*last) == 0 < compute_max_difference(first[0], last[0])
    assert all(
        "differ in their seed and config" in x.read_output() and "copies: 2" in x.read_output()
        for x in processes
    )
    assert "ClusterError: Process 0 lost its connection" in leader.read_output()
    assert Trainer.from_checkpoint(leader.directory / "run").train(0)["updates"] == 30
    assert not (other.directory / "run").exists()


@pytest.mark.slow
def test_lost_process_ends_the_job_and_it_resumes_exactly(spawn, tmp_path):
    def start(*words):
        joining = (
            "--device",
            "cpu",
            "--coordinator",
            find_free_port(),
            "--n-processes",
            2,
            "--process-id",
        )
        return [spawn("-m", "policygrad", *words, *joining, rank) for rank in range(2)]

    run = tmp_path / "run"
    config = create_small_config("a2c")
    flags = "--hidden-sizes 8 --n-envs 4 --n-steps 16 --checkpoint-every 6400 --total-timesteps 1e9"
    leader, other = start("train", "a2c", "CartPole-v1", *flags.split(), "--run-dir", run)
    wait_until(lambda: (run / "best.safetensors").exists() or leader.poll() is not None)
    assert (
        get_listening_addresses(leader.pid) == get_listening_addresses(other.pid) == {"127.0.0.1"}
    )
    other.kill()
    assert leader.wait(120) == 1
    assert "2 CPU devices in 2 processes" in leader.read_output()
    assert "error: Process 0 lost its connection" in leader.read_output()
    assert "Traceback" not in leader.read_output()

    stopped = Trainer.from_checkpoint(run)
    assert stopped.config.to_dict().items() >= config.items()
    processes = start("resume", run, "--total-timesteps", stopped.timesteps + 640)
    stopped.train(640)
    assert [x.wait(180) for x in processes] == [0, 0]
    assert compute_max_difference(stopped, Trainer.from_checkpoint(run)) < 1e-5
    steps = [int(row["timesteps"]) for row in csv.DictReader((run / "metrics.csv").open())]
    assert steps == sorted(set(steps))
    assert steps[-1] == stopped.timesteps


def test_lost_coordinator_ends_the_others_with_a_message(spawn):
    code = "import sys, time, policygrad\n"
    code += f"policygrad.join_processes({find_free_port()}, 2, int(sys.argv[1]))"
    leader, other = (
        spawn("-u", "-c", f"{code}; print('joined'); time.sleep(600)", x) for x in (0, 1)
    )
    wait_until(lambda: "joined" in other.read_output())
    leader.kill()
    assert other.wait(60) == 1
    assert "error: Process 0 of this run has ended" in other.read_output()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("localhost", 2, 0), "HOST:PORT or a port"),
        ((99_999, 2, 0), "HOST:PORT or a port"),
        ((1234, 2, 2), "process_id should be a whole number from 0 to 1"),
        ((None, 1, 0), "before making a trainer"),
    ],
)
def test_invalid_join_arguments_are_refused(arguments, message):
    Trainer("a2c", "CartPole-v1")
    with pytest.raises(InputError, match=message):
        join_processes(arguments[0] or find_free_port(), *arguments[1:])


def test_missing_or_inconsistent_processes_are_named():
    with pytest.raises(ClusterError, match="among them process 1"):
        join_processes(find_free_port(), 2, 0, timeout=1)
    with pytest.raises(ClusterError, match="Process 0 did not start"):
        join_processes(find_free_port(), 2, 1, timeout=1)
    with ThreadPoolExecutor(1) as thread:
        other = thread.submit(join_processes, port := find_free_port(), 3, 1)
        with pytest.raises(InputError, match="connected as number 1 of 3"):
            join_processes(port, 2, 0)
        assert isinstance(other.exception(), ClusterError)


def test_train_command_requires_all_three_process_flags(capsys):
    assert main(["train", "a2c", "CartPole-v1", "--n-processes", "2"]) == 2
    assert "needs --coordinator and --process-id" in capsys.readouterr().err
