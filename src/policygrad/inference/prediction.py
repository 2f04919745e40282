"""The implementation of `predict`, `action_probabilities` and `value` for trainers and frozen
policies.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from policygrad.errors import InputError, PolicygradWarning
from policygrad.inference.constant_features import ConstantFeatureCheck
from policygrad.inference.forward import NumpyActor, act, compute_value, describe_distribution
from policygrad.inference.observation_history import ObservationHistory
from policygrad.networks.arrays import Observation
from policygrad.networks.models import Policy
from policygrad.random_streams import Stream, create_generator
from policygrad.spaces import Spaces, get_mask_entry
from policygrad.spaces.entities import resize_axis
from policygrad.spaces.observations import BatchShape


class Predictor:
    """Validates raw observations, keeps each agent's history, and decodes the results."""

    def __init__(self, spaces: Spaces, frame_stack: int, seed: int) -> None:
        self._spaces = spaces
        self._is_stacked = frame_stack > 1
        self._histories: dict[Hashable, ObservationHistory] = defaultdict(
            partial(ObservationHistory, frame_stack)
        )
        self._has_warned_of_agent_id = False
        self._feature_check = ConstantFeatureCheck(spaces)
        self.seed(seed)

    def seed(self, seed: int) -> None:
        """Restart the random stream of sampled actions from `seed`."""
        self._rng = create_generator(seed, Stream.PREDICTION)

    def predict(
        self,
        actor: NumpyActor,
        observation: Any,
        deterministic: bool,
        mask: Any,
        episode_start: Any,
        agent_id: Any,
    ) -> Any:
        """Return the action of `actor`.

        `observation`, `deterministic`, `mask`, `episode_start` and `agent_id` are as in
        `Trainer.predict`.
        """
        arrays, mask, shape = self._encode_inputs(actor, observation, mask)
        noise = None if deterministic else actor.draw_noise(self._rng, shape or (1,))
        run = partial(actor.run, act) if shape else actor.act_repeatedly
        action = self._run_step(
            "predict", actor, run, arrays, shape, episode_start, agent_id, mask, noise
        )
        actions = self._spaces.actions
        return actions.decode_batch(action) if shape else actions.decode_rows(action)[0]

    def compute_probabilities(
        self, actor: NumpyActor, observation: Any, mask: Any, episode_start: Any, agent_id: Any
    ) -> Any:
        """Return the action distribution of `actor`.

        `observation`, `mask`, `episode_start` and `agent_id` are as in `Trainer.predict`.
        """
        arrays, mask, shape = self._encode_inputs(actor, observation, mask)
        run = partial(actor.run, describe_distribution)
        probabilities, mean, std = self._run_step(
            "action_probabilities", actor, run, arrays, shape, episode_start, agent_id, mask
        )
        actions = self._spaces.actions
        pointer_set = self._spaces.observations.pointer_set
        if pointer_set:  # one probability for each option of the space, or for each given row
            batch = observation if shape else [observation]
            row_count = max(len(pointer_set.split(each)[-1]) for each in batch)
            size = max(actions.n_logits, actions.n_fixed_logits + row_count)
            probabilities = resize_axis(probabilities, 1, size)
        return actions.describe_distribution(probabilities, mean, std, is_batch=bool(shape))

    def compute_value(
        self,
        critic: NumpyActor,
        reward_scale: float,
        observation: Any,
        episode_start: Any,
        agent_id: Any,
    ) -> Any:
        """Return the estimate of `critic`, multiplied by `reward_scale`.

        `observation`, `episode_start` and `agent_id` are as in `Trainer.predict`.
        """
        arrays, _, shape = self._encode_inputs(critic, observation, None)
        run = partial(critic.run, compute_value)
        values = self._run_step("value", critic, run, arrays, shape, episode_start, agent_id)
        values = values * reward_scale
        return values if shape else float(values[0])

    def _encode_inputs(
        self, actor: NumpyActor, observation: Any, mask: Any
    ) -> tuple[Observation, Any, BatchShape]:
        """Return the arrays that `actor` reads, a policy's flat mask, and the batch's shape."""
        selection = actor.model.network.selection
        is_policy = isinstance(actor.model, Policy)
        indices = selection.indices
        if is_policy and mask is None:
            indices = self._spaces.get_required_indices(selection)
        try:
            arrays, shape = self._spaces.observations.encode(observation, indices)
            if not is_policy:
                return arrays, None, shape
            if mask is None and self._spaces.mask_source == "key":
                mask = (
                    list(map(get_mask_entry, observation)) if shape else get_mask_entry(observation)
                )
            return arrays, self._resolve_mask(mask, arrays, shape), shape
        except InputError as error:
            raise InputError(f"{error}.") from None

    def _run_step(
        self,
        method: str,
        actor: NumpyActor,
        run: Callable[..., Any],
        arrays: Observation,
        shape: BatchShape,
        episode_start: Any,
        agent_id: Any,
        *inputs: Any,
    ) -> Any:
        """Return the result of `run` on `arrays` and `inputs`, and update the agent's history."""
        network = actor.model.network
        if actor.is_recurrent or self._is_stacked:
            history = self._get_history(agent_id, bool(shape), episode_start)
            indices = network.selection.indices
            selected: Any = tuple([x if i in indices else None for i, x in enumerate(arrays)])
            arrays = history.add_observation(method, selected, prod(shape), episode_start)
        self._feature_check.check(actor, arrays)
        if not actor.is_recurrent:
            return run(None, arrays, *inputs)[1]
        carry, result = run(history.get_carry(network), arrays, *inputs)
        history.store_carry(network, carry)
        return result

    def _get_history(self, agent_id: Any, is_batch: bool, episode_start: Any) -> ObservationHistory:
        """Return the history of `agent_id`. In a game, warn or raise if that is missing."""
        if not isinstance(agent_id, Hashable):
            raise InputError(f"agent_id must be a name or a number; got {agent_id!r:.80}.")
        history = self._histories[agent_id]
        agent_count = self._spaces.n_agents
        if agent_id is not None or agent_count == 1 or is_batch:
            return history
        if history.consecutive_start_count > 1 and not np.any(episode_start):
            raise InputError(
                "Several episodes have started, and this observation may belong to any of them. "
                "Pass agent_id= with each observation, or a batch with one row for each agent."
            )
        if not self._has_warned_of_agent_id:
            self._has_warned_of_agent_id = True
            message = (
                f"This policy was trained for {agent_count} agents, and uses each one's history. "
                "Without agent_id=, all observations count as those of one agent."
            )
            warnings.warn(message, PolicygradWarning, stacklevel=1)
        return history

    def _resolve_mask(self, mask: Any, observation: Any, shape: BatchShape) -> Any:
        """Return the user's `mask`, or the one in `observation`, validated and flat; or None."""
        spaces = self._spaces
        actions = spaces.actions
        if mask is None and spaces.mask_source == "env":
            raise InputError("This agent was trained with action masks: pass action_mask=")
        if actions.has_pointer:
            if mask is None and 0 not in spaces.get_presence(observation)[:, 0].tobytes():
                return None  # the network excludes padding, so only an empty set needs a mask
            masks = mask if shape and mask is not None else [mask] * prod(shape)
            flat_mask = spaces.create_pointer_masks(masks, observation)
        elif mask is not None:
            if not actions.n_logits:
                raise InputError("Continuous actions take no action_mask; leave it out")
            flat_mask = actions.flatten_mask(mask, shape).reshape(-1, actions.n_logits)
        elif spaces.mask_source == "observation":
            flat_mask = spaces.extract_mask(observation)
        else:
            return None
        invalid = actions.find_invalid_row(flat_mask)
        if invalid:
            raise InputError(invalid[1])
        return flat_mask
