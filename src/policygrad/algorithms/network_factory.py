"""Creating an agent's learners, with a built-in network or a user's module."""

from collections import Counter
from dataclasses import replace
from typing import Any

import jax

from policygrad.errors import InputError
from policygrad.maths.action_critic import build_action_critic
from policygrad.maths.custom_distributions import CustomFamily
from policygrad.maths.custom_networks import CustomModule, CustomNetwork
from policygrad.maths.learner import Learner
from policygrad.networks.builder import (
    NetworkSpec,
    build_network,
    build_policy,
    create_log_std,
)
from policygrad.networks.distributions import Head
from policygrad.networks.initializers import Initializer
from policygrad.networks.models import Critic, Policy
from policygrad.networks.recurrent import RecurrentNetwork
from policygrad.settings.config import Config
from policygrad.spaces import Spaces


class NetworkFactory:
    """The `make` argument of `Algorithm.extras`. Each method returns a learner with new weights.

    A network has the config's `hidden_sizes` and `activation`, unless a `module` is given: an
    Equinox module, or a function from a random key to one. Policies and critics also have the
    config's `memory`, and read its `policy_inputs` or `critic_inputs`.
    """

    def __init__(self, spaces: Spaces, config: Config, initialize: Initializer, seed: int) -> None:
        self.spaces = spaces
        self.modules: list[CustomModule] = []
        self._config = config
        self._initialize = initialize
        self._seed = seed
        self._counts_by_role: Counter[str] = Counter()

    def critic(self, module: Any = None) -> Learner:
        """Return a learner whose network, or `module`, gives one value for each observation."""
        return Learner(Critic(self._create_network("critic", module, 1)))

    def action_critic(self, policy: Learner, hidden_sizes: tuple[int, ...]) -> Learner:
        """Return a learner of Q(s, a) for the actions of `policy`, with these `hidden_sizes`."""
        spec = replace(self._create_spec("critic"), hidden_sizes=tuple(hidden_sizes))
        return Learner(build_action_critic(spec, policy.network.head, self._initialize))

    def network(self, n_outputs: int, module: Any = None) -> Learner:
        """Return a learner whose network, or `module`, gives `n_outputs` numbers an observation."""
        return Learner(self._create_network("network", module, n_outputs))

    def policy(
        self, module: Any = None, distribution: Any = None, has_value: bool = False
    ) -> Learner:
        """Return a learner whose network gives a distribution of actions.

        Args:
            module: Replaces the built-in network.
            distribution: A class that replaces the Gaussian.
            has_value: Whether the network's last output is V(s).

        Raises:
            InputError: If `distribution` or `module` does not suit the env and the config.
        """
        actions = self.spaces.actions
        if distribution is not None and not actions.n_continuous:
            raise InputError("distribution is for continuous actions, and this env has none.")
        family = None if distribution is None else CustomFamily(distribution)
        head = Head.from_actions(actions, self._config.action_distribution, family)
        spec = self._create_spec("policy")
        initial_std = self._config.initial_std
        if module is None:
            return Learner(build_policy(spec, head, has_value, initial_std, self._initialize))
        log_std = create_log_std(head, initial_std)
        sizes = [head.n_outputs + has_value]
        if log_std is not None:
            sizes.append(sizes[0] + len(log_std))
        network, size = self._wrap_module("policy", module, spec, sizes)
        is_recurrent = isinstance(network, RecurrentNetwork)
        if spec.memory and spec.carry_name == "policy" and not is_recurrent:
            raise InputError(
                f"memory is {spec.memory!r}, but your policy is not recurrent. Give it an "
                "initial_carry() method and a carry to take and return, or leave memory out."
            )
        return Learner(Policy(network, log_std, head, has_value, has_std_outputs=size > sizes[0]))

    def _create_network(self, role: str, module: Any, output_size: int) -> Any:
        """Return the user's `module` as a network, or without one a built-in network."""
        spec = self._create_spec(role)
        if module is None:
            return build_network(spec, output_size, 1.0, self._initialize)
        return self._wrap_module(role, module, spec, [output_size])[0]

    def _create_spec(self, role: str) -> NetworkSpec:
        """Return the spec of the next network of `role`, with a unique `carry_name`."""
        spec = NetworkSpec.from_settings(dict(self._config), self.spaces, role)
        self._counts_by_role[role] += 1
        count = self._counts_by_role[role]
        return spec if count == 1 else replace(spec, carry_name=f"{role}{count}")

    def _wrap_module(
        self, role: str, module: Any, spec: NetworkSpec, output_sizes: list[int]
    ) -> tuple[CustomNetwork, int]:
        """Return the user's `module` as a network, and which of `output_sizes` it has."""
        if spec.selection.has_sets or (role == "policy" and self.spaces.actions.has_pointer):
            raise InputError(
                f"Your {role} is a custom network, and only the built-in ones read entity sets. "
                "Leave it out, or give the env's entities as a padded Box without entity_inputs."
            )
        # Built-in networks count too, so that a module's key does not depend on the others' kinds.
        key = jax.random.fold_in(jax.random.key(self._seed), self._counts_by_role.total() - 1)
        self.modules.append(CustomModule(role, module, key, self.spaces, spec.selection))
        return self.modules[-1].create_network(output_sizes, spec.carry_name)
