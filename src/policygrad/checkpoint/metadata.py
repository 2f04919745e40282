"""A checkpoint's metadata, and reading and writing whole checkpoints. Field names are stored."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from policygrad import __version__
from policygrad.backend.placement import use_cpu_device
from policygrad.checkpoint.file_format import (
    FORMAT,
    create_corruption_error,
    describe_spaces,
    read_file,
    read_spaces,
    serialize_file,
)
from policygrad.checkpoint.files import write_atomically
from policygrad.checkpoint.tensor_names import find_custom_networks, get_named_arrays
from policygrad.envs.record import EnvRecord
from policygrad.spaces import MaskSource, Spaces
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.state import State

DISTRIBUTION = "modules/distribution"
ENV_PARAMS = "env_params"

Counter = Annotated[int, Field(ge=0, lt=2**63)]


class _Record(BaseModel):
    """An immutable model whose validator is built at its first use."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class RunRecord(_Record):
    """The progress of a run, which `Trainer.resume` continues."""

    goal: Counter = 0  # the timesteps at which the current `train` call ends
    asked: Counter | None = None  # the requested goal, if a target score has lowered `goal`
    seconds: float = 0.0
    evaluated_at: Counter = 0
    score: float | None = None  # that made this the best checkpoint
    n_workers: Counter | Literal["auto"] = 0
    monitor: dict[str, Any] = {}
    has_eval_env: bool = False
    eval_env: EnvRecord | None = None  # from format 3 on
    is_from_checkpoint: bool = False
    has_imitated: bool = False


class Metadata(_Record):
    """The JSON document of a checkpoint."""

    format: int
    version: str
    algorithm: str
    config: dict[str, Any]
    seed: Counter
    own_parts: list[str]  # the custom parts, which the user must pass again
    env: EnvRecord
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    masked: bool
    masks: MaskSource | None = None
    n_agents: Annotated[int, Field(ge=1, le=2**20)] = 1
    height_axes: list[int] | None = None  # of each array of an observation; 0 if it is no image
    timesteps: Counter
    episodes: Counter
    updates: Counter
    metrics: dict[str, int | float | None]  # None stands for NaN, which JSON lacks
    run: RunRecord
    crc32: int


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint that has been read and validated."""

    path: Path
    metadata: Metadata
    spaces: Spaces
    tensors: Mapping[str, np.ndarray]


def write_checkpoint(
    path: str | os.PathLike[str], spec: AgentSpec, state: State, env: EnvRecord, run: RunRecord
) -> None:
    """Write the result of `serialize_checkpoint` for `spec`, `state`, `env` and `run` to `path`."""
    write_atomically(path, serialize_checkpoint(spec, state, env, run))


def serialize_checkpoint(spec: AgentSpec, state: State, env: EnvRecord, run: RunRecord) -> bytes:
    """Return the bytes of a checkpoint.

    Args:
        spec: The agent.
        state: Its arrays and counters.
        env: The training env.
        run: The progress of the run.
    """
    train_state = state.unpack()
    tensors = get_named_arrays(train_state)
    for name, network in find_custom_networks(train_state).items():
        constants = enumerate(network.module.constants)
        tensors |= {f"modules/{name}/constants/{index}": array for index, array in constants}
        with use_cpu_device():
            tensors[f"modules/{name}/examples"] = network.module.compute_signature(network.weights)
    if spec.distribution_signature.size:
        tensors[DISTRIBUTION] = spec.distribution_signature
    tensors |= {f"envs/{index}": array for index, array in enumerate(state.get_env_arrays())}
    tensors |= {f"{ENV_PARAMS}/{index}": array for index, array in enumerate(env.changed_params)}
    metadata = partial(
        Metadata,
        format=FORMAT,
        version=__version__,
        algorithm=spec.algorithm.name,
        config=spec.get_settings(),
        seed=spec.seed,
        own_parts=spec.custom_part_names,
        env=env,
        timesteps=state.timesteps,
        episodes=state.episodes,
        updates=state.updates,
        metrics=dict(state.metrics),
        run=run,
        **describe_spaces(spec.spaces, tensors),
    )
    return serialize_file(lambda checksum: metadata(crc32=checksum).model_dump_json(), tensors)


def list_tensors(tensors: Mapping[str, np.ndarray], prefix: str) -> list[np.ndarray]:
    """Return the `tensors` named `prefix/0`, `prefix/1` and so on, in that order."""
    arrays = (tensors.get(f"{prefix}/{index}") for index in range(len(tensors)))
    return [array for array in arrays if array is not None]


def read_checkpoint(location: str | os.PathLike[str]) -> Checkpoint:
    """Return the checkpoint at `location`.

    Raises:
        InputError: If it is missing, damaged, or of a newer format.
    """
    file = read_file(location)
    try:
        metadata = Metadata.model_validate(file.document)
    except ValidationError as error:
        first = error.errors()[0]
        raise create_corruption_error(
            file.path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from None
    env = metadata.env.model_copy(update={"changed_params": list_tensors(file.tensors, ENV_PARAMS)})
    metadata = metadata.model_copy(update={"env": env})
    return Checkpoint(file.path, metadata, read_spaces(file), file.tensors)
