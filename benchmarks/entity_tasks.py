"""Routing and graph tasks with entity sets, and the rule that each is compared with."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

EDGE_PROBABILITY = 0.15


class TravellingSalesman(gym.Env):
    """Visit random cities in the unit square, and return to the first.

    Each unvisited city shows its offset and its distance from the current one.
    """

    def __init__(self, city_count=20):
        self.city_count = city_count
        cities = spaces.Sequence(spaces.Box(-2, 2, (3,)), stack=True)
        self.observation_space = spaces.Dict(cities=cities, start=spaces.Box(-2, 2, (3,)))
        self.action_space = spaces.Discrete(city_count - 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.points = self.np_random.random((self.city_count, 2), np.float32)
        return self.create_observation(self.points[0]), {}

    def step(self, action):
        distance = self.rows[action + 1, 2]
        position = self.points[action + 1]
        self.points = np.delete(self.points, action + 1, 0)
        observation = self.create_observation(position)
        is_done = len(self.points) == 1
        return observation, -float(distance + is_done * self.rows[0, 2]), is_done, False, {}

    def create_observation(self, position):
        offsets = self.points - position
        self.rows = np.column_stack([offsets, np.hypot(*offsets.T)])
        return {"cities": self.rows[1:], "start": self.rows[0]}


def choose_nearest(observation):
    return np.argmin(observation["cities"][:, 2])


class IndependentSet(gym.Env):
    """Choose a node of a random graph, which removes it and its neighbours. Each choice earns 1.

    The nodes have no features, so the policy must find their degrees from the edges.
    """

    def __init__(self, min_nodes=20, max_nodes=40):
        self.min_nodes = min_nodes
        self.max_nodes = max_nodes
        self.observation_space = spaces.Graph(spaces.Discrete(1), None)
        self.action_space = spaces.Discrete(max_nodes)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.integers(self.min_nodes, self.max_nodes + 1)
        upper = np.triu(self.np_random.random((count, count)) < EDGE_PROBABILITY, 1)
        self.adjacency = upper | upper.T
        return self.create_observation(), {}

    def step(self, action):
        is_kept = ~self.adjacency[action]
        is_kept[action] = False
        self.adjacency = self.adjacency[is_kept][:, is_kept]
        return self.create_observation(), 1.0, not is_kept.any(), False, {}

    def create_observation(self):
        nodes = np.zeros(len(self.adjacency), np.int64)
        return spaces.GraphInstance(nodes, None, np.argwhere(self.adjacency))


def choose_minimum_degree(graph):
    return np.argmin(np.bincount(graph.edge_links[:, 0], minlength=len(graph.nodes)))
