"""The adapter of compiled envs."""

import inspect
from collections.abc import Sequence
from typing import Any, override

from policygrad.envs.jax import CompiledEnv
from policygrad.envs.jax.gymnasium_wrapper import as_gymnasium
from policygrad.envs.protocol import EnvAdapter, EnvDescription, FirstStep
from policygrad.envs.vector.batch import EnvBatch
from policygrad.envs.vector.local import LocalEnvs
from policygrad.spaces import Spaces


class JaxAdapter(EnvAdapter):
    """The adapter of a `CompiledEnv`."""

    is_stateless = True
    # Only rule-based policies and teachers step it on the host, where each copy compiles again.
    max_parallel_episodes = 1

    @override
    def accepts(self, env: Any) -> bool:
        return isinstance(env, CompiledEnv) and not has_old_gym_api(env)

    @override
    def describe(self, env: Any) -> EnvDescription:
        return EnvDescription(
            name=getattr(env, "name", type(env).__name__),
            observation_space=env.observation_space,
            action_space=env.action_space,
            time_limit=getattr(env, "max_episode_steps", None),
            config_defaults=getattr(env, "config_defaults", {}),
            compiled=env,
        )

    @override
    def reset(self, env: Any) -> FirstStep:
        """Skip the reset: `Simulator.verify` traces it, which is faster than running it."""
        return FirstStep(observation=None, has_mask=hasattr(env, "action_mask"))

    @override
    def create_batch(
        self, name: str, spaces: Spaces, step_limit: int | None, envs: Sequence[Any], is_owner: bool
    ) -> EnvBatch:
        return LocalEnvs(name, spaces, step_limit, list(map(as_gymnasium, envs)), is_owner=True)


def has_old_gym_api(env: Any) -> bool:
    """Return whether `env` has the old Gym's API, whose `step` takes only the action."""
    if any(base.__module__.partition(".")[0] == "gym" for base in type(env).__mro__):
        return True
    try:
        (parameter,) = inspect.signature(env.step).parameters.values()
    except AttributeError, TypeError, ValueError:
        return False
    return hasattr(env, "action_space") and parameter.kind != parameter.VAR_POSITIONAL
