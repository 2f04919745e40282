"""The parts that a user may supply instead of the built-in ones."""

from dataclasses import dataclass, fields
from typing import Any

from policygrad.algorithms.base import Algorithm
from policygrad.maths.optimizers import (
    OPTIMIZERS,
    CustomOptimizer,
    Optimizer,
    is_optimizer_instance,
)
from policygrad.settings.config import Config, UnusedSetting


@dataclass(frozen=True)
class CustomParts:
    """The `Trainer` arguments of the same names, each None by default."""

    policy: Any = None
    critic: Any = None
    optimizer: Any = None
    extra_loss: Any = None

    @property
    def names(self) -> list[str]:
        """The parts that the user has supplied."""
        return [field.name for field in fields(self) if getattr(self, field.name) is not None]

    def get_optimizer(self, config: Config) -> Optimizer:
        """Return the user's optimiser, or else the one that `config` names."""
        if self.optimizer is None:
            return OPTIMIZERS[config.optimizer]
        return CustomOptimizer(self.optimizer)

    def find_unused_settings(
        self, algorithm: Algorithm, config: Config
    ) -> dict[str, UnusedSetting]:
        """Return the settings that other ones of `config`, these parts or `algorithm` disable."""
        unused: dict[str, UnusedSetting] = {}
        needs = algorithm.needs(config)

        def allow_only_default(name: str, reason: str) -> None:
            unused[name] = UnusedSetting(reason, (type(config).model_fields[name].default,))

        has_built_in_critic = self.critic is None and needs.has_critic and not needs.shared_torso
        has_extras = type(algorithm).extras is not Algorithm.extras
        if self.policy is not None and not has_built_in_critic and not has_extras:
            reason = "all networks are custom"
            unused |= dict.fromkeys(("hidden_sizes", "activation"), UnusedSetting(reason))
            allow_only_default("layer_norm", reason)
            allow_only_default("input_spread", reason)
            allow_only_default("memory_size", reason)
        if not config.normalize_obs:
            allow_only_default("decorrelate_obs", "normalize_obs is off")
        if config.memory and not has_extras:
            allow_only_default("input_spread", "a recurrent network begins with its cell")
        if not config.memory:
            allow_only_default("memory_size", "memory is not set")
        if not (config.memory or {"policy", "critic"} & set(self.names) or has_extras):
            allow_only_default("memory_window", "memory is not set")
        if not needs.n_steps or needs.group_size:
            allow_only_default("memory_window", "gradients flow back through each whole episode")
            unused["stagger_episodes"] = UnusedSetting("batches hold whole episodes", (False, True))
        if needs.shared_torso:
            reason = "a shared torso has one learning rate, and vf_coef weights its losses"
            unused["vf_rate_factor"] = UnusedSetting(reason, (1.0,))
            reason = "a shared torso reads policy_inputs"
            unused["critic_inputs"] = UnusedSetting(reason, (None, config.policy_inputs))
        elif not (needs.has_critic or has_extras):
            allow_only_default("critic_inputs", "there is no critic")
        if algorithm.distribution is not None:
            unused["initial_std"] = UnusedSetting("the distribution is custom")
            unused["action_distribution"] = UnusedSetting("the distribution is custom")
        if self.optimizer is not None:
            unused["optimizer"] = UnusedSetting("the optimiser is custom")
        if is_optimizer_instance(self.optimizer):
            reason = "your optimiser has its own rate; pass a function of the rate instead"
            rate_names = "learning_rate", "vf_learning_rate", "q_learning_rate"
            unused |= dict.fromkeys(rate_names, UnusedSetting(reason))
            unused["vf_rate_factor"] = UnusedSetting(reason, (1.0,))
        return unused
