"""Commands that a signal ends."""

import signal

import psutil
import pytest
from integration.commands import SMALL_FLAGS
from support import have_same_weights, wait_until

from policygrad import Trainer
from policygrad.monitoring.logs import read_rows

# Weights are compared bit for bit with those of another process, which compiles as users do.
pytestmark = pytest.mark.optimized

EXIT_STATUSES = {"SIGINT": 130, "SIGTERM": 143, "SIGKILL": -9}


@pytest.mark.parametrize("signal_name", EXIT_STATUSES)
@pytest.mark.default_cases("SIGTERM")
def test_a_signalled_run_resumes_to_the_same_weights(signal_name, spawn):
    line = f"-m policygrad train a2c CartPole-v1 {SMALL_FLAGS} --total-timesteps 1e12 --run-dir run"
    if signal_name == "SIGKILL":
        line += " --checkpoint-every 3000"
    process = spawn(*line.split())
    run_directory = process.directory / "run"
    wait_until(lambda: process.poll() is not None or len(read_rows(run_directory)) >= 10)
    process.send_signal(signal.Signals[signal_name])
    assert process.wait(60) == EXIT_STATUSES[signal_name]
    assert "Traceback" not in process.read_output()
    with Trainer.resume(run_directory) as resumed:
        if signal_name != "SIGKILL":
            assert f"Stopped at {resumed.timesteps:,} steps. To resume:" in process.read_output()
        resumed.train(1000)
    uninterrupted = Trainer("a2c", "CartPole-v1", config=resumed.config)
    uninterrupted.train(resumed.timesteps)
    assert have_same_weights(uninterrupted, resumed)


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_the_worker_processes_of_a_study_end_with_it(signal_name, spawn):
    line = "-m policygrad compare a2c --env Blackjack-v1 --seeds 1 --total-timesteps 1e12"
    process = spawn(*line.split())

    def find_busy_children():
        children = psutil.Process(process.pid).children()
        return [child for child in children if child.cpu_times().user > 2]

    wait_until(find_busy_children)
    (worker,) = find_busy_children()
    process.send_signal(signal.Signals[signal_name])
    assert process.wait(30) == EXIT_STATUSES[signal_name]
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, 10)
