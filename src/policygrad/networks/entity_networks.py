"""The built-in network for observations with entity sets: their encoders around a torso."""

from typing import Any, override

import numpy as np

from policygrad.networks.arrays import (
    Array,
    Observation,
    concatenate_features,
    get_namespace,
    pytree,
    static,
)
from policygrad.networks.entity_layers import SetEncoder, apply_relu
from policygrad.networks.layers import Linear
from policygrad.networks.recurrent import RecurrentNetwork
from policygrad.spaces.inputs import InputSelection

# The keys of a set's entities, and its presence array.
type Entities = tuple[Array, Array]


@pytree
class PointerHead:
    """One output for each entity, from its embedding and a query (Vinyals et al., 2015).

    Attributes:
        key: Maps an embedding to the size of the query.
        score: Maps their activated sum to the output.
        presence_index: The index of the set's presence array in an observation.
        padding_output: The output where there is no entity.
    """

    key: Linear
    score: Linear
    presence_index: int = static()
    padding_output: float = static()

    @property
    def query_size(self) -> int:
        """The number of the torso's outputs that are the query."""
        return self.key.bias.shape[0]

    def __call__(self, entities: Entities, query: Array) -> Array:
        keys, presence = entities
        hidden = apply_relu(keys + query.reshape((-1, 1, self.query_size)))
        scores = self.score(hidden.reshape((-1, self.query_size)))
        scores = scores.reshape((-1, presence.shape[1]))
        return get_namespace(scores).where(presence, scores, np.float32(self.padding_output))


@pytree
class EntityNetwork:
    """Pools each entity set, and runs the torso on the results and the ordinary arrays.

    With a pointer, the outputs begin with one for each row of its set.

    Attributes:
        encoders: One for each set or graph.
        torso: It reads each set's pooled features in the place of its presence array. With a
            pointer, its first outputs are the query.
        pointer: The pointer's head, or None.
        selection: The arrays of an observation that the network reads.
    """

    encoders: tuple[SetEncoder, ...]
    torso: Any
    pointer: PointerHead | None
    selection: InputSelection = static()

    def __call__(self, observation: Observation) -> Array:
        pooled, entities = self._pool_sets(observation)
        return self._add_pointer_outputs(self.torso(pooled), entities)

    def _pool_sets(self, observation: Observation) -> tuple[Observation, Entities | None]:
        """Return the torso's inputs, and the entities that the pointer chooses from."""
        arrays = list(observation)
        entities = None
        for encoder in self.encoders:
            index = encoder.presence_index
            rows, arrays[index] = encoder(observation)
            if self.pointer is not None and index == self.pointer.presence_index:
                presence = observation[index]
                keys = self.pointer.key(rows)
                entities = keys.reshape((-1, presence.shape[1], self.pointer.query_size)), presence
        return tuple(arrays), entities

    def _add_pointer_outputs(self, outputs: Array, entities: Entities | None) -> Array:
        """Return the torso's `outputs`, with the pointer's in the place of the query."""
        if self.pointer is None or entities is None:
            return outputs
        size = self.pointer.query_size
        if outputs.shape[1] == size:
            return self.pointer(entities, outputs)
        return concatenate_features([self.pointer(entities, outputs[:, :size]), outputs[:, size:]])


@pytree
class RecurrentEntityNetwork(RecurrentNetwork, EntityNetwork):
    """An `EntityNetwork` with a recurrent torso. The pointer's entities bypass its cell."""

    carry_name: str = static()

    @property
    @override
    def carry_size(self) -> int:
        return self.torso.carry_size

    @override
    def encode(self, observation: Observation) -> Any:
        pooled, entities = self._pool_sets(observation)
        return self.torso.encode(pooled), entities

    @override
    def step(self, carry: Array, encoded: Any) -> tuple[Array, Any]:
        carry, features = self.torso.step(carry, encoded[0])
        return carry, (features, encoded[1])

    @override
    def decode(self, features: Any) -> Array:
        return self._add_pointer_outputs(self.torso.decode(features[0]), features[1])
