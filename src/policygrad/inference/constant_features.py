"""Warning of a feature that never varied in training, and so is ignored. This needs no JAX."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from policygrad.errors import PolicygradWarning
from policygrad.inference.forward import NumpyActor
from policygrad.networks.arrays import Array
from policygrad.networks.scaling import Normalizer, Scaling
from policygrad.spaces import Spaces
from policygrad.spaces.nesting import format_path

# A built-in JAX env rounds to float32 what Gymnasium's env gives in float64.
RELATIVE_TOLERANCE = 1e-6


def find_varied_features(
    normalizer: Normalizer, indices: Sequence[int], observation: Sequence[Array]
) -> dict[int, Array]:
    """Return which features `observation` varies that are constant in `normalizer`, by each of
    `indices`.
    """
    varied = {}
    for index in indices:
        scaling = normalizer[index]
        if isinstance(scaling, Scaling):
            deviation = abs(observation[index] - scaling.origin - scaling.mean)
            magnitude: Any = abs(scaling.origin + scaling.mean)
            is_changed = deviation > RELATIVE_TOLERANCE * magnitude
            if scaling.presence_index is not None:
                presence = observation[scaling.presence_index]
                is_entity = presence.reshape(presence.shape + (1,) * scaling.mean.ndim)
                is_changed = (is_changed & is_entity).any(1)
            varied[index] = (is_changed & (scaling.inverse_std == 0)).any(0)
    return varied


class ConstantFeatureCheck:
    """Warns at most once if an observation of `spaces` varies a feature that was constant in
    training.
    """

    def __init__(self, spaces: Spaces) -> None:
        self._observations = spaces.observations
        self._has_warned = False
        # The normaliser that was last examined, and whether it has a constant feature.
        self._examined: tuple[Any, bool] = (None, False)

    def can_warn(self, actor: NumpyActor) -> bool:
        """Return whether `check` could warn for `actor`. It is fast enough for each prediction."""
        if self._examined[0] is not actor.normalizer:
            scalings = (x for x in actor.normalizer if isinstance(x, Scaling))
            self._examined = (actor.normalizer, any(not x.inverse_std.all() for x in scalings))
        return self._examined[1] and not self._has_warned

    def check(self, actor: NumpyActor, observation: Sequence[Array]) -> None:
        """Warn if the batch `observation` varies a feature that `actor` ignores."""
        if self.can_warn(actor):
            indices = actor.model.network.selection.indices
            self.report(find_varied_features(actor.normalizer, indices, observation))

    def report(self, varied: dict[int, Array]) -> None:
        """Warn of any feature in `varied`, a result of `find_varied_features`."""
        names: dict[str, None] = {}
        for index, flags in varied.items():
            axis_count = len(self._observations.inputs[index].shape)  # less any axis of frames
            for element in np.argwhere(flags).tolist():
                path = (*self._observations.paths[index], *element[len(element) - axis_count :])
                names[format_path("observation", path)] = None
        if names and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{', '.join(names):.300} never varied in training, but varies now. The policy "
                "ignores the change. To make it respond, train on episodes in which it varies.",
                PolicygradWarning,
                stacklevel=1,
            )
