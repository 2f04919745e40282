"""One interface for PettingZoo's parallel and turn-based (AEC) APIs."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from policygrad.envs.layers import get_layers
from policygrad.errors import InputError
from policygrad.spaces import MASK_KEYS


class AgentTimeStep(NamedTuple):
    """What one agent receives when it has a turn, or when its episode ends."""

    agent: Any
    observation: Any
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    info: Mapping[str, Any] = {}

    @property
    def done(self) -> bool:
        """Whether the agent's episode has ended."""
        return self.terminated or self.truncated


def is_turn_based(env: Any) -> bool:
    """Return whether the PettingZoo `env` has the turn-based (AEC) API."""
    return hasattr(type(env), "agent_iter")


def get_agent_spaces(env: Any) -> tuple[list[Any], Any, Any]:
    """Return the agent ids of `env`, and the observation and action spaces that they share.

    Raises:
        InputError: If `env` has no `possible_agents`, or their spaces differ.
    """
    agents = list(getattr(env, "possible_agents", ()))
    if not agents:
        raise InputError("policygrad needs to know all agents that may come. Set possible_agents.")
    for role in "observation_space", "action_space":
        first, *others = map(getattr(env, role), agents)
        for agent, space in zip(agents[1:], others, strict=True):
            if space != first:
                raise InputError(
                    f"All agents share one policy, but the {role} of {agent} is {space!s:.200}, "
                    f"and that of {agents[0]} is {first!s:.200}. Make them alike, as SuperSuit's "
                    "pad_observations_v0 and pad_action_space_v0 do."
                )
    return agents, env.observation_space(agents[0]), env.action_space(agents[0])


class PettingZooGame:
    """One env of either API. The masks from an `action_masks` method are added to each `info`."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._is_turn_based = is_turn_based(env)
        methods = (getattr(layer, "action_masks", None) for layer in get_layers(env))
        self._get_masks: Callable[[], Any] | None = next(filter(callable, methods), None)

    def reset(self, seed: int | None) -> list[AgentTimeStep]:
        """Start a game with `seed`, and return the time steps of the agents that have a turn."""
        result = self._env.reset(seed=seed)
        if self._is_turn_based:
            return self._add_masks(list(self._iterate_until_turn()))
        _check_parallel_result(result, "reset", ("observations", "infos"))
        observations, infos = result
        time_steps = [
            AgentTimeStep(agent, observations.get(agent), info=infos.get(agent, {}))
            for agent in self._env.agents
        ]
        return self._add_masks(time_steps)

    def step(self, actions: Mapping[Any, Any]) -> list[AgentTimeStep]:
        """Apply `actions`, by agent id. Return the time steps of agents that end or move next."""
        env = self._env
        if self._is_turn_based:
            env.step(*actions.values())
            return self._add_masks(list(self._iterate_until_turn()))
        result = env.step(dict(actions))
        fields = ("observations", "rewards", "terminations", "truncations", "infos")
        _check_parallel_result(result, "step", fields)
        observations, rewards, terminations, truncations, infos = result
        live_agents = dict.fromkeys(env.agents)
        time_steps = []
        for agent in {**actions, **live_agents}:
            truncated = bool(truncations.get(agent))
            has_left = agent not in live_agents and not truncated
            terminated = bool(terminations.get(agent)) or has_left
            reward = rewards.get(agent, 0.0)
            info = infos.get(agent, {})
            time_steps.append(
                AgentTimeStep(agent, observations.get(agent), reward, terminated, truncated, info)
            )
        return self._add_masks(time_steps)

    def _iterate_until_turn(self) -> Iterator[AgentTimeStep]:
        """Yield the time steps of an AEC env's finished agents, then of the next to move."""
        env = self._env
        finished_agents = set()
        while env.agents:
            time_step = AgentTimeStep(env.agent_selection, *env.last())
            if time_step.agent in finished_agents and time_step.done:
                raise InputError(
                    f"{time_step.agent!r} has ended, but stays in env.agents after step(None). "
                    "Begin step with: if self.terminations[agent] or self.truncations[agent]: "
                    "return self._was_dead_step(action)"
                )
            yield time_step
            if not time_step.done:
                return
            finished_agents.add(time_step.agent)
            env.step(None)

    def _add_masks(self, time_steps: list[AgentTimeStep]) -> list[AgentTimeStep]:
        """Return `time_steps` with the env's mask in the `info` of each agent that has a turn."""
        if self._get_masks is None or all(time_step.done for time_step in time_steps):
            return time_steps
        masks = self._get_masks()

        def add_mask(time_step: AgentTimeStep) -> AgentTimeStep:
            is_by_agent = isinstance(masks, Mapping) and time_step.agent in masks
            mask = masks[time_step.agent] if is_by_agent else masks
            return time_step._replace(info={**time_step.info, MASK_KEYS[0]: mask})

        return [time_step if time_step.done else add_mask(time_step) for time_step in time_steps]


def _check_parallel_result(result: Any, method: str, fields: tuple[str, ...]) -> None:
    """Raise `InputError` unless the `result` of `method` has one dict for each of `fields`."""
    has_fields = isinstance(result, tuple | list) and len(result) == len(fields)
    if not (has_fields and all(isinstance(value, Mapping) for value in result)):
        raise InputError(
            f"{method} should return ({', '.join(fields)}), each a dict by agent id; "
            f"got {result!r:.80}"
        )
