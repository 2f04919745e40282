"""Joining processes, on one host or several, so that they can train one run."""

import atexit
import contextlib
import ipaddress
import re
import socket
import struct
import sys
import threading
import time
from typing import Any

import jax

from policygrad.backend.jax_internals import bind_collectives_to
from policygrad.backend.process_group import RECOVERY_HINT, exit_process
from policygrad.errors import ClusterError, InputError
from policygrad.settings.model import validate_integer

# A process that has been silent for this long counts as lost.
HEARTBEAT_SECONDS = 30
# How long a process that has finished waits for the others, which may be evaluating or saving.
SHUTDOWN_SECONDS = 3600
HANDSHAKE = struct.Struct("!10sII")  # "policygrad", n_processes, process_id


def join_processes(
    coordinator: str | int, n_processes: int, process_id: int, *, timeout: int = 300
) -> None:
    """Wait for all processes, whose trainers then share one run. Call it before any use of JAX.

    It initialises `jax.distributed`, adds an exit handler, and monitors process 0 from a thread.

    Args:
        coordinator: "HOST:PORT", on which process 0 listens, or a port alone for 127.0.0.1.
        n_processes: The number of processes.
        process_id: The index of this process, from 0.
        timeout: Seconds to wait for the others.

    Raises:
        InputError: If an argument is invalid, the port is in use, or JAX has already started.
        ClusterError: If another process does not connect within `timeout`.
    """
    n_processes = validate_integer("n_processes", n_processes, 1, 2**16)
    process_id = validate_integer("process_id", process_id, 0, n_processes - 1)
    deadline = time.monotonic() + validate_integer("timeout", timeout, 1, 2**20)
    family, ip, port = _resolve_address(coordinator)
    if jax.distributed.is_initialized():
        raise InputError("This process has joined others already. Call join_processes once.")
    # JAX aborts a process that cannot listen or connect, so a TCP handshake checks that first.
    coordinator_socket = None
    if process_id == 0:
        _wait_for_workers(family, (ip, port), n_processes, deadline)
    else:
        coordinator_socket = _connect_to_coordinator(
            (ip, port), HANDSHAKE.pack(b"policygrad", n_processes, process_id), deadline
        )
    address = f"[{ip}]:{port}" if family == socket.AF_INET6 else f"{ip}:{port}"
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(
            address,
            n_processes,
            process_id,
            coordinator_bind_address=address,  # JAX's default is every interface
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=SHUTDOWN_SECONDS,
        )
    except RuntimeError as error:
        raise InputError("Call join_processes before making a trainer or using JAX.") from error
    if ipaddress.ip_address(ip).is_loopback:
        bind_collectives_to(ip)
    is_exiting = threading.Event()
    atexit.register(_exit_after_error, is_exiting)
    if coordinator_socket:
        threading.Thread(
            target=_watch_coordinator, args=(coordinator_socket, is_exiting), daemon=True
        ).start()


def _resolve_address(coordinator: str | int) -> tuple[socket.AddressFamily, str, int]:
    """Return the address family, IP address and port of `coordinator`."""
    match = re.fullmatch(r"(?:\[?(\S+?)\]?:)?(\d{1,5})", str(coordinator))
    if not (match and 0 < int(match[2]) < 2**16):
        raise InputError(f"coordinator must be HOST:PORT or a port; got {coordinator!r:.80}.")
    host = match[1] or "127.0.0.1"
    port = int(match[2])
    try:
        family, *_, (ip, *_) = socket.getaddrinfo(host, port)[0]
    except (OSError, UnicodeError) as error:
        raise InputError(f"The coordinator's host {host!r:.80} is unknown: {error}.") from None
    if ipaddress.ip_address(ip).is_loopback and host not in (ip, "localhost"):
        raise InputError(
            f"Here {host} means {ip}, which no other host can reach. Give its IP address, or on "
            "one host the port alone."
        )
    return family, str(ip), port


def _wait_for_workers(family: Any, address: tuple[str, int], count: int, deadline: float) -> None:
    """Accept a handshake at `address` from the other `count - 1` processes, before `deadline`."""
    missing = set(range(1, count))
    connections = []
    with contextlib.ExitStack() as stack:
        try:
            server = stack.enter_context(socket.create_server(address, family=family))
        except OSError as error:
            raise InputError(
                f"Process 0 cannot listen on {address[0]}:{address[1]}: {error.strerror}. Give a "
                "free port, and an address of this host."
            ) from None
        while missing and (seconds := deadline - time.monotonic()) > 0:
            with contextlib.suppress(OSError, struct.error):  # a timeout, or another program
                server.settimeout(seconds)
                connection = stack.enter_context(server.accept()[0])
                connection.settimeout(min(seconds, 5))
                name, peer_count, rank = HANDSHAKE.unpack(connection.recv(HANDSHAKE.size))
                if name != b"policygrad":
                    continue
                if peer_count != count or rank not in missing:
                    raise InputError(
                        f"A process connected as number {rank} of {peer_count}. Give each of the "
                        f"{count} its own process_id, and all the same n_processes."
                    )
                missing.remove(rank)
                connections.append(connection)
        if missing:
            raise ClusterError(
                f"{len(missing)} of the {count} processes did not reach {address[0]}:{address[1]} "
                f"in time, among them process {min(missing)}. Start them all with that address."
            )
        server.close()
        for connection in connections:
            connection.sendall(b"!")
            connection.detach()  # it closes when this process ends, which the others detect


def _connect_to_coordinator(
    address: tuple[str, int], handshake: bytes, deadline: float
) -> socket.socket:
    """Send `handshake` to process 0, and return a socket that is open until that one ends."""
    while (seconds := deadline - time.monotonic()) > 0:
        with contextlib.suppress(OSError), socket.create_connection(address, seconds) as connection:
            connection.sendall(handshake)
            if connection.recv(1) == b"!":
                return connection.dup()
            break
        time.sleep(0.1)
    raise ClusterError(
        f"Process 0 did not start the run at {address[0]}:{address[1]}. Check that it is running "
        "with that address; its own output may say more."
    )


def _watch_coordinator(coordinator_socket: socket.socket, is_exiting: threading.Event) -> None:
    """Exit with a message when process 0 ends, before JAX aborts this process without one."""
    coordinator_socket.settimeout(None)
    with contextlib.suppress(OSError):
        coordinator_socket.recv(1)
    if jax.distributed.is_initialized() and not is_exiting.is_set():
        print(f"error: Process 0 of this run has ended. {RECOVERY_HINT}", file=sys.stderr)
        exit_process(1)


def _exit_after_error(is_exiting: threading.Event) -> None:
    """At exit, skip JAX's wait for the other processes if this one has failed."""
    is_exiting.set()
    if hasattr(sys, "last_value"):  # an uncaught error
        exit_process(1)
