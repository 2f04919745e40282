"""How normalisers transform an observation. The `normalization` package updates their statistics.

There are two stages. `subtract_origins` runs at the env's precision and gives float32 arrays,
which rollouts hold. `normalize` does the rest.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from policygrad.networks.arrays import Array, Observation, get_namespace, pytree, static
from policygrad.spaces.inputs import Input

CLIP = np.array(10, np.float32)
NEGATIVE_CLIP = np.array(-10, np.float32)
# One entry for each array of an observation; None leaves that array unchanged.
Normalizer = tuple[Any, ...]


@pytree
class Scaling:
    """Standardises each feature, and clips it to ±`CLIP`."""

    origin: Array  # holds any large offset, which the float32 `mean` would round
    mean: Array  # relative to `origin`
    inverse_std: Array
    # The rows of an entity set share their statistics. This is the index of its presence array.
    presence_index: int | None = static(default=None, kw_only=True)

    def __call__(self, x: Array) -> Array:
        """Return `x`, whose origin is already subtracted, standardised and clipped."""
        return _clip((x - self.mean) * self.inverse_std)

    def drop_origin(self) -> Self:
        """Return a copy for observations whose origin is already subtracted."""
        return replace(self, origin=np.zeros_like(self.origin))


@pytree
class Whitening(Scaling):
    """Standardises the features, and then decorrelates them by the matrix `whitening`."""

    whitening: Array

    def __call__(self, x: Array) -> Array:
        z = super().__call__(x).reshape((-1, self.whitening.shape[0]))
        return _clip(z.dot(self.whitening)).reshape((-1, *x.shape[1:]))


@pytree
class ChannelGain:
    """Amplifies the channels of an image that use only a small part of their range."""

    gain: Array  # 0 until measured
    image: Input = static()

    def __call__(self, x: Array) -> Array:
        xp = get_namespace(x)
        gain_xp = get_namespace(self.gain)
        low, high = np.array(self.image.pixel_range, np.float32)
        limit = gain_xp.where(self.gain > 1, high - low, np.float32(np.inf))
        amplified = (x.astype(np.float32) - low) * gain_xp.maximum(self.gain, 1.0)
        return (xp.maximum(xp.minimum(amplified, limit), -limit) + low).astype(x.dtype)

    def drop_origin(self) -> Self:
        """Return this gain, which has no origin."""
        return self


def find_real_rows(scaling: Any, observation: Sequence[Array], is_real: Array) -> Array:
    """Return where the array of `observation` that `scaling` reads has data, and is no padding.

    That is `is_real`, which marks the real steps, and for an entity set one more axis of its rows.
    """
    if not isinstance(scaling, Scaling) or scaling.presence_index is None:
        return is_real
    return is_real[..., None] & observation[scaling.presence_index]


def subtract_origins(normalizer: Normalizer, observation: tuple[Any, ...]) -> Observation:
    """Return `observation` relative to the origins in `normalizer`, with float64 as float32.

    Here and in `normalize`, an array that the network does not read may be None.
    """
    arrays = []
    for scaling, x in zip(normalizer, observation, strict=True):
        if x is not None and isinstance(scaling, Scaling):
            x = subtract_origin(x, scaling.origin)
        if x is not None and x.dtype == np.float64:
            x = x.astype(np.float32)
        arrays.append(x)
    return tuple(arrays)


def subtract_origin(x: Array, origin: Array) -> Array:
    """Return `x` minus `origin`, without first rounding a 32-bit integer to float32."""
    if x.dtype.kind not in "iu":
        return x - origin
    low_bits = x % 256  # the other 24 bits are exact in float32
    return ((x - low_bits).astype(np.float32) - origin) + low_bits.astype(np.float32)


def normalize(normalizer: Normalizer, observation: Observation) -> Observation:
    """Return `observation` transformed by `normalizer`.

    A recurrent observation keeps its history.
    """
    if not any(normalizer):
        return observation
    pairs = zip(normalizer, observation, strict=True)
    arrays = [x if transform is None or x is None else transform(x) for transform, x in pairs]
    return getattr(observation, "with_arrays", tuple)(arrays)


def _clip(x: Array) -> Array:
    """Return `x` clipped to ±`CLIP`."""
    xp = get_namespace(x)
    return xp.minimum(xp.maximum(x, NEGATIVE_CLIP), CLIP)
