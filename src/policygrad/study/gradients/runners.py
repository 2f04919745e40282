"""The runners of the gradient lab, which collect batches and never update their policy."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from policygrad.algorithms import Algorithm
from policygrad.algorithms.vpg import VPG
from policygrad.checkpoint.file_format import locate_checkpoint
from policygrad.checkpoint.loader import INHERITED_KEYS, restore_spec
from policygrad.checkpoint.metadata import read_checkpoint
from policygrad.checkpoint.state_loader import restore_state
from policygrad.envs.reconstruction import find_stored_env
from policygrad.envs.source import find_env
from policygrad.settings.hardware import HardwareSettings
from policygrad.settings.resolve import get_explicit_values
from policygrad.study.gradients.estimators import UNBIASED_SETTINGS
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.custom_parts import CustomParts
from policygrad.training.options import RunOptions
from policygrad.training.run_spec import ResourceSharing
from policygrad.training.runner import Runner

# The two runners hold the same policy and objective, so they must agree on these settings.
SHARED_KEYS = ("gamma", *INHERITED_KEYS)
MAX_ENVS = 8


@contextlib.contextmanager
def open_runners(
    env: Any,
    *,
    env_kwargs: Mapping[str, Any] | None,
    checkpoint: str | os.PathLike[str] | None,
    max_episodes: int,
    overrides: Mapping[str, Any],
    seed: int,
    algorithm: Algorithm | None,
    algorithm_config: Mapping[str, Any] | None,
) -> Iterator[tuple[Runner, Runner | None]]:
    """Yield a VPG runner that has the policy to measure, and a runner for `algorithm` if given.

    Args:
        env: The env, as in `Trainer`.
        env_kwargs: Keyword arguments for the env's constructor.
        checkpoint: The checkpoint or run directory that has the policy, or None for a new policy.
        max_episodes: The number of episodes of the largest batch.
        overrides: Values for `SHARED_KEYS` that take priority over any others.
        seed: The seed of a new policy, and of the episodes.
        algorithm: Another algorithm to measure, or None.
        algorithm_config: Its settings. Those among `SHARED_KEYS` apply to both runners.
    """
    options = RunOptions(
        HardwareSettings.from_options("cpu", 1), sharing=ResourceSharing(has_one_core=True)
    )
    vpg = VPG()
    algorithm_values = {}
    if algorithm:
        algorithm_values = get_explicit_values(algorithm.config_class, algorithm_config)
        if algorithm.distribution:
            vpg.distribution = algorithm.distribution
    shared = {key: algorithm_values.pop(key) for key in SHARED_KEYS if key in algorithm_values}
    config = {
        "n_episodes": max_episodes,
        "n_envs": min(max_episodes, MAX_ENVS),
        **shared,
        **overrides,
        "bootstrap_time_limits": False,
    }
    if checkpoint is None:
        source = find_env(env, env_kwargs)
        values = get_explicit_values(vpg.config_class, UNBIASED_SETTINGS | config)
        n_envs = options.count_fixed_envs(source)
        spec = AgentSpec.create(vpg, values, {}, CustomParts(), source.spaces, seed, n_envs)
        loaded = None
    else:
        stored = read_checkpoint(locate_checkpoint(checkpoint))
        metadata = stored.metadata
        source = find_stored_env(metadata.env, env, env_kwargs, (), None, needs_wrappers=True)
        defaults = {"gamma": metadata.config["gamma"], "n_steps": None, "baseline": "learned"}
        n_envs = options.count_fixed_envs(source)
        spec = restore_spec(stored, vpg, defaults | config, CustomParts(), seed, n_envs, True)
        loaded = (restore_state(stored, spec, weights_only=True), metadata.env)

    with contextlib.ExitStack() as stack:
        vpg_runner = Runner(spec, options, lambda: source, loaded)
        stack.callback(vpg_runner.close)
        algorithm_runner = None
        if algorithm:
            fields = algorithm.config_class.model_fields
            inherited = {key: getattr(spec.config, key) for key in SHARED_KEYS if key in fields}
            if "warmup_steps" in fields:  # the lab's critics are fitted already
                inherited["warmup_steps"] = 0
            algorithm_spec = AgentSpec.create(
                algorithm, algorithm_values, inherited, CustomParts(), spec.spaces, seed
            )
            algorithm_runner = Runner(algorithm_spec, options, lambda: source)
            stack.callback(algorithm_runner.close)
        yield vpg_runner, algorithm_runner
