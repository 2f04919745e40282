"""Small envs, configs and helper functions that several test directories share."""

import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import psutil
from gymnasium import spaces

from policygrad import Algorithm, Config
from policygrad.maths.rollout import Rollout
from policygrad.networks.builder import NetworkSpec, build_network
from policygrad.networks.initializers import create_orthogonal_initializer
from policygrad.spaces.inputs import InputSelection

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
DATA = ROOT / "tests" / "data"
ALGORITHMS = ("reinforce", "vpg", "a2c", "ppo", "trpo", "epg")
WITH_CRITIC = ALGORITHMS[1:]
COLLECTORS = ("compiled", "gymnasium")
NO_NORMALIZATION = {"normalize_obs": False, "normalize_rewards": False}
SMALL_BATCHES = {
    "reinforce": {"n_episodes": 8},
    "vpg": {"steps_per_batch": 64, "vf_steps": 4},
    "a2c": {"n_steps": 16},
    "ppo": {"n_steps": 16, "n_epochs": 2, "batch_size": 32},
    "trpo": {"n_steps": 16, "vf_steps": 4},
    "epg": {
        "n_steps": 16,
        "replay_steps": 256,
        "replay_factor": 2,
        "q_hidden_sizes": [16],
        "warmup_steps": 0,
    },
}


def create_small_config(algorithm, **overrides):
    """Return small batches and networks, which train as one program and so compile fastest."""
    return {"hidden_sizes": [8], "n_envs": 4, **SMALL_BATCHES[algorithm], **overrides}


class Scripted:
    """A compiled env whose observation and reward are functions of the step count and action.

    The functions receive `xp`, which is NumPy or `jax.numpy`. `make` gives the Gymnasium form.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, observe=None, reward=None, length=None, time_limit=None):
        self.observe = observe or (lambda xp, time: 1.0)
        self.reward = reward or (lambda xp, time, action: 1.0)
        self.length = length
        self.max_episode_steps = time_limit

    def reset(self, key, xp=jnp):
        return xp.int32(0), self._get_observation(xp, 0)

    def step(self, key, time, action, xp=jnp):
        terminated = self.length is not None and time + 1 >= self.length
        observation = self._get_observation(xp, time + 1)
        return time + 1, observation, self.reward(xp, time, action), terminated, False

    def _get_observation(self, xp, time):
        return xp.asarray([self.observe(xp, time)], xp.float32)

    def get_env(self, collector):
        """Return the `env` argument that trains on `collector`, one of `COLLECTORS`."""
        return self if collector == "compiled" else self.make

    def make(self):
        env = _OnHost(self)
        limit = self.max_episode_steps
        return gym.wrappers.TimeLimit(env, limit) if limit else env


class _OnHost(gym.Env):
    """The Gymnasium form of a `Scripted` env."""

    def __init__(self, script):
        self.script = script
        self.observation_space = script.observation_space
        self.action_space = script.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, observation = self.script.reset(None, np)
        return observation, {}

    def step(self, action):
        self.time, *results = self.script.step(None, self.time, action, np)
        return *results, {}


class Sampled(gym.Env):
    """Observes random members of any space, and asserts that each action is in the action space."""

    def __init__(self, observation_space, action_space, length=5):
        self.observation_space = observation_space
        self.action_space = action_space
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        self.time += 1
        reward = self.np_random.normal()
        return self.observation_space.sample(), reward, self.time >= self.length, False, {}


class Spy(Algorithm):
    """Learns nothing, and records each rollout that it receives."""

    name = "spy"

    class config_class(Config):
        n_steps: int | None = None
        n_episodes: int | None = None

    def __init__(self):
        self.rollouts = []

    def update(self, config, agent, rollout, key):
        jax.debug.callback(self._record, rollout)
        return agent, {}

    def _record(self, rollout):
        self.rollouts.append(jax.tree.map(np.array, rollout))


def create_rollout(reward, terminated=None, truncated=None, lengths=None, **fields):
    """Return a `Rollout` from [time, env] lists, or from one env's flat lists."""

    def to_columns(values, dtype):
        array = np.asarray(values, dtype)
        return jnp.asarray(array[:, None] if array.ndim == 1 else array)

    reward = to_columns(reward, np.float32)
    no_flags = jnp.zeros(reward.shape, bool)
    observation = (jnp.zeros((*reward.shape, 1)),)
    return Rollout(
        observation=observation,
        mask=None,
        action=jnp.zeros((*reward.shape, 1), jnp.int32),
        reward=reward,
        terminated=no_flags if terminated is None else to_columns(terminated, bool),
        truncated=no_flags if truncated is None else to_columns(truncated, bool),
        next_observation=observation,
        lengths=None if lengths is None else jnp.asarray(lengths, jnp.int32),
        **{name: to_columns(values, np.float32) for name, values in fields.items()},
    )


def create_network(inputs, hidden_sizes, output_size, **settings):
    """Return a seeded, built-in tanh network on all of `inputs`."""
    selection = InputSelection.select_all(tuple(inputs))
    spec = NetworkSpec(
        selection=selection, hidden_sizes=hidden_sizes, activation="tanh", **settings
    )
    initialize = create_orthogonal_initializer(np.random.default_rng(0))
    return build_network(spec, output_size, 1.0, initialize)


def create_wrapped_vector_env(make_env, size, autoreset_mode):
    """Return a vector env behind a wrapper, so that it is stepped through its own interface."""
    envs = gym.vector.SyncVectorEnv([make_env] * size, autoreset_mode=autoreset_mode)
    return gym.vector.VectorWrapper(envs)


def get_network_weights(source):
    """Return the weights of a trainer or a dict, without the normaliser's statistics."""
    weights = source if isinstance(source, dict) else source.weights
    return {name: array for name, array in weights.items() if not name.startswith("tally/")}


def have_same_weights(first, second):
    """Return whether two trainers or dicts have the same network weights, bit for bit."""
    first, second = map(get_network_weights, (first, second))
    if first.keys() != second.keys():
        return False
    return all(first[name].tobytes() == second[name].tobytes() for name in first)


def has_finite_weights(trainer):
    return all(np.isfinite(array).all() for array in trainer.weights.values())


def compute_max_difference(first, second):
    """Return the largest absolute difference between the weights of two trainers or dicts."""
    first, second = map(get_network_weights, (first, second))
    return max(np.abs(first[name] - second[name]).max(initial=0) for name in first)


def run_python(directory, code, timeout=180):
    """Run `code` in a new process in `directory`, and return the completed process."""
    script = directory / "script.py"
    script.write_text(textwrap.dedent(code))
    result = subprocess.run(
        [sys.executable, script], cwd=directory, capture_output=True, text=True, timeout=timeout
    )
    assert result.returncode == 0, result.stderr
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def get_listening_addresses(pid):
    """Return the IP addresses on which the process `pid` listens."""
    connections = psutil.Process(pid).net_connections("inet")
    listening = [each for each in connections if each.status == psutil.CONN_LISTEN]
    return {each.laddr.ip.removeprefix("::ffff:") for each in listening}


def trace_chunk_program(trainer):
    """Return the traced program that collects and learns on a compiled env."""
    executor = trainer.runner.open().executor
    state = trainer.runner.state
    inputs = [], executor.table, (state.parts, state.envs[0]), np.int32(1)
    return executor.programs.run_chunk.trace(executor.spec.batch.row_count, *inputs)
