"""Everything about a run that is compiled in. Runs with equal specs share their programs."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from policygrad.algorithms.base import Needs
from policygrad.backend.placement import Placement
from policygrad.backend.workload import Workload
from policygrad.collectors.batch_spec import (
    BatchSpec,
    EpisodeBatchSpec,
    StepBatchSpec,
    create_batch_spec,
)
from policygrad.envs.jax.simulator import Simulator
from policygrad.envs.source import EnvSource
from policygrad.errors import InputError
from policygrad.maths.layout import BatchLayout
from policygrad.maths.products import compute_product
from policygrad.networks.arrays import Observation
from policygrad.networks.layers import Arithmetic
from policygrad.settings.hardware import HardwareSettings
from policygrad.spaces.inputs import LARGE_IMAGE_PIXEL_COUNT, Input, count_pixels
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.hyperparameters import Hyperparameters
from policygrad.training.initial_state import create_state_template
from policygrad.training.memory_estimate import (
    count_parameters,
    estimate_network_memory,
    estimate_replay_memory,
    estimate_step_memory,
)

# Work is counted in parameters × steps × passes; see `backend/workload.py`.
MAX_CHUNK_WORK = {"cpu": 2 * 10**9, "gpu": 5 * 10**11}
MAX_CHUNK_STEPS = {"cpu": 2**16, "gpu": 2**23}
MAX_GPU_CHUNK_SECONDS = 0.5
MAX_BLOCK_PIXELS = {"cpu": 2**20, "gpu": 2**26}
MAX_BLOCK_STEPS = {"cpu": 512, "gpu": 2**16}
# The entities and edges of a block. With attention, a row costs once more for each so many others.
MAX_BLOCK_ROWS = {"cpu": 2**12, "gpu": 2**20}
ATTENTION_ROWS = 32
# Below this much work in an update, passing half to another thread costs more than it saves.
MIN_SPLIT_WORK = 4 * 10**6
# The minimum work in one step of a group of compiled envs: for two groups, and for more, where
# smaller groups would slow a machine with two cores.
MIN_PAIR_WORK = 2**17
MIN_GROUP_WORK = 2**20
MAX_ENV_GROUPS = 8
# The minimum work of a gradient's parallel block. Each compiles separately, so there are few.
MIN_PARALLEL_BLOCK_WORK = 2**23
MAX_PARALLEL_BLOCKS = 8
# A pixel costs as much as this many parameters.
PIXEL_WORK = 200


@dataclass(frozen=True)
class ResourceSharing:
    """How a run shares its machine with others.

    Attributes:
        owner: Runs of the user's code share programs only if they have the same owner.
        has_one_core: Whether the run must not use further threads.
        n_runs: How many runs could train together under `vmap`.
        n_cores: The cores that all of those could use instead.
    """

    owner: object = None
    has_one_core: bool = False
    n_runs: int = 1
    n_cores: int = 2


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """An agent on an env and on devices, as far as its programs depend on them.

    Attributes:
        agent: Gives the code. Its seed and floats are arguments of the programs.
        owner: Stands for the algorithm, custom parts and env in comparisons. With None, programs
            are not shared, since a user's object can change and still equal itself.
        hyperparameters: The config without its floats.
        needs: What the algorithm asks for.
        inputs: The arrays of an observation.
        batch: What a collector gathers.
        simulator: The compiled env, or None for host envs.
        n_parameters: The size of the policy.
        window: The steps that a gradient flows back through; None for whole episodes.
        is_recurrent: Whether any network has a carry.
        workload: The estimated cost of an update.
        placement: The devices.
        n_runs: How many runs train together under `vmap`.
        has_one_core: Whether the run must not use further threads.
    """

    agent: AgentSpec = field(compare=False)
    owner: object
    hyperparameters: Hyperparameters = field(hash=False)
    needs: Needs
    inputs: tuple[Input, ...]
    batch: BatchSpec
    simulator: Simulator | None
    n_parameters: int
    window: int | None
    is_recurrent: bool
    workload: Workload
    placement: Placement
    n_runs: int
    has_one_core: bool

    @classmethod
    def create(
        cls,
        agent: AgentSpec,
        source: EnvSource,
        hardware: HardwareSettings,
        sharing: ResourceSharing,
    ) -> RunSpec:
        """Return the spec of `agent` on `source`, on the devices that `hardware` allows.

        It has fewer runs than `sharing` asks for if the device would not gain from them all.

        Raises:
            InputError: If the run does not fit in memory, or its envs do not divide among devices.
        """
        config = agent.config
        template = create_state_template(agent)
        policy = template.agent.policy.network
        inputs = source.spaces.observations.get_stacked_inputs(config.frame_stack)
        pass_count, minibatch_size = agent.algorithm.passes(config)
        simulator, env_bytes = _create_simulator(agent, source)
        memory = estimate_step_memory(
            config, source.spaces, template.carries, pass_count, env_bytes
        )
        batch = create_batch_spec(
            agent.needs, config, source.time_limit, source.spaces.n_agents, memory
        )
        window: int | None = config.memory_window if template.carries else 1
        if isinstance(batch, EpisodeBatchSpec):
            window = None if template.carries else 1
            if simulator and source.time_limit is None:
                simulator = replace(simulator, time_limit=batch.episode_cap)

        n_parameters = count_parameters(policy)
        workload = Workload.estimate(
            size=n_parameters * _guess_row_count(source) + PIXEL_WORK * count_pixels(inputs),
            n_steps=batch.typical_step_count,
            n_envs=batch.n_envs,
            n_passes=pass_count,
            minibatch_size=minibatch_size,
            window=min(window or batch.row_count, batch.typical_step_count // batch.n_envs),
        )
        is_gpu_faster = workload.is_faster_on_gpu(sharing.n_runs, sharing.n_cores)
        placement = Placement.choose(hardware, is_gpu_faster)
        _check_envs_divide(batch, placement, is_compiled=simulator is not None)

        batch = replace(batch, memory=replace(memory, device_bytes=placement.device_bytes))
        other_bytes = estimate_network_memory(policy, config.frame_stack)
        other_bytes["n_envs"] = 4 * env_bytes * batch.n_envs
        other_bytes |= estimate_replay_memory(template, agent.needs, batch)
        max_runs = batch.check_memory(other_bytes)
        # Half is left for activations, and for buffers of whole episodes to grow.
        n_runs = min(sharing.n_runs, max(max_runs // 2, 1)) if placement.kind == "gpu" else 1

        has_custom_env = source.compiled is not None and not source.is_built_in_jax
        has_custom_code = bool(agent.custom_part_names) or has_custom_env
        return cls(
            agent=agent,
            owner=sharing.owner if has_custom_code else (type(agent.algorithm), source.compiled),
            hyperparameters=Hyperparameters.from_config(config),
            needs=agent.needs,
            inputs=inputs,
            batch=batch,
            simulator=simulator,
            n_parameters=n_parameters,
            window=window,
            is_recurrent=bool(template.carries),
            workload=workload,
            placement=placement,
            n_runs=n_runs,
            has_one_core=sharing.has_one_core,
        )

    @property
    def arithmetic(self) -> Arithmetic:
        """How the layers are computed in training."""
        is_on_gpu = self.placement.kind == "gpu"
        return Arithmetic(compute_product, self.agent.config.precision, is_on_gpu)

    def create_layout(self, observation: Observation) -> BatchLayout:
        """Return how to divide the work on a rollout, given the sets in its `observation`."""
        kind = self.placement.kind
        image_count = MAX_BLOCK_PIXELS[kind] // max(count_pixels(self.inputs), 1) // self.n_runs
        max_steps = max(MAX_BLOCK_STEPS[kind] // self.n_runs, 256)
        block_size = int(np.clip(image_count, 16, max_steps))
        pairs = zip(self.inputs, observation, strict=True)
        row_count = sum(x.shape[-1] for part, x in pairs if part.kind == "presence")
        if self.agent.config.entity_encoder == "attention":
            row_count *= max(row_count // ATTENTION_ROWS, 1)
        if row_count:
            affordable_steps = max(MAX_BLOCK_ROWS[kind] // self.n_runs // row_count, 1)
            block_size = min(block_size, _floor_to_power_of_two(affordable_steps))
        return BatchLayout(
            block_size=block_size,
            parallel_blocks=self.parallel_block_count,
            mesh=self.placement.mesh,
            is_on_gpu=kind == "gpu",
        )

    @property
    def chunk_steps(self) -> int:
        """A power of two. At each multiple of it, a compiled run returns to Python."""
        kind = self.placement.kind
        workload = self.workload
        affordable_steps = MAX_CHUNK_WORK[kind] // (self.n_runs * workload.work_per_step)
        steps = min(MAX_CHUNK_STEPS[kind], max(1, affordable_steps))
        if kind == "gpu":
            steps_in_time = MAX_GPU_CHUNK_SECONDS * workload.n_steps / workload.min_gpu_seconds
            steps = min(steps, int(steps_in_time) + 1)
        return _floor_to_power_of_two(steps)

    @property
    def is_split(self) -> bool:
        """Whether the policy's and the critic's half of an update run on a thread each."""
        has_two_networks = self.needs.has_critic and not self.needs.shared_torso
        # Replayed steps serve a critic that the policy's half reads, so both would have to fit it.
        is_separable = has_two_networks and not self.needs.replay_steps
        return self._uses_threads and is_separable and self.workload.work >= MIN_SPLIT_WORK

    @property
    def is_fused(self) -> bool:
        """Whether one program takes many steps. Otherwise Python calls the stages of each."""
        return self.simulator is not None and not self.is_split and self.env_group_count == 1

    @property
    def env_group_count(self) -> int:
        """How many groups of compiled envs collect concurrently."""
        has_compiled_steps = self.simulator is not None and isinstance(self.batch, StepBatchSpec)
        # A group values its own steps, which it cannot do before the critic's carries are known.
        is_large = self.workload.work >= MIN_SPLIT_WORK and not self.is_recurrent
        if not (self._uses_threads and has_compiled_steps and is_large):
            return 1
        work = self.batch.n_envs * self.n_parameters
        count = max(min(work // MIN_PAIR_WORK, 2), min(work // MIN_GROUP_WORK, MAX_ENV_GROUPS), 1)
        return math.gcd(self.batch.n_envs, _floor_to_power_of_two(count))

    @property
    def _uses_threads(self) -> bool:
        """Whether work is split. Only its size decides how, so all core counts give one result."""
        is_one_cpu = self.placement.kind == "cpu" and self.placement.mesh is None
        return is_one_cpu and not self.has_one_core

    @property
    def parallel_block_count(self) -> int:
        """How many blocks of a minibatch XLA may run concurrently."""
        # XLA itself parallelises the products of one block of large images.
        if not self._uses_threads or count_pixels(self.inputs) >= LARGE_IMAGE_PIXEL_COUNT:
            return 1
        limit = MAX_PARALLEL_BLOCKS // (2 if self.is_split else 1)
        count = max(self.workload.minibatch_work // MIN_PARALLEL_BLOCK_WORK, 1)
        return _floor_to_power_of_two(min(count, limit))


def _create_simulator(agent: AgentSpec, source: EnvSource) -> tuple[Simulator | None, int]:
    """Return a compiled env's verified simulator, or None, and the bytes of one env state."""
    if source.compiled is None:
        return None, 0
    simulator = source.create_simulator(agent.config.frame_stack)
    simulator = replace(simulator, keeps_integers=agent.config.normalize_obs)
    if source.is_built_in_jax and not agent.signals:
        return simulator, 0
    return simulator, simulator.verify()


def _guess_row_count(source: EnvSource) -> int:
    """Return about how many times a network's weights are used for one observation of `source`."""
    return max(sum(each.typical_rows for each in source.spaces.observations.sets) // 2, 1)


def _check_envs_divide(batch: BatchSpec, placement: Placement, is_compiled: bool) -> None:
    """Raise an `InputError` unless each device or process gets equally many envs."""
    count = len(placement.devices) if is_compiled else placement.n_processes
    n_envs = batch.n_envs // batch.n_agents
    if n_envs % count:
        raise InputError(
            f"n_envs={n_envs} cannot be shared evenly among {count} "
            f"{'devices' if is_compiled else 'processes'}. Make it a multiple of {count}."
        )


def _floor_to_power_of_two(count: int) -> int:
    """Return the largest power of two that is at most `count`."""
    return 1 << (count.bit_length() - 1)
