"""Entity sets: scores beside a rule, and costs by the size of a set. `python entities.py TABLE`."""

import argparse
import json
import runpy
import time
import timeit
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from entity_tasks import IndependentSet, TravellingSalesman, choose_minimum_degree, choose_nearest
from gymnasium import spaces
from synthetic_envs import EXAMPLES
from tables import format_markdown
from timing import measure_interleaved, measure_steps_per_second

from policygrad import Trainer
from policygrad.checkpoint.files import write_atomically

DISPATCHING = runpy.run_path(str(EXAMPLES / "dispatching.py"))
GROUP_BASELINE = runpy.run_path(str(EXAMPLES / "group_baseline.py"))["GroupBaseline"]
EPISODE_COUNT = 200
SET_SIZES = (10, 100, 1000)


class Task(NamedTuple):
    """A row of the table of scores."""

    algorithm: Any
    step_count: int
    pointer_input: str
    make_env: Any
    make_larger_env: Any
    rule: Any


TASKS = {
    "tardiness": Task(
        algorithm="ppo",
        step_count=300_000,
        pointer_input="observation",
        make_env=DISPATCHING["Dispatching"],
        make_larger_env=partial(DISPATCHING["Dispatching"], 50, 50),
        rule=DISPATCHING["choose_by_atc"],
    ),
    "salesman": Task(
        algorithm=GROUP_BASELINE,
        step_count=1_000_000,
        pointer_input="cities",
        make_env=TravellingSalesman,
        make_larger_env=partial(TravellingSalesman, 50),
        rule=choose_nearest,
    ),
    "independent-set": Task(
        algorithm="ppo",
        step_count=20_000,
        pointer_input="observation",
        make_env=IndependentSet,
        make_larger_env=partial(IndependentSet, 100, 100),
        rule=choose_minimum_degree,
    ),
}


def train_and_score(task, seed):
    """Return the agent's mean return over the rule's, at both sizes, and the CPU seconds."""
    config = {"pointer_input": task.pointer_input}
    start = time.process_time()
    trainer = Trainer(task.algorithm, task.make_env, config=config, seed=seed)
    trainer.train(task.step_count)
    seconds = time.process_time() - start
    ratios = []
    for env in task.make_env, task.make_larger_env:
        scores = trainer.evaluate(EPISODE_COUNT, env=env, rule=task.rule)
        ratios.append(scores["mean_reward"] / scores["rule"]["mean_reward"])
    return *ratios, seconds


def generate_score_table(options):
    """Yield each task's ratios, as their mean and range over the seeds."""
    yield "Task", "Training size", "Larger size", "CPU seconds"
    for name in options.tasks:
        runs = []
        for seed in options.seeds:
            path = options.output_directory / f"{name}-{seed}.json"
            if not path.exists():
                write_atomically(path, json.dumps(train_and_score(TASKS[name], seed)).encode())
            runs.append(json.loads(path.read_text()))
        *ratios, seconds = np.transpose(runs)
        cells = (f"{x.mean():.3f} ({x.min():.3f} to {x.max():.3f})" for x in ratios)
        yield name, *cells, f"{seconds.max():.0f}"


class FixedSet(gym.Env):
    """Shows one set of `size` entities, or a graph with four edges for each, at almost no cost."""

    def __init__(self, size, is_graph):
        rng = np.random.default_rng(0)
        row = spaces.Box(-np.inf, np.inf, (4,))
        self.observation = rng.standard_normal((size, 4), np.float32)
        self.observation_space = spaces.Sequence(row, stack=True)
        self.action_space = spaces.Discrete(max(SET_SIZES))
        if is_graph:
            links = rng.integers(size, size=(4 * size, 2))
            self.observation = spaces.GraphInstance(self.observation, None, links)
            self.observation_space = spaces.Graph(row, None)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action % 2), self.np_random.random() < 0.05, False, {}


def create_trainer(size, is_graph):
    config = {"pointer_input": "observation", "n_steps": 32, "n_epochs": 4, "target_kl": None}
    return Trainer("ppo", partial(FixedSet, size, is_graph), config=config)


def generate_scaling_table(options):
    """Yield PPO's microseconds and a rollout's bytes for each step, by the size of the set."""
    yield "Entities", "Set", "Graph", "Bytes of a set's step"
    for size in SET_SIZES:
        cells = []
        for is_graph in True, False:
            trainer = create_trainer(size, is_graph)
            trainer.train(1)
            speed = measure_steps_per_second(trainer, 50_000 // size)
            cells.insert(0, f"{1e6 / speed:,.0f} µs")
        rollout = trainer.runner.open().collector.collect(trainer.runner.state)[1][0]
        byte_count = sum(x[0, 0].nbytes for x in (*rollout.observation, rollout.mask))
        yield f"{size:,}", *cells, f"{byte_count:,}"


def measure_microseconds(predict, observation):
    return timeit.timeit(partial(predict, observation), number=500) / 500 * 1e6


def generate_prediction_table(options):
    """Yield the time of `predict` on 50 entities, beside that on a flat observation."""
    yield "Policy", "Flat", "50 entities", "Ratio"
    trainers = Trainer("ppo", "CartPole-v1"), create_trainer(50, is_graph=False)
    observations = np.ones(4, np.float32), FixedSet(50, is_graph=False).observation
    frozen_policies = [trainer.frozen_policy() for trainer in trainers]
    for name, policies in ("`Trainer`", trainers), ("`load_policy`", frozen_policies):
        pairs = zip(policies, observations, strict=True)
        measurements = [partial(measure_microseconds, policy.predict, x) for policy, x in pairs]
        flat, entities = measure_interleaved(measurements, 9)
        yield name, f"{flat:.0f} µs", f"{entities:.0f} µs", f"{entities / flat:.1f}×"


TABLES = {
    "scores": generate_score_table,
    "scaling": generate_scaling_table,
    "predict": generate_prediction_table,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 105))
    default_directory = Path(__file__).parent.parent / "results" / "entities"
    parser.add_argument("--output-directory", type=Path, default=default_directory)
    arguments = parser.parse_args()
    for table in arguments.tables:
        print(format_markdown(TABLES[table](arguments)), end="", flush=True)
