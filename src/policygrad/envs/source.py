"""`find_env`, which turns every accepted form of an env into an `EnvSource`."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from gymnasium.envs.registration import EnvSpec

from policygrad.envs.adapters import find_adapter
from policygrad.envs.calls import CallLog
from policygrad.envs.factory import EnvFactory, Wrapper, find_env_creator, make_all
from policygrad.envs.jax import params
from policygrad.envs.jax.built_in import find_jax_implementation
from policygrad.envs.jax.simulator import Simulator
from policygrad.envs.layers import get_layers
from policygrad.envs.protocol import EnvAdapter
from policygrad.envs.validation import remove_mission, validate_env
from policygrad.envs.vector.batch import EnvBatch
from policygrad.envs.vector.errors import EnvCopyError, create_env_error
from policygrad.envs.vector.stacking import StackedEnvs
from policygrad.envs.vector.workers import WorkerEnvs
from policygrad.envs.wrappers import WrapperStack
from policygrad.errors import InputError
from policygrad.random_streams import INTERNAL_KEY_IMPL, USER_KEY_IMPL
from policygrad.spaces import Spaces

# In the envs and wrappers of these packages, an episode depends only on its seed.
BUILT_IN_PACKAGES = ("gymnasium", "ale_py", "policygrad", "pgx")


@dataclass(frozen=True)
class EnvSource:
    """A validated env of any kind, from which batches of copies can be created.

    Attributes:
        name: The env's name in messages and stored records.
        spaces: Its observation and action spaces, and its source of masks.
        time_limit: The maximum episode length, if the env has one.
        adapter: The adapter of the env's API.
        factory: Creates a new env for each copy. If it is None, `env` is the only copy.
        env: The env object in the adapter's API, if there is no `factory`.
        compiled: The `CompiledEnv` for training inside XLA, if there is one.
        agent_ids: The agents of a game, in slot order.
        env_count: The size of a vector env.
        env_id: The string that the user passed as the env, if any.
        creator: The registration, class or function that the user's env refers to, if any.
        kwargs: The user's `env_kwargs`.
        spec: Gymnasium's registration, if there is one.
        wrappers: The env's wrappers, and the behaviour of each.
        is_built_in: Whether all of its layers are from `BUILT_IN_PACKAGES`.
        config_defaults: Settings that suit this env better than the algorithm's defaults.
        initial_params_checksum: The checksum of a compiled env's `env_params`, before any change.
        calls: The `call_envs` calls made during training.
    """

    name: str
    spaces: Spaces
    time_limit: int | None
    adapter: EnvAdapter
    factory: EnvFactory | None = None
    env: Any = None
    compiled: Any = None
    agent_ids: tuple[Any, ...] = ()
    env_count: int | None = None
    env_id: str | None = None
    creator: Any = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    spec: EnvSpec | None = None
    wrappers: WrapperStack = field(default_factory=WrapperStack)
    is_built_in: bool = False
    config_defaults: dict[str, Any] = field(default_factory=dict)
    initial_params_checksum: int | None = None
    calls: CallLog = field(default_factory=CallLog)

    @property
    def instance(self) -> Any:
        """The user's env object if it is stateful, so that only one batch at a time can use it."""
        return None if self.adapter.is_stateless else self.env

    @property
    def fixed_size(self) -> int | None:
        """The number of envs if the user created them, or None if any number can be created."""
        return None if self.instance is None else self.env_count or 1

    @property
    def is_built_in_jax(self) -> bool:
        """Whether `compiled` is policygrad's JAX implementation of a Gymnasium env."""
        return self.compiled is not None and self.factory is not None

    @property
    def runs_in_xla(self) -> bool:
        """Whether XLA steps the env in training, so that worker processes do not apply."""
        return self.compiled is not None or self.adapter.is_stateless

    def shares_instance_with(self, env: Any) -> bool:
        """Return whether stepping `env`, in any API, would disturb this source's instance."""
        return self.instance is not None and get_layers(self.instance)[-1] is get_layers(env)[-1]

    def with_late_masks(self) -> EnvSource:
        """Return a copy that reads an action mask from the `info` of any step that has one."""
        return replace(self, spaces=replace(self.spaces, mask_source="steps"))

    def with_signals(self, names: tuple[str, ...]) -> EnvSource:
        """Return a copy whose batches record the `info` keys in `names` at each step."""
        return replace(self, spaces=replace(self.spaces, signals=names))

    def adapt_to_agent(self, agent: Spaces) -> EnvSource:
        """Return a copy with the image axes and mask source of `agent`, a trained agent's spaces.

        Raises:
            InputError: If the agent cannot act in this env.
        """
        difference = agent.find_mismatch(self.spaces)
        if difference:
            raise InputError(f"{self.name} does not fit this agent: {difference}.")
        return replace(self, spaces=self.spaces.adapt_to_agent(agent))

    def create_simulator(self, frame_stack: int = 1) -> Simulator:
        """Return the simulator of `compiled`, with `frame_stack` stacked observations."""
        return Simulator(
            name=self.name,
            env=self.compiled,
            spaces=self.spaces,
            time_limit=self.time_limit,
            frame_stack=frame_stack,
            key_impl=INTERNAL_KEY_IMPL if self.is_built_in_jax else USER_KEY_IMPL,
        )

    def open_batch(
        self, size: int, frame_stack: int = 1, n_workers: int = 0, episode_cap: int | None = None
    ) -> EnvBatch:
        """Return a batch that the host steps. It uses the Gymnasium env wherever there is one.

        Args:
            size: The number of copies. A user's instance has its `fixed_size` instead.
            frame_stack: The number of stacked observations.
            n_workers: The number of worker processes, or 0 to step the envs in this process.
            episode_cap: The length at which a game is truncated. Only its batch can do that,
                because it must report the moves that still wait for a reward. `EpisodePlayer`
                truncates other envs.
        """
        step_limit = episode_cap if self.agent_ids else self.time_limit
        create_batch = partial(self.adapter.create_batch, self.name, self.spaces, step_limit)
        envs: EnvBatch
        if self.factory is None:
            copy_count = size if self.adapter.is_stateless else 1
            envs = create_batch([self.env] * copy_count, is_owner=False)
        elif n_workers and self.adapter.worker_batch_class:
            envs = WorkerEnvs(
                batch_class=self.adapter.worker_batch_class,
                name=self.name,
                spaces=self.spaces,
                time_limit=step_limit,
                factory=self.factory,
                n_envs=size,
                n_workers=min(n_workers, size),
            )
        else:
            envs = create_batch(make_all(self.factory, size), is_owner=True)
            envs.shared_arguments = self.factory.get_shared_arguments()
        if frame_stack > 1:
            envs = StackedEnvs(envs, frame_stack)
        self.replay_calls(envs)
        return envs

    def replay_calls(self, envs: EnvBatch) -> None:
        """Apply the `call_envs` calls that `envs`, a batch of this source, has not received yet."""
        if self.factory:
            self.calls.replay(envs)


def find_env(
    env: Any,
    kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] = (),
    compiled: bool | None = None,
) -> EnvSource:
    """Create an env once, validate it, and return its description.

    Args:
        env: An env in any form that `Trainer` accepts.
        kwargs: Arguments for the env's constructor.
        wrappers: Functions to apply to the env, in order.
        compiled: True to require a compiled env, False to step it on the host, and None to use a
            built-in JAX implementation if there is one.

    Raises:
        InputError: If the env or its configuration is not supported.
        EnvError: If creating or resetting the env raises an exception.
    """
    if isinstance(env, EnvSource):
        return env
    kwargs = dict(kwargs or {})
    wrappers = (wrappers,) if callable(wrappers) else tuple(wrappers)
    creator = find_env_creator(env) if isinstance(env, str) else env
    if is_factory(creator):
        name = env if isinstance(env, str) else getattr(creator, "__name__", "the env")
        is_named = isinstance(env, str) or (bool(kwargs or wrappers) and name.isidentifier())
        source = _describe_factory(EnvFactory(name, creator, kwargs, wrappers), is_named, compiled)
    elif kwargs:
        raise InputError("env_kwargs needs an env id, class or function, not an env already made.")
    else:
        wrapped = EnvFactory("the env", lambda: creator, {}, wrappers)() if wrappers else creator
        source = _describe_env(*find_adapter(wrapped))
    if compiled and source.compiled is None:
        raise InputError(
            f"{source.name} has no JAX implementation with these arguments and wrappers. "
            "Remove compiled=True."
        )
    if compiled is False and source.compiled is not None:
        raise InputError(f"{source.name} exists only as a compiled env. Remove compiled=False.")
    return replace(
        source,
        env_id=env if isinstance(env, str) else None,
        creator=creator if is_factory(creator) else None,
        kwargs=kwargs,
        wrappers=replace(source.wrappers, user_functions=wrappers),
    )


def is_factory(env: Any) -> bool:
    """Return whether `env` is a registration, class or function that makes envs."""
    return isinstance(env, EnvSpec | type) or (callable(env) and not hasattr(env, "step"))


def _describe_factory(factory: EnvFactory, is_named: bool, compiled: bool | None) -> EnvSource:
    """Describe the env that `factory` creates. If `is_named`, it takes the factory's name."""
    adapter, env = find_adapter(factory())
    describe = partial(_describe_env, adapter, env, factory.name if is_named else None)
    if adapter.worker_batch_class is None:  # one such env serves the whole batch
        return describe()
    with contextlib.closing(env):
        source = describe(is_disposable=True)
        jax_env = None
        if compiled is not False:
            jax_env = find_jax_implementation(factory, env, source.time_limit)
    return replace(source, factory=replace(factory, name=source.name), env=None, compiled=jax_env)


def _describe_env(
    adapter: EnvAdapter, env: Any, name: str | None = None, is_disposable: bool = False
) -> EnvSource:
    """Reset and validate `env`, and probe its wrappers, in the same way for every adapter.

    `is_disposable` says that nothing else will use `env`, so a probe may change its state.
    """
    description = adapter.describe(env)
    name = name or description.name
    observation_space = remove_mission(description.observation_space, name)
    create_spaces = partial(Spaces.create, observation_space, description.action_space)
    create_spaces(masked=False)  # rejects an unsupported space before the env is reset
    try:
        observation, has_mask = adapter.reset(env)
    except Exception as error:
        problem = EnvCopyError.from_exception(0, error).problem
        raise create_env_error(name, None, "in reset()", problem) from error
    spaces = create_spaces(has_mask, observation, len(description.agent_ids) or 1)
    with adapter.open_layers(env) as layers:
        wrappers = WrapperStack.from_layers(layers, is_disposable)
        validate_env(name, spaces, layers, wrappers)
        packages = {type(layer).__module__.partition(".")[0] for layer in layers}
    source = EnvSource(
        name=name,
        spaces=spaces,
        time_limit=description.time_limit,
        adapter=adapter,
        env=env,
        compiled=description.compiled,
        agent_ids=description.agent_ids,
        env_count=description.env_count,
        spec=description.spec,
        wrappers=wrappers,
        is_built_in=packages <= set(BUILT_IN_PACKAGES),
        config_defaults=description.config_defaults,
    )
    if source.compiled is not None:
        source.create_simulator().verify()
    if hasattr(source.compiled, params.ATTRIBUTE_NAME):
        source = replace(source, initial_params_checksum=params.compute_checksum(source.compiled))
    return source
