"""The tables of docs/results.md: `python benchmarks/results.py --peers-python PYTHON`.

It trains whatever `results/` lacks, so it resumes after an interruption, and then rewrites the
tables. Tuning used other seeds and other episodes.
"""

import argparse
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from references import CLEANRL, SB3_CONTRIB, ZOO
from suite import HELD_OUT, make_env
from tables import format_markdown

from policygrad import Trainer, compare, tuned_presets
from policygrad.algorithms import ALGORITHMS
from policygrad.backend.threads import count_cores
from policygrad.checkpoint.files import write_atomically
from policygrad.random_streams import Stream, create_generator, draw_env_seeds
from policygrad.study.compare import statistics

ROOT = Path(__file__).parent.parent
SEEDS = range(100, 105)
PEER_SEEDS = range(100, 103)
N_EPISODES = 100
PEER_STEPS = 200_000
NOT_RUN = "not measured"
# Ten times the steps that each algorithm needs, or more.
LONG_RUNS = {
    "CartPole-v1": 400_000,
    "Acrobot-v1": dict(
        reinforce=4_000_000, vpg=1_000_000, a2c=1_000_000, ppo=400_000, trpo=400_000, epg=300_000
    ),
    "Pendulum-v1": dict(
        reinforce=0, vpg=3_500_000, a2c=5_000_000, ppo=600_000, trpo=1_000_000, epg=200_000
    ),
    "Pricing": dict(
        reinforce=200_000, vpg=2_000_000, a2c=1_200_000, ppo=300_000, trpo=300_000, epg=100_000
    ),
}
WIDE_RUNS = [
    ("ppo", "Acrobot-v1", 100_000),
    ("ppo", "Pendulum-v1", 100_000),
    ("ppo", "HalfCheetah-v5", 100_000),
    ("a2c", "Acrobot-v1", 300_000),
    ("trpo", "Pendulum-v1", 100_000),
]


def run_entry(options, algorithm, env, steps, seeds=SEEDS, **study_options):
    """Run or resume the study of one table cell, and return its entry."""
    name = re.sub(r"\W+", "-", f"{algorithm} {env} {steps}")
    directory = options.output_directory / options.table / name
    if options.no_training and not (directory / "report.html").exists():
        return None
    (entry,) = compare(
        algorithm,
        {env: env if env in gym.registry else partial(make_env, env)},
        total_timesteps=steps,
        seeds=seeds,
        eval_episodes=N_EPISODES,
        eval_seed=0,
        folder=directory,
        executor=options.scheduler,
        progress=True,
        **study_options,
    ).entries
    if len(entry.finished_runs) < len(seeds):
        sys.exit(f"Runs of {name} failed.")
    return entry


def format_number(x):
    """Format `x` with about three significant digits."""
    return f"{x:,.{0 if abs(x) >= 300 else 1 if abs(x) >= 3 else 2}f}".replace("-", "−")


def format_interval(estimate):
    value, low, high = map(format_number, estimate)
    return f"{value} ({low} to {high})"


def get_final_values(entry, key):
    return np.array([run.curve[key][-1] for run in entry.finished_runs])


def format_duration(entry):
    return f"{np.median(get_final_values(entry, 'seconds')):.1f} s"


def classify_result(estimate, reference_score):
    """Say whether the confidence interval is above, around or below `reference_score`."""
    return (
        "above"
        if estimate.low > reference_score
        else "level"
        if estimate.high >= reference_score
        else "**below**"
    )


def generate_published_table(options):
    yield "Run", "Greedy score", "Training return", "Steps", "Time", "Reference", "Result"
    for source in CLEANRL, SB3_CONTRIB:
        for env, reference_score in source.scores.items():
            entry = run_entry(
                options, source.algorithm, env, 1_000_000, config=source.get_config(env)
            )
            if entry is None:
                yield f"{source.algorithm.upper()}, {env}", NOT_RUN, *[""] * 5
                continue
            training = statistics.estimate(get_final_values(entry, "mean_reward"))
            yield (
                f"{source.algorithm.upper()}, {env}",
                format_interval(entry.score),
                format_interval(training),
                "1,000,000",
                format_duration(entry),
                f"{format_number(reference_score)}, {source.name}",
                classify_result(entry.score if source.is_greedy else training, reference_score),
            )


def get_peer_record(options, env, seed):
    """Return the score and time of Stable-Baselines3's run, training it if it is not stored."""
    path = options.output_directory / "sb3" / f"{env.replace('/', '-')}-{seed}.json"
    if not path.exists():
        if options.peers_python is None:
            return None
        script = Path(__file__).with_name("sb3_default.py")
        record = subprocess.run(
            [options.peers_python, script, env, str(seed), str(PEER_STEPS)],
            input=json.dumps(
                draw_env_seeds(create_generator(0, Stream.EVALUATION), N_EPISODES)
            ).encode(),
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
        write_atomically(path, record.splitlines()[-1])  # envs may print too
    return json.loads(path.read_text())


def get_our_scores(options, env, seed):
    """Return the scores at half of the peer's steps and at all of them, training if not stored."""
    path = options.output_directory / "held-out" / f"{env.replace('/', '-')}-{seed}.json"
    if not path.exists():
        with Trainer("ppo", partial(make_env, env), seed=seed) as trainer:
            scores = []
            for steps in PEER_STEPS // 2, PEER_STEPS:
                trainer.train(steps - trainer.timesteps)
                scores.append(trainer.evaluate(N_EPISODES)["mean_reward"])
        write_atomically(path, json.dumps(scores).encode())
    return json.loads(path.read_text())


def generate_sb3_table(options):
    yield (
        "Env",
        "SB3 at 200,000",
        "policygrad at 100,000",
        "Reached",
        "policygrad at 200,000",
        "Result",
    )
    for env in HELD_OUT:
        scores = np.array([get_our_scores(options, env, seed) for seed in SEEDS])
        half, full = map(statistics.estimate, scores.T)
        with ThreadPoolExecutor(count_cores()) as pool:
            runs = list(filter(None, pool.map(partial(get_peer_record, options, env), PEER_SEEDS)))
        if not runs:
            sys.exit(f"There is no run of SB3 on {env} yet. Give --peers-python.")
        peer_scores = np.array([run["score"] for run in runs])
        yield (
            env,
            f"{format_number(peer_scores.mean())} ({format_number(peer_scores.min())} to "
            f"{format_number(peer_scores.max())})",
            format_interval(half),
            "yes" if half.value >= peer_scores.mean() else "**no**",
            format_interval(full),
            classify_result(full, peer_scores.mean()),
        )


def generate_stability_table(options):
    """Yield the fraction of its peak gain that a run ends with, and its length over the time to
    90%.
    """
    yield "Algorithm", *LONG_RUNS
    for algorithm in ALGORITHMS:
        row = [algorithm.upper()]
        for env, steps in LONG_RUNS.items():
            steps = steps[algorithm] if isinstance(steps, dict) else steps
            if not steps:
                row.append("not learned")
                continue
            entry = run_entry(options, algorithm, env, steps)
            if entry is None:
                row.append(NOT_RUN)
                continue
            fractions = []
            factors = []
            for run in entry.finished_runs:
                points = np.array([run.curve["timesteps"], run.curve["eval_mean_reward"]], float)
                timesteps, scores = points[:, ~np.isnan(points[1])]
                gains = (scores - scores[0]) / (scores.max() - scores[0])
                fractions.append(gains[-1])
                factors.append(timesteps[-1] / timesteps[np.argmax(gains >= 0.9)])
            row.append(
                f"{np.median(fractions):.0%} ({min(fractions):.0%}), {np.median(factors):.0f}×"
            )
        yield row


def generate_many_envs_table(options):
    envs = "CartPole-v1", "Acrobot-v1", "Pendulum-v1"
    yield "Algorithm", *envs
    for algorithm in ALGORITHMS:
        study_options = {"seeds": PEER_SEEDS, "config": {"n_envs": 2048}}
        entries = [run_entry(options, algorithm, env, 4_000_000, **study_options) for env in envs]
        scores = (
            f"{format_number(x.scores.mean())} ({format_number(x.scores.min())})"
            for x in entries
            if x
        )
        yield algorithm.upper(), *scores


def generate_pendulum_table(options):
    yield "Algorithm", "Score", "Lowest seed"
    for algorithm in ALGORITHMS:
        if entry := run_entry(options, algorithm, "Pendulum-v1", 1_000_000):
            yield algorithm.upper(), format_interval(entry.score), format_number(entry.scores.min())


def generate_defaults_table(options):
    envs = "CartPole-v1", "Acrobot-v1", "Pendulum-v1", "FrozenLake-v1"
    yield "Algorithm", *envs
    for algorithm in ALGORITHMS:
        entries = [run_entry(options, algorithm, env, 300_000) for env in envs]
        yield (
            algorithm.upper(),
            *(
                f"{format_interval(x.score)}, {format_duration(x)}" if x else NOT_RUN
                for x in entries
            ),
        )


def generate_precision_table(options):
    dtypes = "float32", "bfloat16"
    yield "Run", "Steps", *dtypes
    for algorithm, env, steps in WIDE_RUNS:
        configs = ({"hidden_sizes": [256, 256], "precision": x} for x in dtypes)
        entries = [run_entry(options, algorithm, env, steps, config=x) for x in configs]
        yield (
            f"{algorithm.upper()}, {env}",
            f"{steps:,}",
            *(format_interval(x.score) for x in entries),
        )


def generate_presets_table(options):
    yield "Preset", "Score", "Steps", "Time", "RL Zoo", "Result"
    for algorithm, by_env in tuned_presets().items():
        for env, values in by_env.items():
            steps = values["total_timesteps"]
            reference_score = ZOO.get((algorithm, env))
            entry = run_entry(options, algorithm, env, steps, preset="tuned")
            if entry is None:
                yield f"{algorithm.upper()}, {env}", NOT_RUN, f"{steps:,}", *[""] * 3
                continue
            yield (
                f"{algorithm.upper()}, {env}",
                format_interval(entry.score),
                f"{steps:,}",
                format_duration(entry),
                *(
                    ("", "")
                    if reference_score is None
                    else (
                        format_number(reference_score),
                        classify_result(entry.score, reference_score),
                    )
                ),
            )


def main():
    tables = {
        "defaults": generate_defaults_table,
        "pendulum": generate_pendulum_table,
        "stability": generate_stability_table,
        "many_envs": generate_many_envs_table,
        "precision": generate_precision_table,
        "presets": generate_presets_table,
        "beside_sb3": generate_sb3_table,
        "published": generate_published_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"some of: {', '.join(tables)}")
    parser.add_argument("--peers-python", help="the Python that has SB3; omit to use its kept runs")
    parser.add_argument("--no-training", action="store_true", help="leave unfinished rows empty")
    parser.add_argument("--output-directory", type=Path, default=ROOT / "results")
    parser.add_argument("--scheduler", help="a Dask cluster for our own runs")
    options = parser.parse_args()
    page = ROOT / "docs" / "results.md"
    for table in options.tables or tables:
        options.table = table
        text = format_markdown(tables[table](options))
        print(text, flush=True)
        before, marker, after = page.read_text("utf-8").partition(f"<!-- {table} -->\n\n")
        assert marker, f"{page} has no marker for {table}"
        page.write_text(before + marker + text + re.sub(r"\A(\|.*\n)*\n?", "\n", after), "utf-8")


if __name__ == "__main__":
    main()
