"""Detecting whether a function of some steps combines different steps.

A batch is processed in blocks, some of them padded. A loss that mixes its steps, as
`steps.advantage.mean()` does, would get a block's statistic and not the batch's. So a user's
function is traced once with a distinctive row count, and its jaxpr shows where that axis goes.
"""

import cmath
import enum
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

PROBE_ROW_COUNT = 10_007  # a prime that no network is likely to have as a size
LINEAR_PRIMITIVES = (
    "add",
    "sub",
    "neg",
    "convert_element_type",
    "reduce_sum",
    "reshape",
    "squeeze",
)
AXIS_PRIMITIVES = ("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp", "sort", "rev")


class Mixing(enum.IntEnum):
    """How a value depends on other steps. A higher value is harder to compute in blocks."""

    NONE = 0
    MEAN = 1  # a plain mean, which equals the mean of the results for single steps
    NOISE = 2  # noise is drawn for each step, and every block would draw the same
    SUM = 3  # a sum, which may still become a mean
    OTHER = 4


def classify_mixing(function: Callable[[Any], Any], columns: Any) -> Mixing:
    """Return how `function` mixes the rows of a pytree like `columns`."""
    probe = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((PROBE_ROW_COUNT, *x.shape[1:]), x.dtype), columns
    )
    try:
        jaxpr = jax.make_jaxpr(function)(probe).jaxpr
    except Exception:  # it depends on the row count, or will fail again in the real trace
        return Mixing.OTHER
    mixing_by_variable: dict[Any, Mixing] = {}

    def get_mixing(variable: Any) -> Mixing:
        if isinstance(variable, core.Literal):
            return Mixing.NONE
        return mixing_by_variable.get(variable, Mixing.NONE)

    for equation in jaxpr.eqns:
        mixing = _classify_equation(equation, list(map(get_mixing, equation.invars)))
        mixing_by_variable |= dict.fromkeys(equation.outvars, mixing)
    mixing = max(map(get_mixing, jaxpr.outvars), default=Mixing.NONE)
    if any(map(_has_per_row_noise, jaxpr.eqns)):
        return Mixing.OTHER if mixing else Mixing.NOISE
    return mixing


def _classify_equation(equation: Any, inputs: list[Mixing]) -> Mixing:
    """Return the mixing of the outputs of `equation`, given that of its `inputs`."""
    name = equation.primitive.name
    worst = max(inputs, default=Mixing.NONE)
    if _is_across_rows(equation):
        return Mixing.SUM if name == "reduce_sum" and not worst else Mixing.OTHER
    if not worst and _uses_row_count(equation):
        return Mixing.OTHER
    if not worst or (worst == Mixing.MEAN and name in LINEAR_PRIMITIVES):
        return worst
    if name == "div" and inputs == [Mixing.SUM, Mixing.NONE]:
        divisor = getattr(equation.invars[1], "val", 1)
        is_mean = divisor >= PROBE_ROW_COUNT and divisor % PROBE_ROW_COUNT == 0
        return Mixing.MEAN if is_mean else Mixing.OTHER
    is_scaling = inputs == [Mixing.MEAN, Mixing.NONE] and name in ("mul", "div")
    is_scaling |= inputs == [Mixing.NONE, Mixing.MEAN] and name == "mul"
    has_rows = any(map(_find_row_axes, equation.invars))
    return Mixing.MEAN if is_scaling and not has_rows else Mixing.OTHER


def _is_across_rows(equation: Any) -> bool:
    """Return whether `equation` adds or removes a row axis, or operates along one."""
    input_count = _count_row_axes(equation.invars)
    if equation.outvars and input_count and input_count != _count_row_axes(equation.outvars):
        return True
    if input_count and equation.primitive.name in AXIS_PRIMITIVES:
        options = equation.params
        axes = options.get("dimensions") or [options.get("axis", options.get("dimension"))]
        return bool(set(axes) & set(_find_row_axes(equation.invars[0])))
    if equation.primitive.name == "scan":
        return False
    return any(map(_is_across_rows, _list_inner_equations(equation)))


def _uses_row_count(equation: Any) -> bool:
    """Return whether `equation` uses the row count as a float, as in `x / len(x)`."""
    literals = [
        x.val for x in equation.invars if isinstance(x, core.Literal) and not np.ndim(x.val)
    ]
    is_float = any(jnp.issubdtype(x.aval.dtype, jnp.floating) for x in equation.outvars)
    counts = PROBE_ROW_COUNT, 1 / PROBE_ROW_COUNT
    return is_float and any(cmath.isclose(x, y, rel_tol=1e-6) for x in literals for y in counts)


def _has_per_row_noise(equation: Any) -> bool:
    """Return whether `equation` draws random numbers for each row."""
    if equation.primitive.name.startswith("random_"):
        return any(map(_find_row_axes, equation.outvars))
    return any(map(_has_per_row_noise, _list_inner_equations(equation)))


def _list_inner_equations(equation: Any) -> list[Any]:
    """Return the equations of the jaxprs that `equation` calls."""
    return [inner for jaxpr in core.jaxprs_in_params(equation.params) for inner in jaxpr.eqns]


def _count_row_axes(variables: Any) -> int:
    """Return the largest number of row axes that any of `variables` has."""
    return max((len(_find_row_axes(variable)) for variable in variables), default=0)


def _find_row_axes(variable: Any) -> list[int]:
    """Return the axes of `variable` whose size is a multiple of the probe's row count."""
    shape = getattr(variable.aval, "shape", ())
    return [axis for axis, size in enumerate(shape) if size and size % PROBE_ROW_COUNT == 0]
