"""Dividing the outputs of one traced function among programs that run concurrently.

A program that returns only some outputs omits the work that only the others need. So two threads
can share an update that the algorithm states as one function, if each output goes to the right
program.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.extend import core

EXPENSIVE_PRIMITIVES = (
    "while",
    "scan",
    "cond",
    "dot_general",
    "layer_product",
    "conv_general_dilated",
)


def partition_outputs(
    jaxpr: Any, outputs: Mapping[Any, Any], required: Sequence[list[Any]]
) -> list[list[Any]]:
    """Return the keys of `outputs` for each program. Each goes where it adds the least work.

    Args:
        jaxpr: The traced function.
        outputs: Pytrees of its output variables, by any key.
        required: For each program, the keys that it must have. The last gets no expensive work.
    """
    # A set of equations is an integer with one bit for each.
    dependencies: dict[Any, int] = {}
    expensive = 0

    def get_dependencies(tree: Any) -> int:
        equations = 0
        for variable in jax.tree.leaves(tree):
            if not isinstance(variable, core.Literal):
                equations |= dependencies.get(variable, 0)
        return equations

    for index, equation in enumerate(jaxpr.eqns):
        equations = get_dependencies(equation.invars) | 1 << index
        dependencies |= dict.fromkeys(equation.outvars, equations)
        expensive |= _is_expensive(equation) << index
    partitions = [list(keys) for keys in required]
    computed = [get_dependencies([outputs[key] for key in keys]) for keys in required]
    for key, output in outputs.items():
        if any(key in keys for keys in required):
            continue
        needed = get_dependencies(output)
        additions = [needed & ~equations for equations in computed]
        costs = [((added & expensive).bit_count(), added.bit_count()) for added in additions]
        candidate_count = len(required) - 1 if costs[-1][0] else len(required)
        # A tie goes to the later program, since the next rollout waits for the first.
        best = min(reversed(range(candidate_count)), key=costs.__getitem__)
        partitions[best].append(key)
        computed[best] |= needed
    return partitions


def _is_expensive(equation: Any) -> bool:
    """Return whether `equation` is, or calls, a loop or a matrix product."""
    if equation.primitive.name in EXPENSIVE_PRIMITIVES:
        return True
    jaxprs = core.jaxprs_in_params(equation.params)
    return any(_is_expensive(inner) for jaxpr in jaxprs for inner in jaxpr.eqns)
