"""The layers that encode an entity set or a graph. No weight depends on the number of rows.

Rows are kept flat, as [batch × entity, feature], so that each layer is one matrix product.
"""

import math
from typing import NamedTuple

import numpy as np

from policygrad.errors import InputError
from policygrad.networks.arrays import (
    Array,
    Observation,
    add_rows_at,
    concatenate_features,
    get_namespace,
    pytree,
    static,
)
from policygrad.networks.layers import Linear, normalize_layer
from policygrad.networks.models import Network

HEAD_COUNT = 4
# Attention takes time and memory quadratic in the entities.
MAX_ATTENTION_ROWS = 2048
PADDING_SCORE = -1e9


class _Direction(NamedTuple):
    """The edges of a batch of graphs, followed one way.

    Attributes:
        senders: The flat row of the node at which each edge starts.
        receivers: The flat row of the node at which it ends.
        shares: [edge, 1], one over the receiver's degree, or 0 on padding.
        log_degrees: [node, 1], the number of edges that end at each node, on a log scale.
    """

    senders: Array
    receivers: Array
    shares: Array
    log_degrees: Array


@pytree
class MessagePassing:
    """Rounds in which each node reads the mean message over its edges, in both directions.

    A message is the neighbour's embedding, combined with the edge's (Hu et al., 2020). A mean
    beside the degree has what a sum has, and keeps its scale in a denser graph.

    Attributes:
        edges: Embeds the features of an edge, or None if it has none.
        rounds: One layer for each round.
        links_index: The index of the links in an observation. The edges' presence follows it.
    """

    edges: Network | None
    rounds: tuple[Linear, ...]
    links_index: int = static()

    def __call__(self, nodes: Array, observation: Observation, presence: Array) -> Array:
        xp = get_namespace(nodes)
        links = observation[self.links_index]
        edge_presence = observation[self.links_index + 1]
        row_counts = (presence.astype(np.int32) * 0 + 1).sum(1)
        first_rows = (xp.cumsum(row_counts, axis=0) - row_counts).reshape((-1, 1, 1))
        is_edge = edge_presence.reshape((-1, links.shape[1], 1))
        links = (xp.where(is_edge, links, 0) + first_rows).reshape((-1, 2))
        starts = links[:, :1].reshape((-1,))
        ends = links[:, 1:].reshape((-1,))
        weights = edge_presence.astype(np.float32).reshape((-1, 1))
        zeros = presence.astype(np.float32).reshape((-1, 1)) * 0.0
        directions = []
        for senders, receivers in (starts, ends), (ends, starts):
            degrees = add_rows_at(zeros, receivers, weights)
            shares = weights / xp.take(xp.maximum(degrees, 1.0), receivers, axis=0)
            directions.append(_Direction(senders, receivers, shares, compress_count(degrees)))
        edges = None if self.edges is None else embed_rows(self.edges, observation)
        for layer in self.rounds:
            features = [nodes]
            for senders, receivers, shares, log_degrees in directions:
                messages = xp.take(nodes, senders, axis=0)
                if edges is not None:
                    messages = apply_relu(messages + edges)
                features += add_rows_at(nodes * 0.0, receivers, messages * shares), log_degrees
            nodes = nodes + apply_relu(layer(concatenate_features(features)))
        return nodes


@pytree
class AttentionLayer:
    """A pre-norm transformer layer (Xiong et al., 2020) among the entities of each set."""

    projection: Linear  # to the queries, keys and values
    output: Linear
    hidden: Linear
    feedforward: Linear

    def __call__(self, rows: Array, presence: Array) -> Array:
        xp = get_namespace(rows)
        row_count = presence.shape[1]
        size = self.output.bias.shape[0]
        if row_count > MAX_ATTENTION_ROWS:
            raise InputError(
                f"entity_encoder='attention' takes sets of at most {MAX_ATTENTION_ROWS:,} "
                "entities, and one is larger. Use 'pooling', whose cost is linear."
            )
        head_size = size // HEAD_COUNT
        heads = self.projection(normalize_layer(rows))
        heads = heads.reshape((-1, row_count, 3 * HEAD_COUNT, head_size))
        heads = xp.permute_dims(heads, (0, 2, 1, 3))
        queries = heads[:, :HEAD_COUNT] * (1 / math.sqrt(head_size))
        keys = xp.permute_dims(heads[:, HEAD_COUNT : 2 * HEAD_COUNT], (0, 1, 3, 2))
        padding = presence.astype(np.float32) * -PADDING_SCORE + PADDING_SCORE
        scores = queries @ keys + padding.reshape((-1, 1, 1, row_count))
        odds = xp.exp(scores - scores.max(3, keepdims=True))
        mixed = odds @ heads[:, 2 * HEAD_COUNT :] / odds.sum(3, keepdims=True)
        rows = rows + self.output(xp.permute_dims(mixed, (0, 2, 1, 3)).reshape((-1, size)))
        return rows + self.feedforward(apply_relu(self.hidden(normalize_layer(rows))))


@pytree
class SetEncoder:
    """Embeds each entity of one set, and pools the embeddings (Zaheer et al., 2017).

    Attributes:
        rows: The first layer, on an entity's features.
        context: Adds the observation's ordinary arrays to that layer, or None.
        graph: The message passing of a graph, or None.
        attention: Any attention layers.
        output: The last layer of each embedding.
        presence_index: The index of the set's presence array in an observation.
    """

    rows: Network
    context: Network | None
    graph: MessagePassing | None
    attention: tuple[AttentionLayer, ...]
    output: Linear
    presence_index: int = static()

    def __call__(self, observation: Observation) -> tuple[Array, Array]:
        """Return the flat embeddings, and for each set their mean, maximum and count."""
        presence = observation[self.presence_index]
        xp = get_namespace(presence)
        size = self.output.bias.shape[0]
        by_set = -1, presence.shape[1], size
        rows = embed_rows(self.rows, observation)
        if self.context is not None:
            context = self.context(observation).reshape((-1, 1, size))
            rows = (rows.reshape(by_set) + context).reshape((-1, size))
        rows = apply_relu(rows)
        if self.graph is not None:
            rows = self.graph(rows, observation, presence)
        for layer in self.attention:
            rows = layer(rows, presence)
        weights = presence.astype(np.float32)
        # No embedding is negative, so zeros on padding change neither a sum nor a maximum.
        rows = apply_relu(self.output(rows)) * weights.reshape((-1, 1))
        count = weights.sum(1, keepdims=True)
        mean = rows.reshape(by_set).sum(1) / xp.maximum(count, 1.0)
        maximum = rows.reshape(by_set).max(1, keepdims=False)
        return rows, concatenate_features([mean, maximum, compress_count(count)])


def embed_rows(network: Network, observation: Observation) -> Array:
    """Return the outputs of `network` for each row of the set in `observation` that it reads."""
    arrays = list(observation)
    for index, part in zip(network.selection.indices, network.selection.inputs, strict=True):
        rows = observation[index].reshape((-1, *part.shape))
        if part.kind == "category":  # the padding may be outside the space
            assert part.presence_index is not None
            is_entity = observation[part.presence_index].reshape((-1,) + (1,) * len(part.shape))
            first_values = np.array(part.starts, np.int32).reshape(part.shape)
            rows = get_namespace(rows).where(is_entity, rows, first_values)
        arrays[index] = rows
    return network(tuple(arrays))


def apply_relu(x: Array) -> Array:
    """Return the positive part of `x`."""
    return get_namespace(x).maximum(x, 0.0)


def compress_count(count: Array) -> Array:
    """Return `count` on a log scale, where a larger set than any in training is still near."""
    return get_namespace(count).log(count + 1.0) * 0.5
