"""Spaces, observations and untrained agents with entity sets."""

import numpy as np
from gymnasium import spaces
from support import Sampled

from policygrad import Trainer

JOB = spaces.Dict(kind=spaces.Discrete(3, start=1), size=spaces.Box(-3, 3, (2,)))
OBSERVATIONS = spaces.Dict(
    clock=spaces.Box(-3, 3, (1,)),
    graph=spaces.Graph(spaces.Box(-3, 3, (2,)), spaces.Discrete(2)),
    jobs=spaces.Sequence(JOB),
    rows=spaces.Box(-3, 3, (6, 2)),
    rows_mask=spaces.MultiBinary(6),
)
MIXED_ACTIONS = spaces.Dict(
    amount=spaces.Box(0, 4, (1,)), index=spaces.Discrete(12), mode=spaces.MultiDiscrete([2, 3])
)
SMALL_NETWORKS = {"hidden_sizes": [8], "entity_size": 16, "entity_inputs": ["rows"]}


def create_observation(rng, size):
    """Return an observation of `OBSERVATIONS` with `size` jobs, nodes and rows."""
    edge_count = 2 * size
    links = rng.integers(max(size, 1), size=(edge_count, 2))
    nodes = rng.normal(size=(size, 2)).astype(np.float32)
    return {
        "clock": rng.normal(size=1).astype(np.float32),
        "graph": spaces.GraphInstance(nodes, rng.integers(2, size=edge_count), links),
        "jobs": tuple({"kind": rng.integers(1, 4), "size": rng.normal(size=2)} for _ in nodes),
        "rows": rng.normal(size=(size, 2)).astype(np.float32),
        "rows_mask": np.ones(size, np.int8),
    }


class RandomSets(Sampled):
    """Observes up to six entities in each set."""

    def __init__(self, action_space=MIXED_ACTIONS):
        super().__init__(OBSERVATIONS, action_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        _, *results = super().step(action)
        return self.observe(), *results

    def observe(self):
        return create_observation(self.np_random, self.np_random.integers(7))


def create_random_agent(action_space=MIXED_ACTIONS, **config):
    """Return a trainer on `RandomSets` whose weights are large enough for each input to matter."""
    trainer = Trainer("a2c", lambda: RandomSets(action_space), config=SMALL_NETWORKS | config)
    rng = np.random.default_rng(0)
    weights = {k: x for k, x in trainer.weights.items() if k.startswith(("policy/", "critic/"))}
    trainer.set_weights(
        {k: rng.normal(0, 1.5 / max(x.shape) ** 0.5, x.shape) for k, x in weights.items()}
    )
    return trainer
