"""The greedy policy as a file of `jax.export`, which can hold a user's own network too."""

import contextlib
import os
from typing import Any

import jax
import numpy as np

from policygrad.checkpoint.files import write_atomically
from policygrad.checkpoint.outputs import JAX_EXPORT, check_output
from policygrad.errors import InputError
from policygrad.extras import import_extra
from policygrad.inference.jax_policy import JaxPolicy
from policygrad.spaces import Spaces
from policygrad.spaces.inputs import InputSelection


def export_jax(
    path: str | os.PathLike[str],
    policy: JaxPolicy,
    spaces: Spaces,
    selection: InputSelection,
    validity: bool = False,
) -> None:
    """Write the greedy policy for batches of any size, on CPU and CUDA.

    Args:
        path: The output file.
        policy: The policy.
        spaces: The env's spaces.
        selection: The arrays of an observation that the policy reads.
        validity: Whether to add a third result, which says whether each observation was valid.

    Raises:
        InputError: If the policy reads an entity set.
    """
    if selection.has_sets:
        raise InputError(
            "export_jax needs observations of a fixed shape, and this policy reads an entity set. "
            "Use export_onnx, load_policy or jax_policy, which take any size."
        )
    import_extra("flatbuffers", "export")
    check_output(path, JAX_EXPORT)
    (size,) = jax.export.symbolic_shape("batch")

    def add_batch_axis(x: Any) -> Any:
        return jax.ShapeDtypeStruct((size, *x.shape), x.dtype)

    def step(carry: Any, observation: Any, *mask: Any) -> Any:
        results = policy(carry, observation, None, *mask)
        return (*results, policy.is_valid(observation)) if validity else results

    indices = spaces.get_required_indices(selection)
    observations = spaces.observations
    parts = [
        jax.ShapeDtypeStruct(
            (size, *observations.inputs[index].shape), _select_dtype(policy, spaces, index)
        )
        for index in indices
    ]
    inputs = [
        jax.tree.map(add_batch_axis, policy.initial_carry()),
        observations.join(parts, indices),
    ]
    if spaces.mask_source in ("env", "steps"):
        inputs.append(add_batch_axis(np.zeros(spaces.actions.n_logits, bool)))
    has_64_bits = any(part.dtype.itemsize == 8 for part in parts)
    with jax.enable_x64(True) if has_64_bits else contextlib.nullcontext():
        exported = jax.export.export(jax.jit(jax.vmap(step)), platforms=("cpu", "cuda"))(*inputs)
    write_atomically(path, bytes(exported.serialize()))


def _select_dtype(policy: JaxPolicy, spaces: Spaces, index: int) -> np.dtype:
    """Return the dtype that JAX gives the env's own arrays, unless it would lose their digits."""
    observations = spaces.observations
    dtype = observations.leaves[index].dtype
    if policy.needs_64_bits(index):
        return np.dtype(f"{dtype.kind}8")
    return np.dtype(f"{dtype.kind}4") if dtype.itemsize == 8 else dtype
