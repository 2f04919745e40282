"""Keep an update of the observation statistics from changing what trained networks compute.

An update replaces each standardised feature z by z′, where z = scale·z′ + shift. A first layer
with W′ = scale·W and b′ = b + shift·W computes on z′ what it did on z. This is the output
preservation of PopArt (van Hasselt et al., 2016), applied to inputs.

Gradual drift is not compensated in a network that is being trained: its optimiser follows that
drift in every run, and compensating it would magnify the random initial weights.

The first layer of a custom network is unknown, so its statistics are rate-limited instead.
"""

from dataclasses import fields, replace
from typing import Any

import jax
import jax.numpy as jnp

from policygrad.maths.arrays import compute_masked_mean, compute_moments
from policygrad.maths.custom_networks import CustomNetwork
from policygrad.networks.arrays import Array, Observation, pytree
from policygrad.networks.models import Network
from policygrad.networks.recurrent import GatedNetwork
from policygrad.networks.scaling import CLIP, Normalizer, find_real_rows
from policygrad.normalization.normalizers import (
    MAJORITY_FRACTION,
    MIN_TRAINED_STEPS,
    Decorrelator,
    Standardizer,
)

# A change is abrupt above this multiple of the batch's weight in the history. That takes a batch
# whose standardised values have a root mean square of about 3.
ABRUPT_CHANGE_FACTOR = 4
# The scale of a feature that was constant. With exactly 0, ReLU units could get no gradient.
MIN_SCALE = 1e-7
# For a custom network, a feature moves by at most one standard deviation in this many steps.
RAMP_STEPS = 65_536
MAX_RAMP_PER_UPDATE = 0.1


@pytree
class InputChange:
    """The effect of one update on one array of the observation, with its features flattened.

    Attributes:
        scale: The factor in z = scale·z′ + shift.
        shift: The offset in that equation.
        is_abrupt: Whether the change is too large for an optimiser to follow.
        old_whitening: With `decorrelate_obs`, the upper triangular matrix that was applied to z.
        new_whitening: The one that is applied to z′.
    """

    scale: jax.Array
    shift: jax.Array
    is_abrupt: Array
    old_whitening: Array | None = None
    new_whitening: Array | None = None

    def compensate_rows(self, rows: Array, is_trained: Array) -> tuple[jax.Array, jax.Array]:
        """Adjust the first-layer weights that read this array.

        Args:
            rows: Those weights, as [feature, unit].
            is_trained: Whether an optimiser updates the layer. If so, only abrupt changes count.

        Returns:
            The new rows, and the amount to add to the layer's bias.
        """
        is_applied = self.is_abrupt | ~is_trained
        scale = jnp.where(is_applied, self.scale, 1)[:, None]
        shift = jnp.where(is_applied, self.shift, 0)[:, None]
        if self.old_whitening is None or self.new_whitening is None:
            return scale * rows, (shift * rows).sum(0)
        unwhitened_rows = self.old_whitening @ rows
        new_rows = jax.lax.linalg.triangular_solve(
            self.new_whitening, scale * unwhitened_rows, left_side=True
        )
        has_changed = ((scale != 1) | (shift != 0)).any()
        return jnp.where(has_changed, new_rows, rows), (shift * unwhitened_rows).sum(0)


# One entry for each array of the observation; None where it is not standardised.
InputChanges = tuple[InputChange | None, ...]


def measure_changes(
    agent: Any,
    before: Normalizer,
    after: Normalizer,
    observation: Observation,
    is_real: Array,
    timesteps: Array | int,
) -> tuple[Normalizer, InputChanges]:
    """Determine how an update of the statistics changes the networks' inputs.

    Args:
        agent: A pytree that holds the networks.
        before: The statistics before the update.
        after: `before` merged with `observation`.
        observation: The batch, measured from the origin of `before`.
        is_real: False on padding.
        timesteps: The number of env steps trained on so far.

    Returns:
        The normaliser to use in place of `after`, which is rate-limited for the arrays that a
        custom network reads; and the changes for `compensate_networks`.
    """
    leaves = jax.tree.leaves(agent, _is_network)
    custom_networks = [leaf for leaf in leaves if isinstance(leaf, CustomNetwork)]
    limited_indices = {index for network in custom_networks for index in network.selection.indices}
    normalizer = list(after)
    changes: list[InputChange | None] = [None] * len(after)
    for index, (old, new, x) in enumerate(zip(before, after, observation, strict=True)):
        if not isinstance(old, Standardizer):
            continue
        # Where most steps are clipped, the weights have no trained meaning for the current data.
        is_clipped = jnp.abs(x - old.mean) * old.inverse_std > CLIP
        real_rows = find_real_rows(old, observation, is_real)
        is_protected = compute_masked_mean(is_clipped, real_rows) <= MAJORITY_FRACTION
        is_protected &= jnp.maximum(old.count, timesteps) >= MIN_TRAINED_STEPS
        n_steps = real_rows.sum()
        is_abrupt = is_protected & _is_abrupt(old, new, n_steps)
        if index in limited_indices:
            is_ramping = (old.inverse_std > 0) & (jnp.abs(old.inverse_std * old.std - 1) > 1e-3)
            is_limited = is_abrupt | (is_protected & is_ramping)
            # Without variation in the batch, the network cannot learn how to read the feature.
            _, variance = compute_moments(x * new.inverse_std, is_real)
            rate = (variance > 0) * jnp.minimum(n_steps / RAMP_STEPS, MAX_RAMP_PER_UPDATE)
            new = _limit_change(old, new, is_limited, rate)
            normalizer[index] = new
        changes[index] = _build_change(old, new, is_protected, is_abrupt)
    return tuple(normalizer), tuple(changes)


def adopt_statistics[T](
    agent: T, before: Normalizer, after: Normalizer, observation: Observation, is_real: Array
) -> tuple[T, Normalizer]:
    """Switch to new statistics before any gradient steps, as imitation does.

    Args:
        agent: A pytree that holds the networks.
        before: The statistics before the update.
        after: `before` merged with `observation`.
        observation: The batch, measured from the origin of `before`.
        is_real: False on padding.

    Returns:
        `agent` compensated for abrupt changes, and the normaliser to use with it.
    """
    normalizer, changes = measure_changes(agent, before, after, observation, is_real, 0)
    return compensate_networks(None, agent, changes), normalizer


def compensate_networks[T](before: T | None, after: T, changes: InputChanges) -> T:
    """Fold changes of the statistics into the first layer of each built-in network.

    A network whose first layer is the same before and after the gradient steps cannot follow
    gradual drift, so that is compensated too.

    Args:
        before: `after` as it was before the gradient steps, or None if those come later.
        after: A pytree that holds the networks.
        changes: The result of `measure_changes`.

    Returns:
        `after` with the compensated layers.
    """

    def compensate_network(old: Any, new: Any) -> Any:
        if isinstance(new, GatedNetwork):
            return replace(new, encoder=compensate_network(old.encoder, new.encoder))
        if not isinstance(new, Network):
            return new
        is_trained = jnp.any(old.layers[0].weight != new.layers[0].weight)
        return _compensate_first_layer(new, changes, is_trained | (before is None))

    leaves, treedef = jax.tree.flatten(after, _is_network)
    old_leaves = leaves if before is None else jax.tree.leaves(before, _is_network)
    with jax.default_matmul_precision("float32"):
        return jax.tree.unflatten(treedef, map(compensate_network, old_leaves, leaves, strict=True))


def _is_network(node: Any) -> bool:
    """Return whether a traversal of a pytree should treat `node` as one leaf."""
    return isinstance(node, Network | GatedNetwork | CustomNetwork)


def _compensate_first_layer(network: Network, changes: InputChanges, is_trained: Array) -> Network:
    """Return `network` with `changes` applied to the rows of its first layer."""
    layer, *later_layers = network.layers
    weight = layer.weight.T if layer.transposed else layer.weight
    bias = layer.bias
    for index, rows in zip(network.selection.indices, network.compute_input_rows(), strict=True):
        change = changes[index]
        if change is not None:
            new_rows, bias_change = change.compensate_rows(weight[rows], is_trained)
            weight = jnp.concat([weight[: rows.start], new_rows, weight[rows.stop :]])
            bias = bias + bias_change
    layer = replace(layer, weight=weight.T if layer.transposed else weight, bias=bias)
    return replace(network, layers=(layer, *later_layers))


def _compute_mean_change(old: Standardizer, new: Standardizer) -> Array:
    """Return the change of the mean in raw units, without rounding a large origin."""
    return (new.origin - old.origin) + (new.mean - old.mean)


def _is_abrupt(old: Standardizer, new: Standardizer, n_steps: Array) -> jax.Array:
    """Return for each feature whether `n_steps` typical values could not cause its change."""
    limit = ABRUPT_CHANGE_FACTOR * n_steps / jnp.maximum(new.count, n_steps)
    lower = jnp.minimum(old.inverse_std, new.inverse_std)
    higher = jnp.maximum(old.inverse_std, new.inverse_std)
    has_mean_moved = jnp.abs(_compute_mean_change(old, new)) * old.inverse_std > limit
    return has_mean_moved | (higher > (1 + limit) * lower)


def _build_change(
    old: Standardizer, new: Standardizer, is_protected: Array, is_abrupt: Array
) -> InputChange:
    """Return the change from `old` to `new`, which is the identity where not `is_protected`."""
    is_scaled = is_protected & (new.inverse_std > 0)
    scale = jnp.where(is_scaled, jnp.maximum(old.inverse_std / new.inverse_std, MIN_SCALE), 1)
    shift = jnp.where(is_protected, _compute_mean_change(old, new) * old.inverse_std, 0)
    change = InputChange(scale.ravel(), shift.ravel(), is_abrupt.ravel())
    if isinstance(old, Decorrelator) and isinstance(new, Decorrelator):
        return replace(change, old_whitening=old.whitening, new_whitening=new.whitening)
    return change


def _limit_change(
    old: Standardizer, new: Standardizer, is_limited: Array, rate: Array
) -> Standardizer:
    """Return `new`, but where `is_limited` at most `rate` standard deviations from `old`."""
    lowest = old.inverse_std / (1 + rate)
    highest = old.inverse_std + rate * new.inverse_std
    ramped = replace(new, inverse_std=jnp.clip(new.inverse_std, lowest, highest))
    # A mean that must move further moves first, and the batch is not merged until it has arrived.
    offset = _compute_mean_change(old, new) * old.inverse_std
    shifted = replace(old, mean=old.mean + jnp.sign(offset) * rate / old.inverse_std)
    is_shifting = jnp.abs(offset) > rate
    arrays: dict[str, Any] = {}
    for name in (field.name for field in fields(Standardizer) if not field.metadata):
        limited_value = jnp.where(is_shifting, getattr(shifted, name), getattr(ramped, name))
        arrays[name] = jnp.where(is_limited, limited_value, getattr(new, name))
    limited = replace(new, **arrays)
    if isinstance(old, Decorrelator) and isinstance(limited, Decorrelator):
        return replace(limited, whitening=_blend_whitening(old, limited, new.inverse_std))
    return limited


def _blend_whitening(
    old: Decorrelator, limited: Decorrelator, target_inverse_std: Array
) -> jax.Array:
    """Return the whitening matrix that goes with the rate-limited `inverse_std` of `limited`.

    The whole linear map, diag(inverse_std)·whitening, moves as far as the slowest feature has.
    """
    inverse_std = limited.inverse_std
    progress = (inverse_std - old.inverse_std) / (target_inverse_std - old.inverse_std)
    progress = jnp.where(inverse_std != target_inverse_std, progress, 1).min()
    blend = (1 - progress) * old.inverse_std.reshape(-1, 1) * old.whitening
    blend += progress * target_inverse_std.reshape(-1, 1) * limited.whitening
    row_scale = inverse_std.reshape(-1, 1)
    is_blended = (progress < 1) & (row_scale > 0)
    return jnp.where(is_blended, blend / row_scale, limited.whitening)
