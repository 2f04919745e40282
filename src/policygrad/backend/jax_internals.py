"""All changes to JAX's internals. Each acts on the whole process, from when it is first needed."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters import mlir


@functools.cache
def make_compiling_interruptible() -> None:
    """Move XLA's compilation off the main thread, where Ctrl-C would wait for it, for up to
    minutes.

    Tracing stays on that thread, since JAX's settings and a user's debugger belong to it.
    """
    from jax._src import compiler

    compile_on_caller = compiler.backend_compile_and_load
    helper = ThreadPoolExecutor(1, thread_name_prefix="xla-compiler")

    def compile_on_helper(*args: Any, **kwargs: Any) -> Any:
        main = threading.main_thread()
        # Only the main thread gets signals, and once it has ended a pool takes no more work.
        if threading.current_thread() is main and main.is_alive():
            return helper.submit(compile_on_caller, *args, **kwargs).result()
        return compile_on_caller(*args, **kwargs)

    compiler.backend_compile_and_load = compile_on_helper


@functools.cache
def make_philox_shardable() -> None:
    """Replace the lowering of `mulhi`, which before JAX 0.12.2 fails on several devices."""
    if jax.__version_info__ < (0, 12, 2):
        from jax._src.lax.lax import mulhi_p

        mlir.register_lowering(mulhi_p, mlir.lower_fun(compute_high_word, multiple_results=False))


def compute_high_word(x: Array, y: Array) -> Array:
    """Return the upper half of the integer product of `x` and `y`, by long multiplication."""
    half = 4 * x.dtype.itemsize
    mask = (1 << half) - 1
    (x_high, x_low), (y_high, y_low) = ((z >> half, z & mask) for z in (x, y))
    first = x_high * y_low + jax.lax.shift_right_logical(x_low * y_low, jnp.array(half, x.dtype))
    second = x_low * y_high + (first & mask)
    return x_high * y_high + (first >> half) + (second >> half)


def bind_collectives_to(ip: str) -> None:
    """Make joined CPU processes listen on `ip`.

    JAX has no setting for that, and uses the host name.
    """
    from jax._src import distributed, xla_bridge
    from jax._src.lib import _jax

    def make_client() -> _jax.Client:
        client = distributed.global_state.client
        assert client is not None
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(client, hostname=ip))

    xla_bridge.register_backend_factory("cpu", make_client, priority=0, fail_quietly=False)
