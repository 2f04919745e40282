"""Default EPG beside default PPO and published scores: `python sample_efficiency.py TABLE...`.

Each run's greedy scores go to a file in `results/`, so the script resumes after an interruption,
and several copies with different `--seeds` can run at once.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import numpy as np
from suite import HELD_OUT_FOR_EPG, make_env
from tables import format_markdown

from policygrad import Trainer
from policygrad.checkpoint.files import write_atomically

EPISODE_COUNT = 10
EVALUATION_PERIOD = 50_000
# By env: the steps of EPG's run, and the published score that it is compared with.
REFERENCES = {
    # Tianshou's PPO after 1,000,000 steps.
    "HalfCheetah-v5": (500_000, 5784),
    "Hopper-v5": (500_000, 2609),
    "Walker2d-v5": (500_000, 3589),
    "Ant-v5": (500_000, 3258),
    # SAC after 200,000 steps.
    "dm_control/cheetah-run-v0": (200_000, 311),
    "dm_control/walker-walk-v0": (200_000, 595),
}

# About five times the steps that EPG needs, or more.
LONG_RUNS = {"CartPole-v1": 100_000, "Pendulum-v1": 100_000, "Acrobot-v1": 150_000}


def train_and_score(algorithm, env, step_count, seed, period):
    """Return rows of (steps, greedy score, training seconds), every `period` steps from 0."""
    rows = []
    seconds = 0.0
    with Trainer(algorithm, partial(make_env, env), seed=seed) as trainer:
        for steps in range(0, step_count + 1, period):
            start = time.perf_counter()
            trainer.train(max(steps - trainer.timesteps, 0))
            seconds += time.perf_counter() - start
            rows.append((steps, trainer.evaluate(EPISODE_COUNT)["mean_reward"], seconds))
    return rows


def load_curves(options, algorithm, env, step_count, period=EVALUATION_PERIOD):
    """Return [seed, row, column] from `train_and_score`, training the runs that are not stored."""
    curves = []
    for seed in options.seeds:
        name = f"{algorithm}-{env.replace('/', '-')}-{step_count}-{seed}.json"
        path = options.output_directory / name
        if not path.exists() and not options.no_training:
            rows = train_and_score(algorithm, env, step_count, seed, period)
            write_atomically(path, json.dumps(rows).encode())
        if path.exists():
            curves.append(json.loads(path.read_text()))
    return np.array(curves).reshape(len(curves), step_count // period + 1, 3)


def format_scores(scores):
    """Format the mean of `scores`, and their range."""
    digits = 0 if np.abs(scores).max() >= 100 else 2
    mean, low, high = (f"{x:,.{digits}f}" for x in (scores.mean(), scores.min(), scores.max()))
    text = f"{mean} ({low} to {high})" if len(scores) > 1 else mean
    return text.replace("-", "−")


def generate_held_out_table(options):
    """Yield both algorithms' scores after 100,000 steps, and PPO's after three times as many."""
    yield "Env", "Seeds", "PPO at 100,000", "PPO at 300,000", "EPG at 100,000", "Reached", "Time"
    for env in options.envs or HELD_OUT_FOR_EPG:
        ppo = load_curves(options, "ppo", env, 300_000, 100_000)
        epg = load_curves(options, "epg", env, 100_000, 100_000)
        count = min(len(ppo), len(epg))
        if count:
            scores = ppo[:count, 1, 1], ppo[:count, -1, 1], epg[:count, -1, 1]
            is_reached = scores[2].mean() >= scores[1].mean()
            times = f"{np.median(epg[:, -1, 2]):.0f} s; {np.median(ppo[:, -1, 2]):.0f} s"
            yield env, str(count), *map(format_scores, scores), "yes" if is_reached else "no", times


def generate_reference_table(options):
    """Yield EPG's final score beside a published one."""
    yield "Env", "Seeds", "Steps", "EPG", "Reference", "Time"
    for env in options.envs or REFERENCES:
        step_count, reference = REFERENCES[env]
        curves = load_curves(options, "epg", env, step_count)
        if len(curves):
            duration = f"{np.median(curves[:, -1, 2]):.0f} s"
            scores = format_scores(curves[:, -1, 1])
            yield env, str(len(curves)), f"{step_count:,}", scores, f"{reference:,}", duration


def generate_stability_table(options):
    """Yield the share of its best gain that EPG ends with, long after it first had 90%."""
    yield "Env", "Seeds", "Steps", "Final share of the best gain", "Length"
    for env in options.envs or LONG_RUNS:
        curves = load_curves(options, "epg", env, LONG_RUNS[env], 5000)
        if len(curves):
            steps, scores, _ = np.moveaxis(curves, 2, 0)
            gains = scores - scores[:, :1]
            shares = gains / gains.max(1, keepdims=True)
            factors = steps[0, -1] / steps[0, np.argmax(shares >= 0.9, axis=1)]
            final = f"{np.median(shares[:, -1]):.0%} ({shares[:, -1].min():.0%})"
            yield env, str(len(curves)), f"{LONG_RUNS[env]:,}", final, f"{np.median(factors):.0f}×"


TABLES = {
    "held-out": generate_held_out_table,
    "references": generate_reference_table,
    "stability": generate_stability_table,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--envs", nargs="+", help="only these rows")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 105))
    parser.add_argument("--no-training", action="store_true", help="use only the stored runs")
    default_directory = Path(__file__).parent.parent / "results" / "sample-efficiency"
    parser.add_argument("--output-directory", type=Path, default=default_directory)
    arguments = parser.parse_args()
    for table in arguments.tables:
        print(format_markdown(TABLES[table](arguments)), end="", flush=True)
