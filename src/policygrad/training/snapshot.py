"""The agent at one update, for prediction, evaluation and callbacks."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from policygrad.errors import InputError
from policygrad.inference.actor import Actor
from policygrad.training.state import State, get_critic


class Snapshot:
    """One state and its networks, each computed at its first use.

    Args:
        fetch_state: Returns the state.
        timesteps: Its step count.
        device: Runs a network that NumPy cannot.
    """

    def __init__(self, fetch_state: Callable[[], State], timesteps: int, device: Any) -> None:
        self.timesteps = timesteps
        self.device = device
        self._fetch_state = fetch_state

    @classmethod
    def from_state(cls, state: State, device: Any) -> Snapshot:
        """Return the snapshot of `state` on `device`."""
        return cls(lambda: state, state.timesteps, device)

    @cached_property
    def state(self) -> State:
        """The state."""
        return self._fetch_state()

    @cached_property
    def policy(self) -> Actor:
        """The policy behind its normaliser."""
        return self._create_actor(self.state.policy.on_host().network)

    @cached_property
    def critic(self) -> Actor:
        """The critic behind its normaliser. Without one, this raises an `InputError`."""
        critic = get_critic(self.state.unpack().agent)
        if critic is None:
            raise InputError("This agent has no critic. Train one that has, such as VPG or PPO.")
        return self._create_actor(critic)

    @cached_property
    def reward_scale(self) -> float:
        """The factor from the critic's values to the env's reward units."""
        return float(self.state.stats.on_host().reward_scale.scale)

    def _create_actor(self, model: Any) -> Actor:
        """Return `model` behind this state's normaliser."""
        return Actor(model, self.state.stats.on_host().normalizer, self.device)
