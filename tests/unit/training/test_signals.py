"""Ctrl-C always propagates, and runs cleanup code."""

import contextlib
import gc
import os
import signal
import threading
import time
import types

import pytest

from policygrad.training.signals import handle_interrupts


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_signal_in_a_garbage_collector_callback_is_not_lost():
    def interrupt(phase, details):
        gc.callbacks.remove(interrupt)
        signal.raise_signal(signal.SIGINT)

    def wait():
        with handle_interrupts():
            gc.callbacks.append(interrupt)
            gc.collect()
            while time.monotonic() < deadline:
                time.sleep(0.01)

    deadline = time.monotonic() + 30
    with pytest.raises(KeyboardInterrupt):
        wait()
    assert time.monotonic() < deadline
    time.sleep(0.2)  # and it does not come again


def test_signal_at_a_backward_jump_does_not_skip_finally():
    def spin(cleaned, never=False):
        try:
            while abs(1):
                if never:
                    abs(0)
        finally:
            cleaned.append(True)

    as_ours = types.FunctionType(spin.__code__, {"__name__": "policygrad.any"}, argdefs=(False,))
    cleaned = []
    for _ in range(20):
        timer = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT))
        with contextlib.suppress(KeyboardInterrupt), handle_interrupts():
            timer.start()
            as_ours(cleaned)
    assert len(cleaned) == 20
