"""How the work on a batch is divided."""

from dataclasses import dataclass

from jax.sharding import Mesh


@dataclass(frozen=True, kw_only=True)
class BatchLayout:
    """The part of a rollout or batch that is compiled in. Algorithms do not need to read it.

    Attributes:
        block_size: The rows that go through a network at once, on each device.
        parallel_blocks: How many blocks XLA may run concurrently.
        mesh: The devices that share each block, or None for one device.
        is_on_gpu: Whether to prefer parallel scans to loops.
        has_custom_loss: Whether losses are the user's, and must be checked for mixing steps.
        window: The maximum number of consecutive steps in a row, for recurrent networks.
    """

    block_size: int = 256
    parallel_blocks: int = 1
    mesh: Mesh | None = None
    is_on_gpu: bool = False
    has_custom_loss: bool = False
    window: int = 1
