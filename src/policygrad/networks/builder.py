"""The specification of a built-in network, and the one builder for training, loading and export.

`docs/architecture.md` lists the steps to add a kind of layer.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from policygrad.errors import InputError
from policygrad.networks.distributions import Head
from policygrad.networks.entity_layers import AttentionLayer, MessagePassing, SetEncoder
from policygrad.networks.entity_networks import EntityNetwork, PointerHead, RecurrentEntityNetwork
from policygrad.networks.initializers import Gain, Initializer
from policygrad.networks.layers import Convolution, Linear
from policygrad.networks.models import ImageEncoder, Network, Policy, count_dense_features
from policygrad.networks.recurrent import CELLS, LSTM, GatedNetwork
from policygrad.spaces import Spaces
from policygrad.spaces.inputs import Input, InputSelection

HIDDEN_GAIN = math.sqrt(2)
# A nearly uniform first policy learns faster (Andrychowicz et al., 2021).
POLICY_OUTPUT_GAIN = 0.01
# The (channels, kernel, stride) of each convolution, by the minimum side of an image. The second
# is the stack of Mnih et al. (2015), and the first is that stack at half the resolution.
CONVOLUTIONS = {
    128: ((32, 16, 8), (64, 4, 2), (64, 3, 1)),
    36: ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    16: ((16, 4, 2), (32, 3, 1)),
    3: ((16, 3, 1),),
}
# The initial standard deviation of a gate's input. With 1, half of the seeds stall on MiniGrid's
# memory task.
GATE_INPUT_STD = 2
# Recurrent units start with time constants from 1 to this many steps (Tallec and Ollivier, 2018).
MAX_TIME_CONSTANT = 32
# Gives padding a probability of 0, even without a mask.
PADDING_LOGIT = -1e4
# A residual branch starts small, so that a deep stack starts near the identity.
RESIDUAL_GAIN = 0.5


BuiltInNetwork = Network | GatedNetwork | EntityNetwork


class PointerSpec(NamedTuple):
    """A network's outputs for the entities of one set.

    Attributes:
        presence_index: The index of the set's presence array.
        gain: The gain of the last layer's weights.
        padding_output: The output where there is no entity.
    """

    presence_index: int
    gain: float
    padding_output: float


@dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    """The encoder and torso of a built-in network. Its builder is given the head.

    Attributes:
        selection: The arrays of an observation to read. Each image gets convolutions.
        hidden_sizes: The width of each hidden layer.
        activation: A key of `layers.ACTIVATIONS`.
        layer_norm: Whether each hidden layer is normalised before its activation.
        input_spread: The initial standard deviation of the first hidden layer's pre-activations,
            for inputs of unit variance. With None and few inputs, the network starts nearly linear.
        memory: A key of `recurrent.CELLS`, or None for a feedforward network.
        memory_size: The number of recurrent units.
        carry_name: The name under which the state stores a recurrent network's carries.
        entity_encoder: "pooling" or "attention".
        entity_size: The size of each entity's embedding.
        entity_layers: The rounds of message passing, and the layers of attention.
        pointer_index: The index of the presence array of the set that a pointer indexes, or None.
    """

    selection: InputSelection
    hidden_sizes: tuple[int, ...]
    activation: str
    layer_norm: bool = False
    input_spread: float | None = None
    memory: str | None = None
    memory_size: int = 0
    carry_name: str = "policy"
    entity_encoder: str = "pooling"
    entity_size: int = 32
    entity_layers: int = 2
    pointer_index: int | None = None

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], spaces: Spaces, role: str) -> NetworkSpec:
        """Return the spec of a network.

        Args:
            settings: A config's values, or those that a checkpoint stores.
            spaces: The env's spaces.
            role: "policy", "critic", or "network" for an algorithm's extra, which is never
                recurrent and reads the whole observation.
        """
        setting = f"{role}_inputs"
        frame_stack = settings["frame_stack"]
        pointer_set = spaces.observations.pointer_set
        entity_names = settings.keys() & {"entity_encoder", "entity_size", "entity_layers"}
        return cls(
            selection=spaces.observations.select_inputs(
                setting, settings.get(setting), frame_stack
            ),
            hidden_sizes=tuple(settings["hidden_sizes"]),
            activation=settings["activation"],
            layer_norm=settings.get("layer_norm", False),
            input_spread=settings.get("input_spread"),
            memory=None if role == "network" else settings.get("memory"),
            memory_size=settings.get("memory_size", 0),
            carry_name=role,
            pointer_index=pointer_set.presence_index if pointer_set else None,
            **{name: settings[name] for name in entity_names},
        )

    def create_pointer(self, gain: float, padding_output: float) -> PointerSpec | None:
        """Return the pointer's outputs with `gain` and `padding_output`, if there is a pointer.

        Raises:
            InputError: If the network does not read the pointer's set.
        """
        if self.pointer_index is None:
            return None
        if self.pointer_index not in self.selection.indices:
            raise InputError(
                f"{self.carry_name}_inputs omits the set that pointer_input names. Add it."
            )
        return PointerSpec(self.pointer_index, gain, padding_output)


def build_policy(
    spec: NetworkSpec, head: Head, has_value: bool, initial_std: float, initialize: Initializer
) -> Policy:
    """Return a policy with a built-in network.

    Args:
        spec: The encoder and torso.
        head: The action distribution.
        has_value: Whether the network also outputs V(s).
        initial_std: The first standard deviation of Gaussian actions.
        initialize: Gives each weight matrix.
    """
    gains = np.array([POLICY_OUTPUT_GAIN] * head.n_outputs + [1.0] * has_value)
    pointer = spec.create_pointer(POLICY_OUTPUT_GAIN, PADDING_LOGIT)
    network = build_network(spec, len(gains), gains, initialize, pointer)
    return Policy(network, create_log_std(head, initial_std), head, has_value)


def create_log_std(head: Head, initial_std: float) -> np.ndarray | None:
    """Return log `initial_std` for each Gaussian element of `head`, or None if it has none."""
    if not head.n_continuous or head.family:
        return None
    return np.full(head.n_continuous, math.log(initial_std), np.float32)


def build_network(
    spec: NetworkSpec,
    output_size: int,
    output_gain: Gain,
    initialize: Initializer,
    pointer: PointerSpec | None = None,
) -> BuiltInNetwork:
    """Return a network with new weights.

    Args:
        spec: The encoder and torso.
        output_size: The number of outputs.
        output_gain: The gain of the last layer's weights.
        initialize: Gives each weight matrix.
        pointer: Adds an output for each entity of a set, before the others.
    """
    if spec.selection.has_sets:
        return _build_entity_network(spec, output_size, output_gain, initialize, pointer)
    if spec.memory:
        return _build_recurrent(spec, CELLS[spec.memory], output_size, output_gain, initialize)
    return _build_feedforward(spec, output_size, output_gain, initialize)


def _build_feedforward(
    spec: NetworkSpec, output_size: int, output_gain: Gain, initialize: Initializer
) -> Network:
    """Return a multilayer perceptron, with an encoder for each image."""
    inputs = spec.selection.inputs
    encoders = tuple(
        _build_image_encoder(part, initialize) if part.kind == "image" else None for part in inputs
    )
    dense_size = sum(count_dense_features(spec.selection, encoders))
    table_size = sum(part.n_categories for part in inputs)
    sizes = [dense_size + table_size, *spec.hidden_sizes, output_size]
    gains: list[Gain] = [*(HIDDEN_GAIN for _ in spec.hidden_sizes), output_gain]
    if spec.input_spread and spec.hidden_sizes:
        nonzero_count = dense_size + sum(part.size for part in inputs if part.kind == "category")
        gains[0] = spec.input_spread * math.sqrt(max(sizes[:2]) / nonzero_count)
    first, *others = map(initialize, sizes[:-1], sizes[1:], gains, strict=True)
    first_layer = Linear.from_weight(first[:dense_size])
    if spec.layer_norm and spec.hidden_sizes:
        # With a zero bias, normalisation would keep only the direction of an observation.
        first_layer = replace(first_layer, bias=initialize(1, sizes[1], gains[0])[0])
    return Network(
        encoders=encoders,
        table=first[dense_size:] if table_size else None,
        layers=(first_layer, *map(Linear.from_weight, others)),
        selection=spec.selection,
        activation=spec.activation,
        has_layer_norm=spec.layer_norm,
    )


def _build_entity_network(
    spec: NetworkSpec,
    output_size: int,
    output_gain: Gain,
    initialize: Initializer,
    pointer: PointerSpec | None,
) -> EntityNetwork:
    """Return an encoder for each set, a torso on their pooled features, and any pointer's head."""
    size = spec.entity_size
    edge_indices = {x.presence_index for x in spec.selection.inputs if x.kind == "links"}
    sets = spec.selection.filter(
        lambda part: part.kind == "presence" and part.presence_index not in edge_indices
    )
    encoders = tuple(_build_set_encoder(spec, index, initialize) for index in sets.indices)
    ordinary = spec.selection.filter(lambda part: not part.is_in_set)
    pooled = (Input("flag", (2 * size + 1,)),) * len(encoders)
    selection = InputSelection(ordinary.indices + sets.indices, ordinary.inputs + pooled)
    head = None
    if pointer is not None:
        key = Linear.from_weight(initialize(size, size, 1.0))
        score = Linear.from_weight(initialize(size, 1, pointer.gain))
        head = PointerHead(key, score, pointer.presence_index, pointer.padding_output)
        output_gain = np.concat([np.ones(size), np.broadcast_to(output_gain, output_size)])
        output_size += size
    torso = build_network(replace(spec, selection=selection), output_size, output_gain, initialize)
    if spec.memory:
        return RecurrentEntityNetwork(encoders, torso, head, spec.selection, spec.carry_name)
    return EntityNetwork(encoders, torso, head, spec.selection)


def _build_set_encoder(spec: NetworkSpec, index: int, initialize: Initializer) -> SetEncoder:
    """Return the encoder of the set whose presence array is at `index`."""
    size = spec.entity_size

    def create_layer(input_size: int, output_size: int, gain: float) -> Linear:
        return Linear.from_weight(initialize(input_size, output_size, gain))

    def create_embedding(presence_index: int | None) -> Network | None:
        """Return one layer on the features of a set, or with None on the ordinary arrays."""
        kinds = "number", "flag", "category"
        selection = spec.selection.filter(
            lambda part: part.presence_index == presence_index and part.kind in kinds
        )
        if not selection.inputs:
            return None
        # Orthogonal rows alone would give each unit only a small share of a few inputs.
        gain = math.sqrt(max(size / sum(part.size for part in selection.inputs), 1))
        layer_spec = replace(spec, selection=selection, hidden_sizes=())
        return _build_feedforward(layer_spec, size, gain, initialize)

    graph = None
    links = spec.selection.filter(lambda part: part.node_index == index)
    if links.inputs:
        rounds = tuple(create_layer(3 * size + 2, size, 1.0) for _ in range(spec.entity_layers))
        edges = create_embedding(links.inputs[0].presence_index)
        graph = MessagePassing(edges, rounds, links.indices[0])
    attention = tuple(
        AttentionLayer(
            projection=create_layer(size, 3 * size, math.sqrt(3)),
            output=create_layer(size, size, RESIDUAL_GAIN),
            hidden=create_layer(size, size, HIDDEN_GAIN),
            feedforward=create_layer(size, size, RESIDUAL_GAIN),
        )
        for _ in range(spec.entity_layers if spec.entity_encoder == "attention" else 0)
    )
    rows = create_embedding(index)
    assert rows is not None
    output = create_layer(size, size, HIDDEN_GAIN)
    return SetEncoder(rows, create_embedding(None), graph, attention, output, index)


def _build_image_encoder(image: Input, initialize: Initializer) -> ImageEncoder:
    """Return the stack of convolutions that suits the size of `image`."""
    height, width, channels = image.image_shape
    stack = next(stack for side, stack in CONVOLUTIONS.items() if min(height, width) >= side)
    convolutions = []
    for output_channels, kernel, stride in stack:
        weight = initialize(kernel * kernel * channels, output_channels, HIDDEN_GAIN)
        convolutions.append(Convolution(Linear.from_weight(weight), kernel, stride))
        channels = output_channels
    return ImageEncoder(tuple(convolutions))


def _build_recurrent(
    spec: NetworkSpec, cell_class: Any, output_size: int, output_gain: Gain, initialize: Initializer
) -> GatedNetwork:
    """Return a network whose encoder gives the input terms of the gates of `cell_class`."""
    size = spec.memory_size
    gate_size = cell_class.N_GATES * size
    input_size = sum(part.size for part in spec.selection.inputs)
    # Orthogonal rows alone would give each gate only a small share of a few inputs.
    gain = GATE_INPUT_STD * math.sqrt(max(gate_size / input_size, 1))
    encoder = _build_feedforward(replace(spec, hidden_sizes=()), gate_size, gain, initialize)
    forget_bias = np.log(np.geomspace(1, MAX_TIME_CONSTANT, size))
    bias = np.asarray(encoder.layers[0].bias)
    bias[size : 2 * size] = forget_bias
    if cell_class is LSTM:
        bias[:size] = -forget_bias
    features = InputSelection.select_all((Input("number", (size,)),))
    decoder_spec = replace(spec, selection=features, input_spread=None)
    decoder = _build_feedforward(decoder_spec, output_size, output_gain, initialize)
    cell = cell_class(initialize(size, gate_size, 1.0))
    return GatedNetwork(encoder, cell, decoder, spec.carry_name)
