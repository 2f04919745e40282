"""The built-in optimisers, and an adapter that gives any Optax optimiser their interface."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from policygrad.errors import InputError, PolicygradWarning
from policygrad.maths.arrays import as_stored, from_stored
from policygrad.networks.arrays import Array, Scalar

# Maps a learning rate to an Optax optimiser.
Optimizer = Callable[[Scalar], optax.GradientTransformation]

# Flattening turns an update of many small arrays into a few long loops.
OPTIMIZERS: dict[str, Optimizer] = {
    "adam": lambda rate: optax.flatten(optax.adam(rate, eps=1e-5)),
    "rmsprop": lambda rate: optax.flatten(
        optax.rmsprop(rate, decay=0.99, eps=1e-5, eps_in_sqrt=False)
    ),
    "sgd": optax.sgd,
}


def is_optimizer_instance(optimizer: Any) -> bool:
    """Return whether `optimizer` is an optimiser, and not a function of the learning rate."""
    has_methods = hasattr(optimizer, "init") and hasattr(optimizer, "update")
    return has_methods and not isinstance(optimizer, type)


class CustomOptimizer:
    """A user's optimiser. Its state is a list of arrays, and `update` takes the loss as `value`.

    Some optimisers, such as Rprop, copy the rate into their first state and never read it again.
    Those arrays are stored in units of the rate, so that they follow any schedule.

    Args:
        optimizer: An Optax optimiser, or a function from the learning rate to one.

    Raises:
        InputError: If `optimizer` is neither.
    """

    def __init__(self, optimizer: Any) -> None:
        if not (is_optimizer_instance(optimizer) or callable(optimizer)):
            raise InputError(
                "optimizer must be an Optax optimiser, or a function from the learning rate to "
                f'one; got {optimizer!r}. For a built-in one, use config={{"optimizer": '
                f"{optimizer!r}}}."
            )
        self._optimizer = optimizer

    def __call__(self, rate: Scalar) -> Any:
        """Return an Optax optimiser with the learning rate `rate`."""

        def init(network: Any) -> list[Array]:
            template, _ = self._analyze_initial_state(network)
            return _flatten_state(self._instantiate(1).init(network), template)

        def update(gradient: Any, stored: list[Array], network: Any, value: Array) -> Any:
            template, rate_flags = self._analyze_initial_state(network)
            template_leaves, treedef = jax.tree.flatten(template)
            scaled = [x * rate if flag else x for x, flag in zip(stored, rate_flags, strict=True)]
            leaves = map(from_stored, scaled, template_leaves, strict=True)
            state = jax.tree.unflatten(treedef, leaves)
            updates, state = self._instantiate(rate).update(gradient, state, network, value=value)
            triples = zip(stored, _flatten_state(state, template), rate_flags, strict=True)
            next_stored = [
                jnp.where(rate > 0, new / rate, old) if flag else new for old, new, flag in triples
            ]
            return updates, next_stored

        return optax.GradientTransformationExtraArgs(init, update)

    def verify(self, network: Any) -> None:
        """Take one step for `network` with a gradient of ones, to find mistakes before training.

        Raises:
            InputError: If the step fails, or increases the loss.
        """

        @jax.jit
        def sum_updates(network: Any, rate: Array) -> Any:
            optimizer = self(rate)
            gradient = jax.tree.map(jnp.ones_like, network)
            state = optimizer.init(network)
            updates, _ = optimizer.update(gradient, state, network, value=jnp.ones(()))
            return sum(x.real.sum() for x in jax.tree.leaves(updates))

        try:
            change = sum_updates(network, np.float32(1e-3))
            change_at_double_rate = sum_updates(network, np.float32(2e-3))
        except InputError:
            raise
        except jax.errors.ConcretizationTypeError as error:
            raise InputError(
                "optimizer needs the learning rate as a Python number, as some Optax schedules do, "
                "but gets a traced array. Build the schedule from numbers and pass an optimiser "
                "instance, or give learning_rate a schedule."
            ) from error
        except Exception as error:
            raise InputError(
                f"optimizer cannot take a step: {type(error).__name__}: {error!s:.300}. It is "
                "called with the learning rate alone, so bind any other argument, as in "
                "`lambda rate: optax.noisy_sgd(rate, key=0)`. Each step gets the gradient, the "
                "weights and the loss as `value`, but no function for a line search."
            ) from error
        if change == change_at_double_rate != 0 and not is_optimizer_instance(self._optimizer):
            message = "optimizer ignores the rate that it is given, so learning_rate has no effect."
            warnings.warn(message, PolicygradWarning, stacklevel=1)
        if change > 0:
            raise InputError(
                "optimizer steps up the loss, not down, so it is only a part of an optimiser. "
                "Chain "
                "it with a complete one, as in `lambda rate: optax.chain(optax.adam(rate), PART)`."
            )

    def _instantiate(self, rate: Scalar) -> Any:
        """Return the user's optimiser at `rate`, in a form that accepts extra arguments."""
        optimizer = self._optimizer
        if not is_optimizer_instance(optimizer):
            optimizer = optimizer(jnp.float32(rate))
        if not is_optimizer_instance(optimizer):
            raise InputError(f"optimizer must return an Optax optimiser; got {optimizer!r:.80}.")
        if isinstance(optimizer, optax.GradientTransformation):
            return optax.with_extra_args_support(optimizer)
        return optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)

    def _analyze_initial_state(self, network: Any) -> tuple[Any, list[bool]]:
        """Return the initial state at rate 1, and which of its arrays scale with the rate."""
        cpu = jax.local_devices(backend="cpu")[0]
        with jax.ensure_compile_time_eval(), jax.default_device(cpu):
            ones = jax.tree.map(lambda x: jnp.ones(x.shape, x.dtype), network)
            states = [jax.tree.map(jnp.asarray, self._instantiate(x).init(ones)) for x in (1, 2)]
            arrays = [[np.asarray(as_stored(x)) for x in jax.tree.leaves(s)] for s in states]
        rate_flags = []
        for at_one, at_two in zip(*arrays, strict=True):
            depends_on_rate = not np.array_equal(at_one, at_two, equal_nan=True)
            if depends_on_rate and not np.allclose(2 * at_one, at_two):
                raise InputError(
                    "The first state of optimizer depends on the learning rate, but is not "
                    "proportional to it, so it cannot follow a schedule. Pass an optimiser "
                    "instance with a fixed rate."
                )
            rate_flags.append(depends_on_rate)
        return states[0], rate_flags


def _flatten_state(state: Any, initial_state: Any) -> list[Array]:
    """Return the arrays of `state` in storable dtypes.

    An array that starts at infinity, as a best loss does, is made finite, or it would reject the
    update.
    """
    arrays = []
    for x, initial in zip(jax.tree.leaves(state), jax.tree.leaves(initial_state), strict=True):
        with jax.ensure_compile_time_eval():
            initial = np.asarray(as_stored(initial))
        x = as_stored(jnp.asarray(x)).astype(initial.dtype)
        arrays.append(x if np.isfinite(initial).all() else jnp.nan_to_num(x))
    return arrays
