"""The state that a run starts from."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from policygrad.algorithms.network_factory import NetworkFactory
from policygrad.backend.packing import Packed
from policygrad.backend.placement import use_cpu_device
from policygrad.collectors.replay import ReplayBuffer
from policygrad.collectors.running_stats import RunningStats
from policygrad.errors import InputError
from policygrad.maths.custom_networks import reject_shared_weights
from policygrad.maths.history import find_recurrent_networks
from policygrad.maths.learner import Agent, Learner, map_learners
from policygrad.maths.optimizers import CustomOptimizer
from policygrad.networks.arrays import Observation
from policygrad.networks.initializers import (
    create_orthogonal_initializer,
    create_template,
    initialize_as_template,
)
from policygrad.networks.models import Critic, Policy
from policygrad.normalization.normalizers import create_normalizer
from policygrad.random_streams import Stream, create_generator, draw_env_seeds, draw_key_data
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.state import REPLAY, State, TrainState


def create_initial_state(
    spec: AgentSpec, policy: Policy | None = None, critic: Critic | None = None
) -> TrainState:
    """Return the first state of `spec`. Networks are random unless `policy` or `critic` is set."""
    optimizer = spec.custom_parts.get_optimizer(spec.config)

    def create_optimizer_state(network: Any) -> Any:
        if not isinstance(optimizer, CustomOptimizer):
            # The built-in optimisers start from zeros, which saves a compilation.
            return jax.tree.map(np.zeros_like, _create_optimizer_template(optimizer, network))
        optimizer.verify(network)
        return jax.device_get(optimizer(1).init(network))

    agent = _create_agent(spec, create_optimizer_state, policy=policy, critic=critic)
    return _create_train_state(spec, agent)


def create_state_template(spec: AgentSpec) -> TrainState:
    """Return a state of `spec` whose large arrays have their shapes but take no memory."""
    optimizer = spec.custom_parts.get_optimizer(spec.config)
    agent = _create_agent(
        spec, lambda network: _create_optimizer_template(optimizer, network), is_template=True
    )
    return _create_train_state(spec, agent)


def resize_for_agents(spec: AgentSpec, state: State) -> State:
    """Return `state` for the number of agents in `spec`, without any episode history."""
    _, stats, carries, _ = create_state_template(spec)
    names = "unfinished", "steps_since_done", "recent", "latest", "info"
    return state.with_carries(carries).with_stats(**{name: getattr(stats, name) for name in names})


def clear_replay(spec: AgentSpec, state: State) -> State:
    """Return `state` with an empty replay buffer for `spec`, if its algorithm has one."""
    if not spec.needs.replay_steps:
        return state
    replay = Packed.from_tree(create_state_template(spec).replay)
    return replace(state, parts=state.parts | {REPLAY: replay})


def fit_replay_to_sets(spec: AgentSpec, state: State, observation: Observation) -> State:
    """Return `state`, with room in any replay buffer of `spec` for the sets in `observation`."""
    if REPLAY not in state.parts or not spec.spaces.observations.sets:
        return state
    replay = state.parts[REPLAY].on_host()
    fitted = replay.fit_to_sets(spec.spaces, observation)
    if fitted is replay:
        return state
    return replace(state, parts=state.parts | {REPLAY: Packed.from_tree(fitted)})


def _create_agent(
    spec: AgentSpec,
    create_optimizer_state: Callable[[Any], Any],
    is_template: bool = False,
    policy: Policy | None = None,
    critic: Critic | None = None,
) -> Agent:
    """Return the learners and extras. A given network replaces one that is still drawn."""
    needs = spec.needs
    custom_parts = spec.custom_parts
    rng = create_generator(spec.seed, Stream.WEIGHTS)
    initialize = initialize_as_template if is_template else create_orthogonal_initializer(rng)
    (module_seed,) = draw_env_seeds(rng, 1)
    make = NetworkFactory(spec.spaces, spec.config, initialize, module_seed)
    with use_cpu_device() if spec.custom_part_names else contextlib.nullcontext():
        learner = make.policy(custom_parts.policy, spec.algorithm.distribution, needs.shared_torso)
        agent = Agent(learner if policy is None else Learner(policy))
        if needs.has_critic and not needs.shared_torso:
            learner = make.critic(custom_parts.critic)
            agent = agent._replace(critic=learner if critic is None else Learner(critic))
        extras = spec.algorithm.extras(spec.config, agent, make)
        agent = agent._replace(extras={name: _as_arrays(name, x) for name, x in extras.items()})
        if not is_template and policy is None:  # a checkpoint's weights are separate already
            reject_shared_weights(make.modules)
        return map_learners(lambda x: Learner(x.network, create_optimizer_state(x.network)), agent)


def _create_train_state(spec: AgentSpec, agent: Agent) -> TrainState:
    """Return `agent` with empty statistics, zero carries and any empty replay buffer."""
    config = spec.config
    inputs = spec.spaces.observations.get_stacked_inputs(config.frame_stack)
    column_count = config.n_envs * spec.spaces.n_agents
    stats = RunningStats.create(
        normalizer=create_normalizer(inputs, config.normalize_obs, config.decorrelate_obs),
        n_envs=column_count,
        key_data=draw_key_data(create_generator(spec.seed, Stream.UPDATES)),
        tracked=config.tracked_info,
        has_agents=spec.spaces.n_agents > 1,
    )
    networks = find_recurrent_networks(agent).items()
    carries: Any = {name: create_template((column_count, x.carry_size)) for name, x in networks}
    replay = None
    needs = spec.needs
    if needs.replay_steps and needs.n_steps:
        slot_count = -(-needs.replay_steps // (needs.n_steps * column_count))
        shape = slot_count, needs.n_steps, column_count
        replay = ReplayBuffer.create_empty(
            shape, spec.spaces, inputs, stats.normalizer, carries, needs.signals
        )
    return TrainState(agent, stats, carries, replay)


def _as_arrays(name: Any, extra: Any) -> Any:
    """Return an algorithm's extra as a pytree of finite arrays, or raise an `InputError`."""

    def convert(x: Any) -> np.ndarray:
        array = np.asarray(x)
        if array.dtype.kind not in "biufc" or not np.isfinite(array).all():
            raise TypeError
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)

    with contextlib.suppress(TypeError):
        if str(name).isidentifier() and jax.tree.leaves(extra):
            return jax.tree.map(convert, extra)
    raise InputError(
        f"extras[{name!r}] must be a learner from `make`, or finite numbers and arrays, and its "
        "name must be an identifier. Random keys come from the `key` of `update`."
    )


def _create_optimizer_template(optimizer: Any, network: Any) -> Any:
    """Return a template of the state that `optimizer` has for `network`."""
    try:
        shapes = jax.eval_shape(lambda x: optimizer(np.float32(1)).init(x), network)
    except Exception:
        if isinstance(optimizer, CustomOptimizer):
            optimizer.verify(network)  # which raises a clearer error
        raise
    return jax.tree.map(lambda x: create_template(x.shape, x.dtype), shapes)
