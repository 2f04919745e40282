"""Running a policy or a critic from the host, on raw observations."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, override

import jax
import numpy as np

from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.fork_guard import check_not_forked
from policygrad.inference.forward import (
    Carry,
    NumpyActor,
    act,
    compute_value,
    describe_distribution,
)
from policygrad.inference.traced_function import TracedFunction
from policygrad.inference.tracer import trace
from policygrad.networks.arrays import Observation, concatenate_features, get_namespace
from policygrad.networks.builder import BuiltInNetwork
from policygrad.networks.models import Policy
from policygrad.networks.recurrent import reset_carry
from policygrad.networks.scaling import Normalizer, subtract_origins
from policygrad.spaces.inputs import LARGE_IMAGE_PIXEL_COUNT, count_pixels

# A trace keeps all intermediate arrays, and saves little beside the arithmetic on large ones.
MAX_TRACED_ELEMENTS = 2**14
MAX_TRACES = 16
_COMPILED_FUNCTIONS: dict[Any, Any] = {
    function: jax.jit(function) for function in (act, describe_distribution, compute_value)
}


class StepInputs(NamedTuple):
    """The arrays that a policy reads at each step, which the envs overwrite in place.

    Attributes:
        observation: The raw observations.
        mask: The legal actions, or None.
        flags: [env, 3], terminated, truncated and skipped; None for a feedforward policy.
        noise: For sampling, or None for the greedy action.
    """

    observation: Any
    mask: Any
    flags: Any
    noise: Any


def get_step_inputs(step_buffer: StepBuffer, carry: Carry, noise: np.ndarray | None) -> StepInputs:
    """Return the arrays of `step_buffer` that a policy with `carry` reads, and `noise`."""
    flags = None if carry is None else step_buffer.flags
    return StepInputs(step_buffer.observation, step_buffer.mask, flags, noise)


def duplicate_carry(carry: Carry) -> np.ndarray | None:
    """Return `carry` as the pair that `act_on_step_inputs` takes."""
    return None if carry is None else np.tile(carry, 2)


def act_on_step_inputs(choose: Callable[..., Any], carry: Any, inputs: StepInputs) -> Any:
    """Return the next carry and the actions of `choose`, a partial `act`, for `inputs`.

    Only a step's flags tell whether it was skipped. So with flags, `carry` is a pair: its value
    before the previous step, and its value after it.
    """
    observation, mask, flags, noise = inputs
    if flags is None:
        return choose(carry, observation, mask, noise)
    size = carry.shape[1] // 2
    current = get_namespace(flags).where(flags[:, 2:], carry[:, :size], carry[:, size:])
    current = reset_carry(current, flags[:, 0] | flags[:, 1])
    next_carry, action = choose(current, observation, mask, noise)
    return concatenate_features([current, next_carry]), action


def can_run_in_numpy(model: Any) -> bool:
    """Return whether the policy or critic `model` is built in, and has no large images."""
    has_custom_distribution = isinstance(model, Policy) and model.head.family
    if has_custom_distribution or not isinstance(model.network, BuiltInNetwork):
        return False
    return count_pixels(model.network.selection.inputs) < LARGE_IMAGE_PIXEL_COUNT


class Actor(NumpyActor):
    """Runs `model` in NumPy where it can, and otherwise in XLA on `device`.

    A call into XLA takes longer than a small network does.
    """

    def __init__(self, model: Any, normalizer: Normalizer, device: Any) -> None:
        super().__init__(model, normalizer)
        self._runs_in_numpy = can_run_in_numpy(model)
        self._traced_by_signature: dict[tuple[Any, ...], TracedFunction] = {}
        if not self._runs_in_numpy:
            check_not_forked()
            # XLA would round float64 observations first, so NumPy subtracts the origins.
            centered = tuple(scaling and scaling.drop_origin() for scaling in normalizer)
            self._device_weights = jax.device_put((model, centered), device)

    def bind_to_buffer(
        self, step_buffer: StepBuffer, carry: Carry, noise: np.ndarray | None
    ) -> Callable[[], Any]:
        """Return a function that acts on the current contents of `step_buffer` and `noise`.

        It starts from `carry`, and keeps its own between calls.
        """
        carry_pair = duplicate_carry(carry)
        if self._runs_in_numpy and not step_buffer.sets:  # which change the arrays' shapes
            return self._trace(carry_pair, get_step_inputs(step_buffer, carry, noise))

        def choose_actions() -> np.ndarray:
            nonlocal carry_pair
            inputs = get_step_inputs(step_buffer, carry, noise)
            carry_pair, action = act_on_step_inputs(self.act_repeatedly, carry_pair, inputs)
            return action

        return choose_actions

    @override
    def act_repeatedly(self, carry: Carry, observation: Observation, mask: Any, noise: Any) -> Any:
        element_count = sum([x.size for x in observation if x is not None])
        if not self._runs_in_numpy or element_count > MAX_TRACED_ELEMENTS:
            return self.run(act, carry, observation, mask, noise)
        # Python would take most of the time, so the call is traced.
        array_types = [x is None or (x.dtype.char, x.shape) for x in observation]
        signature = mask is None, noise is None, *array_types
        # It is removed while in use, so that two threads never share one.
        traced = self._traced_by_signature.pop(signature, None)
        if traced is None:
            if len(self._traced_by_signature) > MAX_TRACES:  # one for each size of the sets
                self._traced_by_signature.clear()
            copies = jax.tree.map(np.ndarray.copy, StepInputs(observation, mask, None, noise))
            traced = self._trace(carry, copies)
        if carry is not None:
            traced.carry[...] = carry
        inputs = [x for x in (*observation, mask, noise) if x is not None]
        action = traced.call_on_rows(slice(None), inputs).copy()
        carry = None if carry is None else traced.carry.copy()
        self._traced_by_signature[signature] = traced
        return carry, action

    @override
    def run(self, function: Any, carry: Carry, observation: Observation, *inputs: Any) -> Any:
        if self._runs_in_numpy:
            return super().run(function, carry, observation, *inputs)
        observation = subtract_origins(self.normalizer, observation)
        result = _COMPILED_FUNCTIONS[function](*self._device_weights, carry, observation, *inputs)
        return jax.tree.map(np.asarray, result)

    def _trace(self, carry: Carry, inputs: StepInputs) -> TracedFunction:
        """Return the policy as a list of NumPy calls that read `inputs` in place."""

        def act_with_weights(weights: Any, carry: Any, inputs: StepInputs) -> Any:
            return act_on_step_inputs(partial(act, *weights), carry, inputs)

        return trace(act_with_weights, (self.model, self.normalizer), carry, inputs)
