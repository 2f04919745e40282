"""The entry point of a study's run on an executor's worker. It imports JAX only for a job."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time

import psutil

from policygrad import __version__

PARENT_POLL_SECONDS = 0.2
# The process that imported this module. A process with another id is a fork of it.
_IMPORTING_PID = os.getpid()


def run_job(version: str, job: bytes, seed: int) -> bytes:
    """Train one run.

    Args:
        version: The version of policygrad that submitted the job.
        job: A pickle from the user's `compare` or `tune` call, of the Gymnasium registry, the
            pickled cell and the device.
        seed: The run's seed.

    Returns:
        The `Run` as JSON.

    Raises:
        RuntimeError: This worker has another version of policygrad.
    """
    if version != __version__:
        raise RuntimeError(f"its worker has policygrad {__version__}; install {version} there")
    if os.getpid() != _IMPORTING_PID:  # JAX hangs in a fork, which a standard process pool makes
        return _run_in_new_interpreter(job, seed)
    # Otherwise the first of several workers on one GPU would take most of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from policygrad.envs.factory import restore_registry
    from policygrad.study.compare.run_training import train_single_run

    registry, pickled_cell, device = pickle.loads(job)
    restore_registry(registry)
    run = train_single_run(pickle.loads(pickled_cell), seed, device)
    return run.model_dump_json().encode()


def exit_with_parent(parent_pid: int) -> None:
    """Start a thread that ends this process when process `parent_pid` ends, even by SIGKILL."""

    def wait_and_exit() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=wait_and_exit, daemon=True).start()


def _run_in_new_interpreter(job: bytes, seed: int) -> bytes:
    """Run this module as a script, with `job` on its standard input, and return its output."""
    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(seed)],
        input=job,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        check=True,
    )
    return process.stdout


if __name__ == "__main__":
    exit_with_parent(os.getppid())
    with os.fdopen(os.dup(1), "wb") as result_stream:
        os.dup2(2, 1)  # what an env prints goes to standard error, and not into the result
        result_stream.write(run_job(__version__, sys.stdin.buffer.read(), int(sys.argv[1])))
