"""Compiling a function for the devices of a run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from policygrad.backend.jax_internals import make_philox_shardable
from policygrad.backend.placement import Placement

COMPILER_OPTIONS = {
    # The executor's threads use the cores, and XLA's would cost more in synchronisation.
    "xla_cpu_multi_thread_eigen": False,
    # Higher levels compile a quarter longer, and run no faster.
    "xla_backend_optimization_level": 1,
    # Where the CPU has vectors this wide, XLA leaves half of each unused unless told.
    "xla_cpu_prefer_vector_width": 512,
    # The first makes several kernels of each sum, and compiling takes time by the kernel. The
    # second shares loops among XLA's threads, which made 256×256 networks a third slower.
    "xla_disable_hlo_passes": "tree_reduction_rewriter,cpu-parallel-task-assigner",
}


def compile_for(
    placement: Placement, function: Callable[..., Any], name: str, **options: Any
) -> Any:
    """Return `function` under `jax.jit`, with all inputs and outputs replicated on `placement`.

    `name` labels the program in profiles and in the cache, and `options` are passed to `jax.jit`.
    """
    if placement.mesh is not None:
        make_philox_shardable()

    program: Any = partial(function)
    program.__name__ = name
    options |= dict.fromkeys(("in_shardings", "out_shardings"), placement.replicated_sharding)
    options["compiler_options"] = COMPILER_OPTIONS if placement.kind == "cpu" else None
    return jax.jit(program, **options)
