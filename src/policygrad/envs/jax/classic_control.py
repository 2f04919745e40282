"""JAX implementations of Gymnasium's classic-control envs: the same equations, in float32."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, override

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

# Under `vmap` each scalar becomes its own array, which vectorizes better than rows of a matrix.
State = tuple[jax.Array, ...]
Transition = tuple[State, jax.Array, ArrayLike, ArrayLike, bool]


def _create_box(low: list[float], high: list[float]) -> spaces.Box:
    """Return a float32 Box with the given bounds."""
    return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))


def _create_symmetric_box(*high: float) -> spaces.Box:
    """Return a float32 Box from `-high` to `high`."""
    return _create_box([-bound for bound in high], list(high))


def _wrap_angle(angle: jax.Array) -> jax.Array:
    """Return the equivalent angle between −π and π."""
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))


@dataclass(frozen=True)
class _ClassicControlEnv(ABC):
    """A `CompiledEnv` with a uniformly random initial state and deterministic dynamics."""

    # The lower and the upper bounds of the initial state.
    INITIAL_STATE_BOUNDS: ClassVar[tuple[tuple[float, ...], tuple[float, ...]]]
    max_episode_steps: int

    def reset(self, key: jax.Array) -> tuple[State, jax.Array]:
        """Return a random initial state and its observation."""
        low, high = np.array(self.INITIAL_STATE_BOUNDS, np.float32)
        state = tuple(jax.random.uniform(key, (len(low),), jnp.float32, low, high))
        return state, self.observe(state)

    def step(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        """Return the transition for `action`. The simulator applies the time limit."""
        state, reward, terminated = self.advance(state, action)
        return state, self.observe(state), reward, terminated, False

    def observe(self, state: State) -> jax.Array:
        """Return the observation of `state`."""
        return jnp.stack(state)

    @abstractmethod
    def advance(self, state: State, action: jax.Array) -> tuple[State, ArrayLike, ArrayLike]:
        """Return the next state, the reward, and whether the episode terminated."""


class CartPole(_ClassicControlEnv):
    """A pole hinged on a cart (Barto, Sutton and Anderson, 1983), by Euler steps of 20 ms."""

    MAX_ANGLE = math.radians(12)
    MAX_POSITION = 2.4
    INITIAL_STATE_BOUNDS = ((-0.05,) * 4, (0.05,) * 4)
    observation_space = _create_symmetric_box(2 * MAX_POSITION, np.inf, 2 * MAX_ANGLE, np.inf)
    action_space: spaces.Space = spaces.Discrete(2)

    @override
    def advance(self, state: State, action: jax.Array) -> tuple[State, ArrayLike, ArrayLike]:
        position, velocity, angle, angular_velocity = state
        pole_mass = 0.1
        total_mass = 1.1
        half_length = 0.5
        sin = jnp.sin(angle)
        cos = jnp.cos(angle)
        force = jnp.where(action == 1, 10.0, -10.0)
        base_acceleration = (
            force + pole_mass * half_length * angular_velocity**2 * sin
        ) / total_mass
        inertia = half_length * (4 / 3 - pole_mass * cos**2 / total_mass)
        angular_acceleration = (9.8 * sin - cos * base_acceleration) / inertia
        acceleration = (
            base_acceleration - pole_mass * half_length * angular_acceleration * cos / total_mass
        )
        derivatives = velocity, acceleration, angular_velocity, angular_acceleration
        state = tuple(
            value + 0.02 * derivative for value, derivative in zip(state, derivatives, strict=True)
        )
        position, _, angle, _ = state
        terminated = (abs(position) > self.MAX_POSITION) | (abs(angle) > self.MAX_ANGLE)
        return state, 1.0, terminated


class Acrobot(_ClassicControlEnv):
    """Two unit links with a motor between them (Sutton, 1996), by Runge-Kutta steps of 0.2 s."""

    MAX_VELOCITIES = (4 * math.pi, 9 * math.pi)
    INITIAL_STATE_BOUNDS = ((-0.1,) * 4, (0.1,) * 4)
    observation_space = _create_symmetric_box(1, 1, 1, 1, *MAX_VELOCITIES)
    action_space: spaces.Space = spaces.Discrete(3)

    @override
    def advance(self, state: State, action: jax.Array) -> tuple[State, ArrayLike, ArrayLike]:
        torque = action.astype(jnp.float32) - 1
        time_step = 0.2
        initial = jnp.stack(state)

        # A loop, because XLA would fuse four unrolled stages into exponentially many sine calls.
        def run_stage(carry: tuple, coefficients: jax.Array) -> tuple[tuple, None]:
            slope, slope_sum = carry
            slope = self._compute_derivative(initial + coefficients[0] * time_step * slope, torque)
            return (slope, slope_sum + coefficients[1] * slope), None

        # For each Runge-Kutta stage: the fraction of the time step, and the weight of its slope.
        stages = jnp.array([[0, 1], [0.5, 2], [0.5, 2], [1, 1]], jnp.float32)
        (_, slope_sum), _ = jax.lax.scan(run_stage, (jnp.zeros_like(initial),) * 2, stages)
        upper, lower, *velocities = initial + time_step / 6 * slope_sum
        velocities = [
            jnp.clip(velocity, -limit, limit)
            for velocity, limit in zip(velocities, self.MAX_VELOCITIES, strict=True)
        ]
        is_above_line = -jnp.cos(upper) - jnp.cos(upper + lower) > 1
        state = (_wrap_angle(upper), _wrap_angle(lower), *velocities)
        return state, jnp.where(is_above_line, 0.0, -1.0), is_above_line

    @override
    def observe(self, state: State) -> jax.Array:
        upper, lower, *velocities = state
        return jnp.stack(
            [jnp.cos(upper), jnp.sin(upper), jnp.cos(lower), jnp.sin(lower), *velocities]
        )

    @staticmethod
    def _compute_derivative(state: jax.Array, torque: jax.Array) -> jax.Array:
        """Return the time derivative of the angles and angular velocities of the two links."""
        upper, lower, upper_velocity, lower_velocity = state
        sin = jnp.sin(lower)
        cos = jnp.cos(lower)
        inertia = 3.5 + cos
        coupling = 1.25 + 0.5 * cos
        lower_load = 4.9 * jnp.sin(upper + lower)
        coriolis = sin * lower_velocity * (0.5 * lower_velocity + upper_velocity)
        upper_load = 14.7 * jnp.sin(upper) + lower_load - coriolis
        net_torque = (
            torque + coupling / inertia * upper_load - 0.5 * upper_velocity**2 * sin - lower_load
        )
        lower_acceleration = net_torque / (1.25 - coupling**2 / inertia)
        upper_acceleration = -(coupling * lower_acceleration + upper_load) / inertia
        return jnp.stack([upper_velocity, lower_velocity, upper_acceleration, lower_acceleration])


class _MountainCarBase(_ClassicControlEnv):
    """An underpowered car between two hills (Moore, 1990)."""

    INITIAL_STATE_BOUNDS = ((-0.6, 0.0), (-0.4, 0.0))
    observation_space = _create_box([-1.2, -0.07], [0.6, 0.07])

    def move_car(self, state: State, force: jax.Array, goal: float) -> tuple[State, jax.Array]:
        """Return the next state under `force`, and whether the car has reached `goal`."""
        position, velocity = state
        velocity = jnp.clip(velocity + (force - 0.0025 * jnp.cos(3 * position)), -0.07, 0.07)
        position = jnp.clip(position + velocity, -1.2, 0.6)
        velocity = jnp.where((position <= -1.2) & (velocity < 0), 0, velocity)
        return (position, velocity), (position >= goal) & (velocity >= 0)


class MountainCar(_MountainCarBase):
    """The mountain car with three actions: accelerate left, coast, and accelerate right."""

    action_space: spaces.Space = spaces.Discrete(3)

    @override
    def advance(self, state: State, action: jax.Array) -> tuple[State, ArrayLike, ArrayLike]:
        state, is_at_goal = self.move_car(state, 0.001 * (action.astype(jnp.float32) - 1), goal=0.5)
        return state, -1.0, is_at_goal


class MountainCarContinuous(_MountainCarBase):
    """The mountain car with a continuous force, and a quadratic cost on it."""

    action_space = _create_symmetric_box(1)

    @override
    def advance(self, state: State, action: jax.Array) -> tuple[State, ArrayLike, ArrayLike]:
        state, is_at_goal = self.move_car(state, 0.0015 * action[0], goal=0.45)
        return state, 100.0 * is_at_goal - 0.1 * action[0] ** 2, is_at_goal


class Pendulum(_ClassicControlEnv):
    """A unit rod to swing upright, by semi-implicit Euler steps of 50 ms."""

    INITIAL_STATE_BOUNDS = ((-math.pi, -1.0), (math.pi, 1.0))
    observation_space = _create_symmetric_box(1, 1, 8)
    action_space = _create_symmetric_box(2)

    @override
    def advance(self, state: State, action: jax.Array) -> tuple[State, ArrayLike, ArrayLike]:
        (angle, angular_velocity) = state
        torque = action[0]
        cost = _wrap_angle(angle) ** 2 + 0.1 * angular_velocity**2 + 0.001 * torque**2
        angular_velocity = jnp.clip(
            angular_velocity + 0.05 * (15 * jnp.sin(angle) + 3 * torque), -8, 8
        )
        return (angle + 0.05 * angular_velocity, angular_velocity), -cost, False

    @override
    def observe(self, state: State) -> jax.Array:
        angle, angular_velocity = state
        return jnp.stack([jnp.cos(angle), jnp.sin(angle), angular_velocity])
