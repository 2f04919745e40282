"""Choosing the number of worker processes that step a run's envs."""

import os
import warnings
from collections.abc import Callable

from policygrad.backend.threads import count_cores
from policygrad.envs.source import EnvSource
from policygrad.envs.step_cost import StepCost, measure_step_cost
from policygrad.errors import InputError, PolicygradWarning
from policygrad.inference.actor import can_run_in_numpy
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.initial_state import create_state_template


def resolve_worker_count(
    n_workers: int | str, spec: AgentSpec, source: EnvSource, process_count: int
) -> int:
    """Return the number of workers in this process.

    Args:
        n_workers: The user's number, or "auto" to time the env.
        spec: The agent.
        source: The env.
        process_count: The processes that share the envs.

    Raises:
        InputError: If workers are requested for envs that only this process has.
    """
    if isinstance(n_workers, str):
        return estimate_worker_count(spec, source, process_count, lambda: measure_step_cost(source))
    if n_workers and source.runs_in_xla:
        hint = " Pass compiled=False for Gymnasium's env." if source.is_built_in_jax else ""
        message = f"{source.name} runs compiled, so workers have nothing to do.{hint}"
        warnings.warn(message, PolicygradWarning, stacklevel=7)
        return 0
    if n_workers and source.factory is None:
        raise InputError(
            "n_workers needs an env id or a function, to make envs in each worker; got an instance."
        )
    return n_workers


def estimate_worker_count(
    spec: AgentSpec, source: EnvSource, process_count: int, get_cost: Callable[[], StepCost]
) -> int:
    """Return the number of workers that should be fastest, which may be 0.

    Args:
        spec: The agent.
        source: The env.
        process_count: The processes that share the envs.
        get_cost: Returns the cost of a step. It is called only if the env can have workers.
    """
    if source.runs_in_xla or source.factory is None or os.name != "posix":
        return 0
    policy = create_state_template(spec).agent.policy.network
    can_workers_act = spec.config.frame_stack == 1 and can_run_in_numpy(policy)
    n_steps = spec.needs.n_steps if can_workers_act else None
    return get_cost().choose_worker_count(
        spec.config.n_envs // process_count, count_cores(), n_steps
    )
