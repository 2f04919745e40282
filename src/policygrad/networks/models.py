"""The built-in feedforward network, and the policy and critic that wrap any network."""

import itertools
import math
from typing import Any

from policygrad.networks.arrays import (
    Array,
    Observation,
    concatenate_features,
    get_namespace,
    pytree,
    static,
)
from policygrad.networks.distributions import Distribution, Head
from policygrad.networks.layers import ACTIVATIONS, Convolution, Linear, apply_layers
from policygrad.spaces.inputs import Input, InputSelection


@pytree
class ImageEncoder:
    """Convolutions with ReLU activations, from a batch of images to flat features."""

    convolutions: tuple[Convolution, ...]

    def count_features(self, image: Input) -> int:
        """Return the number of features for one `image`."""
        height, width, _ = image.image_shape
        for convolution in self.convolutions:
            height = (height - convolution.kernel) // convolution.stride + 1
            width = (width - convolution.kernel) // convolution.stride + 1
        return height * width * len(self.convolutions[-1].linear.bias)

    def __call__(self, x: Array) -> Array:
        xp = get_namespace(x)
        for convolution in self.convolutions:
            x = ACTIVATIONS["relu"](xp, convolution(x))
        return x.reshape((-1, math.prod(x.shape[1:])))


@pytree
class Network:
    """A multilayer perceptron on the selected parts of an observation.

    Attributes:
        encoders: One for each selected input; None unless it is an image.
        table: The first layer's rows for discrete inputs. A lookup replaces the product with a
            one-hot vector, so the cost does not grow with the number of values.
        layers: The hidden layers, then the output layer.
        selection: The arrays of an observation that the network reads.
        activation: A key of `ACTIVATIONS`.
        has_layer_norm: Whether each hidden layer is normalised before its activation.
    """

    encoders: tuple[ImageEncoder | None, ...]
    table: Array | None
    layers: tuple[Linear, ...]
    selection: InputSelection = static()
    activation: str = static()
    has_layer_norm: bool = static(default=False)

    def __call__(self, observation: Observation) -> Array:
        observation = self.selection.take(observation)
        is_vector = len(observation) == 1 and self.table is None and observation[0].ndim == 2
        x = self.layers[0](observation[0]) if is_vector else self._apply_first_layer(observation)
        return apply_layers(self.layers[1:], x, self.activation, self.has_layer_norm)

    def compute_input_rows(self) -> list[slice]:
        """Return the rows of the first layer's weight that read each selected input."""
        sizes = count_dense_features(self.selection, self.encoders)
        return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]

    def _apply_first_layer(self, observation: Observation) -> Array:
        """Return the first layer's output for any mix of images, categories and numbers."""
        dense_features = []
        table_rows = []
        row_offset = 0
        for part, encoder, x in zip(self.selection.inputs, self.encoders, observation, strict=True):
            if encoder is not None:
                dense_features.append(encoder(part.to_channels_last(x)))
            elif part.kind == "category":
                table_rows.append(part.get_one_hot_positions(x) + row_offset)
                row_offset += part.n_categories
            else:
                dense_features.append(x.reshape((-1, part.size)))
        layer = self.layers[0]
        output = layer(concatenate_features(dense_features)) if dense_features else layer.bias
        if table_rows:
            xp = get_namespace(observation[0])
            output = output + xp.take(self.table, concatenate_features(table_rows), axis=0).sum(1)
        return output


def count_dense_features(
    selection: InputSelection, encoders: tuple[ImageEncoder | None, ...]
) -> list[int]:
    """Return how many features each input of `selection` gives, after its one of `encoders`."""
    return [
        part.n_dense if encoder is None else encoder.count_features(part)
        for part, encoder in zip(selection.inputs, encoders, strict=True)
    ]


@pytree
class Policy:
    """π(·|s), for a batch of observations.

    The network's outputs are those of `head`, then any log standard deviations, then any value.

    Attributes:
        network: Maps a batch of observations to the outputs.
        log_std: The learned, constant log standard deviation of continuous actions, or None.
        head: Converts outputs to a distribution.
        has_value: Whether the network's last output is V(s).
        has_std_outputs: Whether the network's outputs replace `log_std`.
    """

    network: Any
    log_std: Array | None
    head: Head = static()
    has_value: bool = static(default=False)
    has_std_outputs: bool = static(default=False)

    def __call__(self, observation: Observation, mask: Array | None = None) -> Distribution:
        return self.to_distribution(self.network(observation), mask)

    def to_distribution(self, outputs: Array, mask: Array | None) -> Distribution:
        """Return the distribution for the network's `outputs`, over the actions in `mask`."""
        head = self.head
        if self.has_value:
            outputs = outputs[:, :-1]
        if self.has_std_outputs:
            return head(outputs[:, : head.n_outputs], outputs[:, head.n_outputs :], mask)
        return head(outputs, self.log_std, mask)


@pytree
class Critic:
    """V(s), for a batch of observations: the last output of `network`."""

    network: Any

    def __call__(self, observation: Observation) -> Array:
        return self.network(observation)[:, -1]
