"""Setting the arithmetic with which an agent's networks train."""

from dataclasses import replace
from typing import Any

import jax

from policygrad.maths.custom_networks import CustomNetwork
from policygrad.networks.layers import Arithmetic, Convolution, Linear


def with_arithmetic[T](tree: T, arithmetic: Arithmetic) -> T:
    """Return `tree` with `arithmetic` set on each layer and custom network in it."""
    # A convolution's operands are too large to transpose first, unless bfloat16 pays for that.
    convolution_arithmetic = arithmetic
    if arithmetic.dtype == "float32":
        convolution_arithmetic = arithmetic._replace(matmul=None)

    def is_layer(node: Any) -> bool:
        return isinstance(node, Linear | Convolution | CustomNetwork)

    def set_arithmetic(node: Any) -> Any:
        if isinstance(node, Convolution):
            return replace(node, linear=replace(node.linear, arithmetic=convolution_arithmetic))
        return replace(node, arithmetic=arithmetic) if is_layer(node) else node

    return jax.tree.map(set_arithmetic, tree, is_leaf=is_layer)
