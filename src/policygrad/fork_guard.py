"""Detection of forked processes, where JAX deadlocks because its threads were not copied."""

import os

from policygrad.errors import InputError

_jax_process_id: int | None = None


def record_jax_started() -> None:
    """Record the id of the process in which JAX started its threads."""
    global _jax_process_id
    _jax_process_id = _jax_process_id or os.getpid()


def check_not_forked() -> None:
    """Raise `InputError` if this process was forked after `record_jax_started`."""
    if _jax_process_id not in (None, os.getpid()):
        raise InputError(
            "This process was forked after a Trainer had been made, and JAX would hang in it. "
            'Spawn processes instead: multiprocessing.get_context("spawn").'
        )
