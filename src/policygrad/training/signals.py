"""Handling of SIGINT and SIGTERM: a run always stops, but never between a state and its log."""

import _thread
import contextlib
import opcode
import signal
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

REPEAT_SECONDS = 0.05
DEFAULT_HANDLERS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class Terminated(SystemExit):
    """Raised on SIGTERM."""


class InterruptHandler:
    """Converts a signal to an exception, and raises it repeatedly until it propagates.

    A single exception can be lost in a garbage-collector callback, or to a bare `except`.

    Attributes:
        deferred: A context manager that defers signals until its block exits.
    """

    def __init__(self) -> None:
        self.deferred = _DeferredSignals(self)
        self.is_closed = False
        self.lock = threading.Lock()
        self._signal_number: int | None = None

    def handle(self, number: int, frame: FrameType | None) -> None:
        """Record the signal `number`, and raise its exception unless `frame` is an unsafe place."""
        if self._signal_number is None:
            self._signal_number = number
            _thread.start_new_thread(
                self._repeat_signal, ()
            )  # `threading` takes locks that we may hold
        if not (self.deferred.depth or self.is_closed or _is_library_loop_end(frame)):
            self.raise_if_pending()

    def raise_if_pending(self) -> None:
        """Raise the exception of a received signal, unless it is already propagating."""
        if self._signal_number is not None and not _is_stopping(sys.exception()):
            self.raise_if_received()

    def raise_if_received(self) -> None:
        """Raise `KeyboardInterrupt` or `Terminated` if a signal has been received."""
        if self._signal_number is not None:
            is_ctrl_c = self._signal_number == signal.SIGINT
            raise KeyboardInterrupt() if is_ctrl_c else Terminated(128 + self._signal_number)

    def _repeat_signal(self) -> None:
        """Send the received signal to the main thread periodically, until the handler is closed."""
        while True:
            time.sleep(REPEAT_SECONDS)
            with self.lock:
                if self.is_closed:
                    return
                _thread.interrupt_main(signal.Signals(self._signal_number or signal.SIGINT))


class _DeferredSignals:
    """Defers SIGINT and SIGTERM until the outermost block exits."""

    def __init__(self, interrupts: InterruptHandler) -> None:
        self._interrupts = interrupts
        self.depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1
        if not self.depth:
            self._interrupts.raise_if_pending()


@contextlib.contextmanager
def handle_interrupts(catch_sigterm: bool = False) -> Iterator[InterruptHandler]:
    """Handle SIGINT, and SIGTERM if `catch_sigterm`, inside the block.

    A handler that the user has installed stays. Nested blocks share the outermost handler.
    """
    if threading.current_thread() is not threading.main_thread():
        yield InterruptHandler()
        return
    handlers = {number: signal.getsignal(number) for number in DEFAULT_HANDLERS}
    owners = [getattr(handler, "__self__", None) for handler in handlers.values()]
    outer = next((owner for owner in owners if isinstance(owner, InterruptHandler)), None)
    interrupts = outer or InterruptHandler()
    numbers = [signal.SIGINT, signal.SIGTERM] if catch_sigterm else [signal.SIGINT]
    installed = [number for number in numbers if handlers[number] == DEFAULT_HANDLERS[number]]
    try:
        for number in installed:
            signal.signal(number, interrupts.handle)
        yield interrupts
    finally:
        if outer is None:
            interrupts.is_closed = True
            with interrupts.lock:  # any last repeat arrives here, and does nothing
                pass
        for number in installed:
            signal.signal(number, DEFAULT_HANDLERS[number])
        # Also if other code has converted the signal's exception to another.
        if not isinstance(sys.exception(), KeyboardInterrupt | SystemExit):
            interrupts.raise_if_received()


def _is_library_loop_end(frame: FrameType | None) -> bool:
    """Return whether `frame` is at the backward jump of a loop in this package.

    On Python 3.14, an exception raised there can skip the `finally` and `with` around it. Other
    code's loops are interrupted anyway, since they may have no other interruption point.
    """
    return (
        frame is not None
        and frame.f_globals.get("__name__", "").startswith("policygrad.")
        and opcode.opname[frame.f_code.co_code[frame.f_lasti]] == "JUMP_BACKWARD"
    )


def _is_stopping(error: BaseException | None) -> bool:
    """Return whether `error`, or one in its context, is a `KeyboardInterrupt` or `SystemExit`."""
    while error is not None and not isinstance(error, KeyboardInterrupt | SystemExit):
        error = error.__context__
    return error is not None
