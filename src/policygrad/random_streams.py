"""Independent random streams from one seed."""

import enum

import numpy as np

# On a CPU, JAX's Philox compiles and runs much faster than its default generator. User code gets
# the default, which every sampler accepts. A key of either consists of two 32-bit words.
INTERNAL_KEY_IMPL = "philox4x32"
USER_KEY_IMPL = "threefry2x32"


class Stream(enum.IntEnum):
    """The purposes that have a separate random stream. Changing a value changes every run."""

    WEIGHTS = 0
    UPDATES = 1
    ENVS = 2
    EVALUATION = 3
    PREDICTION = 4
    IMITATION = 5


def create_generator(seed: int, stream: Stream, position: int = 0) -> np.random.Generator:
    """Return the generator for `stream` of a run's `seed`. Each `position` is independent."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, position)))


def draw_env_seeds(rng: np.random.Generator, count: int) -> list[int]:
    """Return `count` seeds for `env.reset`, drawn from `rng`."""
    # Some simulators take only a signed 32-bit seed.
    return rng.integers(2**31, size=count).tolist()


def draw_key_data(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Return the raw data of an array of JAX keys with the given `shape`, drawn from `rng`."""
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)
