"""Functions that give a layer its first weights."""

from collections.abc import Callable
from functools import partial

import numpy as np

# One gain for a matrix, or one for each of its columns.
type Gain = float | np.ndarray
# Returns a weight matrix for (row count, column count, gain).
type Initializer = Callable[[int, int, Gain], np.ndarray]


def create_orthogonal_initializer(rng: np.random.Generator) -> Initializer:
    """Return an initialiser that draws orthogonal matrices from `rng`."""
    return partial(sample_orthogonal, rng)


def sample_orthogonal(rng: np.random.Generator, rows: int, columns: int, gain: Gain) -> np.ndarray:
    """Return `gain` times a matrix from `rng` whose `rows` or `columns` are orthonormal."""
    tall = rng.standard_normal((max(rows, columns), min(rows, columns)))
    # The Cholesky factor of the Gram matrix is QR's R, and far faster for a very tall matrix.
    if tall.shape[0] > 4 * tall.shape[1]:
        q = tall @ np.linalg.inv(np.linalg.cholesky(tall.T @ tall).T)
    else:
        q, r = np.linalg.qr(tall)
        q *= np.sign(np.diag(r))
    return np.ascontiguousarray(gain * (q if rows >= columns else q.T), np.float32)


def initialize_as_template(rows: int, columns: int, gain: Gain) -> np.ndarray:
    """Return a template of `rows` × `columns`, for weights that will be loaded.

    `gain` is unused.
    """
    return create_template((rows, columns))


def create_template(shape: tuple[int, ...], dtype: np.typing.DTypeLike = np.float32) -> np.ndarray:
    """Return read-only zeros of `shape` and `dtype` that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)
