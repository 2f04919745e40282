"""Readable, dependable and fast policy-gradient reinforcement learning."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from policygrad.algorithms.a2c import A2C as A2C
    from policygrad.algorithms.a2c import A2CConfig as A2CConfig
    from policygrad.algorithms.base import Algorithm as Algorithm
    from policygrad.algorithms.base import Needs as Needs
    from policygrad.algorithms.epg import EPG as EPG
    from policygrad.algorithms.epg import EPGConfig as EPGConfig
    from policygrad.algorithms.ppo import PPO as PPO
    from policygrad.algorithms.ppo import PPOConfig as PPOConfig
    from policygrad.algorithms.reinforce import REINFORCE as REINFORCE
    from policygrad.algorithms.reinforce import REINFORCEConfig as REINFORCEConfig
    from policygrad.algorithms.trpo import TRPO as TRPO
    from policygrad.algorithms.trpo import TRPOConfig as TRPOConfig
    from policygrad.algorithms.vpg import VPG as VPG
    from policygrad.algorithms.vpg import VPGConfig as VPGConfig
    from policygrad.backend.distributed import join_processes as join_processes
    from policygrad.envs.check import check_env as check_env
    from policygrad.envs.jax import CompiledEnv as CompiledEnv
    from policygrad.envs.jax.gymnasium_wrapper import as_gymnasium as as_gymnasium
    from policygrad.envs.multi_agent.opponents import against_random as against_random
    from policygrad.errors import ClusterError as ClusterError
    from policygrad.errors import EnvError as EnvError
    from policygrad.errors import HealthWarning as HealthWarning
    from policygrad.errors import InputError as InputError
    from policygrad.errors import NonFiniteError as NonFiniteError
    from policygrad.errors import PolicygradError as PolicygradError
    from policygrad.errors import PolicygradWarning as PolicygradWarning
    from policygrad.errors import StorageError as StorageError
    from policygrad.export.frozen_policy import FrozenPolicy as FrozenPolicy
    from policygrad.export.frozen_policy import load_policy as load_policy
    from policygrad.maths.learner import Agent as Agent
    from policygrad.settings.config import Config as Config
    from policygrad.settings.monitor import MonitorConfig as MonitorConfig
    from policygrad.settings.schedule import Schedule as Schedule
    from policygrad.study.compare.api import compare as compare
    from policygrad.study.gradients.lab import measure_gradients as measure_gradients
    from policygrad.study.tuning.api import tune as tune
    from policygrad.trainer import Trainer as Trainer
    from policygrad.training.presets import tuned_presets as tuned_presets

# Names load on first use, so that `policygrad --help` and env workers need not import JAX.
_MODULES_BY_NAME = {
    "A2C": "algorithms.a2c",
    "A2CConfig": "algorithms.a2c",
    "Agent": "maths.learner",
    "Algorithm": "algorithms.base",
    "ClusterError": "errors",
    "CompiledEnv": "envs.jax",
    "Config": "settings.config",
    "EnvError": "errors",
    "FrozenPolicy": "export.frozen_policy",
    "HealthWarning": "errors",
    "MonitorConfig": "settings.monitor",
    "InputError": "errors",
    "Needs": "algorithms.base",
    "NonFiniteError": "errors",
    "PPO": "algorithms.ppo",
    "PPOConfig": "algorithms.ppo",
    "PolicygradError": "errors",
    "PolicygradWarning": "errors",
    "REINFORCE": "algorithms.reinforce",
    "REINFORCEConfig": "algorithms.reinforce",
    "Schedule": "settings.schedule",
    "StorageError": "errors",
    "EPG": "algorithms.epg",
    "EPGConfig": "algorithms.epg",
    "TRPO": "algorithms.trpo",
    "TRPOConfig": "algorithms.trpo",
    "Trainer": "trainer",
    "VPG": "algorithms.vpg",
    "VPGConfig": "algorithms.vpg",
    "against_random": "envs.multi_agent.opponents",
    "as_gymnasium": "envs.jax.gymnasium_wrapper",
    "check_env": "envs.check",
    "compare": "study.compare.api",
    "join_processes": "backend.distributed",
    "load_policy": "export.frozen_policy",
    "measure_gradients": "study.gradients.lab",
    "tune": "study.tuning.api",
    "tuned_presets": "training.presets",
}
__all__ = list(_MODULES_BY_NAME)
__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'policygrad' has no attribute {name!r}")
    return getattr(importlib.import_module(f"policygrad.{_MODULES_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
