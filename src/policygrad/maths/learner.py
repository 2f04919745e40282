"""A network with its optimiser, and the gradient steps that algorithms are made of."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from policygrad.maths.arrays import select
from policygrad.maths.batches import (
    Batch,
    Minibatches,
    Steps,
    sum_weighted,
    validate_per_step_values,
)
from policygrad.maths.optimizers import CustomOptimizer
from policygrad.networks.arrays import Array, Scalar, pytree, static

Metrics = dict[str, Array]
# From a network and some steps: each step's loss, and other numbers for each step to report.
Loss = Callable[[Any, Steps], tuple[Array, Metrics]]


@pytree
class Learner:
    """A network that can take gradient steps.

    The state stores the first two fields. Training attaches the others before each update.

    Attributes:
        network: A policy, a critic or another function of an observation.
        optimizer_state: The optimiser's state for `network`.
        max_grad_norm: The limit of the gradient's global norm, or None.
        optimizer: A function from a learning rate to an Optax optimiser.
        extra_loss: The user's addition to each loss, or None.
    """

    network: Any
    optimizer_state: Any = None
    max_grad_norm: Scalar | None = None
    optimizer: Any = static(default=None)
    extra_loss: Callable[[Any, Steps], Array] | None = static(default=None)

    def gradient(self, loss: Loss, batch: Batch) -> tuple[Any, Metrics]:
        """Return the gradient of the mean of `loss` over `batch`, and the means of its metrics."""
        batch, whole_loss = batch.adapt_to(partial(self.whole_loss, loss), self.network)

        def compute_block_gradient(steps: Steps, weight: jax.Array) -> tuple[Any, Metrics]:
            def compute_block_loss(network: Any) -> tuple[Array, Metrics]:
                return sum_weighted(whole_loss(network, steps), weight)

            return jax.grad(compute_block_loss, has_aux=True)(self.network)

        return batch.sum_blocks(compute_block_gradient)

    def step(self, loss: Loss, batch: Batch, rate: Scalar) -> tuple[Learner, Metrics]:
        """Take one optimiser step on the mean of `loss` over `batch`, at the learning rate `rate`.

        Returns:
            The updated learner, and the means of the loss's metrics before the step.
        """
        gradient, metrics = self.gradient(loss, batch)
        if self.max_grad_norm is not None:
            gradient = _clip_norm(gradient, self.max_grad_norm)
        options = {}
        if isinstance(self.optimizer, CustomOptimizer):  # XLA drops this pass unless it is read
            options["value"] = batch.mean(
                lambda steps: self.whole_loss(loss, self.network, steps)[0]
            )
        optimizer = self.optimizer(rate)
        updates, state = optimizer.update(gradient, self.optimizer_state, self.network, **options)
        network = optax.apply_updates(self.network, updates)
        return replace(self, network=network, optimizer_state=state), metrics

    def fit(
        self,
        loss: Loss,
        minibatches: Minibatches,
        rate: Scalar,
        stop: Callable[[Metrics], Array] | None = None,
    ) -> tuple[Learner, Metrics]:
        """Take one step on each minibatch in turn.

        Args:
            loss: Gives each step's loss and metrics.
            minibatches: From `Batch.shuffled` or `Batch.repeated`.
            rate: The learning rate.
            stop: If it is true of a minibatch's metrics, that step is discarded and the fit ends.

        Returns:
            The updated learner, and the mean metrics of the minibatches that were evaluated.
        """
        if isinstance(minibatches.length, int) and minibatches.length == 1 and stop is None:
            return self.step(loss, minibatches.get(0), rate)

        @jax.jit(inline=True)  # traced once, for its shapes and for the loop
        def take_step(learner: Learner, index: jax.Array) -> tuple[Learner, Metrics]:
            return learner.step(loss, minibatches.get(index), rate)

        def advance(state: _FitState) -> _FitState:
            learner, metrics = take_step(state.learner, state.step_count)
            is_stopped = state.is_stopped
            if stop is not None:
                is_stopped = stop(metrics)
                learner = select(is_stopped, state.learner, learner)
            totals = jax.tree.map(jnp.add, state.totals, metrics)
            return _FitState(learner, totals, state.step_count + 1, is_stopped)

        def should_continue(state: _FitState) -> jax.Array:
            # A GPU runs a loop of known length without a host synchronisation in each iteration.
            has_more = state.step_count < minibatches.length
            return has_more if stop is None else has_more & ~state.is_stopped

        zero = jnp.int32(0)
        totals = jax.tree.map(jnp.zeros_like, jax.eval_shape(take_step, self, zero)[1])
        state = _FitState(self, totals, zero, jnp.bool_(False))
        state = jax.lax.while_loop(should_continue, advance, state)
        return state.learner, {name: x / state.step_count for name, x in state.totals.items()}

    def whole_loss(self, loss: Loss, network: Any, steps: Steps) -> tuple[Array, Metrics]:
        """Return `loss` of `network` on `steps`, plus any `extra_loss`, and the metrics."""
        values, metrics = loss(network, steps)
        step_count = len(jax.tree.leaves(vars(steps))[0])
        values = validate_per_step_values(values, step_count, "A loss")
        if self.extra_loss is None:
            return values, metrics
        extra = validate_per_step_values(self.extra_loss(network, steps), step_count, "extra_loss")
        return values + extra, {**metrics, "extra_loss": extra}


class Agent(NamedTuple):
    """What an update changes.

    Attributes:
        policy: The policy's learner.
        critic: The critic's learner. It is None without a critic, and with `shared_torso`.
        extras: Further learners and arrays, by name. Those that an update does not return are kept.
    """

    policy: Learner
    critic: Any = None
    extras: Mapping[str, Any] = MappingProxyType({})


class _FitState(NamedTuple):
    """The loop state of `Learner.fit`."""

    learner: Learner
    totals: Metrics
    step_count: jax.Array
    is_stopped: Array


def map_learners(function: Callable[[Learner], Any], agent: Agent) -> Agent:
    """Return `agent` with `function` applied to each learner in it, including its extras."""

    def is_learner(node: Any) -> bool:
        return isinstance(node, Learner)

    agent = agent._replace(extras=dict(agent.extras))
    return jax.tree.map(lambda x: function(x) if is_learner(x) else x, agent, is_leaf=is_learner)


def _clip_norm(gradient: Any, limit: Scalar) -> Any:
    """Scale `gradient` down until its global norm is at most `limit`."""
    flat = jnp.concat([x.ravel() for x in jax.tree.leaves(gradient)])
    factor = limit / jnp.maximum(jnp.sqrt(flat @ flat), limit)
    return jax.tree.map(lambda x: x * factor, gradient)
