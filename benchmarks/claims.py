"""The claims of docs/claims.md: `python benchmarks/claims.py NAME` prints one and draws it.

Everything starts from the textbook preset. Each function says what it changes.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium import spaces

from policygrad import Trainer, compare, measure_gradients
from policygrad.envs.jax.classic_control import CartPole
from policygrad.monitoring import figures
from policygrad.study.compare import statistics
from policygrad.study.reporting.plots import draw_curves

FIGURES = Path(__file__).parent.parent / "docs" / "figures"
CORRIDOR = "policygrad/ShortCorridor-v0"
RIGHT = 1
# A fresh linear policy on a frozen lake that is not slippery and charges for each step.
LAKE = {
    "env": "FrozenLake-v1",
    "env_kwargs": {"is_slippery": False, "reward_schedule": (10, -10, -1)},
    "gamma": 1.0,
    "hidden_sizes": [],
}


def create_corridor_trainer(algorithm, right, seed=0, **config):
    """Return a trainer that updates on each episode, and starts going right with probability
    `right`.
    """
    config |= {
        "hidden_sizes": [],
        "gamma": 1.0,
        "n_envs": 1,
        "n_episodes": 1,
        "average": "episodes",
    }
    trainer = Trainer(
        algorithm,
        CORRIDOR,
        seed=seed,
        preset="textbook",
        config=config,
        monitor={"health_checks": False},
    )
    trainer.set_weights({name: 0 * x for name, x in trainer.weights.items()})
    trainer.set_weights({"policy/network/layers/0/bias": np.log([1 - right, right])})
    return trainer


def measure_bias():
    """Measure the estimators on the corridor at γ = 0.9, at a probability of right of 0.25."""
    with tempfile.TemporaryDirectory() as directory:
        create_corridor_trainer("reinforce", 0.25).save(f"{directory}/policy")
        options = {"gamma": 0.9, "batch_sizes": [8, 128], "lambdas": [], "n_batches": 1000}
        print_and_plot(measure_gradients(CORRIDOR, f"{directory}/policy", **options), "unbiased")


def measure_variance():
    """Compare the estimators' variance and mean squared error on the frozen lake."""
    report = measure_gradients(**LAKE, batch_sizes=[4, 16, 64, 256], n_batches=1000)
    print_and_plot(report, "variance")
    for size in 4, 256:
        errors = (f"{k} {sum(x):.3g}" for k, x in compute_squared_errors(report, size).items())
        print(f"Mean squared error at {size} episodes: {'; '.join(errors)}")


def compute_squared_errors(report, size):
    """Return each estimator's squared bias (at the largest batch) and its variance at `size`."""
    largest = {row["estimator"]: row for row in report.rows}
    squares = {
        name: max((x["bias"] ** 2 - (x["bias_error"] / 2) ** 2) * report.gradient_norm**2, 0)
        for name, x in largest.items()
    }
    rows = [row for row in report.rows if row["episodes"] == size]
    return {row["estimator"]: (squares[row["estimator"]], row["variance"]) for row in rows}


def print_and_plot(report, name):
    """Print a `GradientReport`, and save its figure under `name`."""
    print(report)
    report.plot(FIGURES / f"{name}.png")


def run_study(algorithms, envs="CartPole-v1", steps=150_000, **options):
    """Compare `algorithms` on ten seeds from the textbook preset, and print the result."""
    study = compare(
        algorithms,
        envs,
        total_timesteps=steps,
        seeds=10,
        preset="textbook",
        eval_episodes=0,
        **options,
    )
    print(study, end="\n\n", flush=True)
    return study


def draw_panels(name, *panels):
    """Save a figure under `name`. Each panel is a title, a study, its entries and a metric."""
    with figures.create_panels(len(panels), 2 if len(panels) == 4 else 3) as (figure, all_axes):
        for axes, (title, study, entries, metric) in zip(all_axes, panels, strict=True):
            draw_curves(axes, study, entries, metric)
            labels = [entry.label.split("=")[-1] for entry in entries]
            axes.legend(axes.lines, labels, fontsize=9, frameon=True)
            axes.set_title(title)
        figures.save_figure(figure, FIGURES / f"{name}.png")


def compare_baselines():
    """Compare three baselines on 16 episodes a batch, each at four learning rates."""
    variants = {
        "no baseline": "reinforce",
        "mean baseline": {"algorithm": "vpg", "config": {"baseline": "mean"}},
        "critic": {"algorithm": "vpg", "config": {"vf_steps": 100, "vf_learning_rate": 1e-3}},
    }
    config = {"n_episodes": 16, "average": "steps"}
    rates = [0.01, 0.03, 0.1, 0.3]
    study = run_study(variants, config=config, vary={"learning_rate": rates})
    for entry in study.entries[-len(rates) :]:
        explained = entry.estimate_curve("explained_variance", study.steps)[1].value
        print(f"{entry.label}: median explained variance {np.median(explained):.2f}")
    parts = (study.entries[start : start + len(rates)] for start in range(0, 12, len(rates)))
    titles = (f"{name.capitalize()}, by learning rate" for name in variants)
    draw_panels(
        "vpg-beats-reinforce", *((x, study, y, None) for x, y in zip(titles, parts, strict=True))
    )


def score_textbook_preset():
    """Print the greedy scores of the unchanged preset."""
    study = compare(
        ["reinforce", "vpg"], "CartPole-v1", total_timesteps=1e6, seeds=30, preset="textbook"
    )
    print(study, *(f"{x.label}: {np.sort(x.scores).round()}" for x in study.entries), sep="\n")


class ScaledCartPole:
    """CartPole with its rewards multiplied by `scale`."""

    def __init__(self, scale):
        self.env = CartPole(500)
        self.scale = scale
        self.max_episode_steps = 500
        self.observation_space = self.env.observation_space
        self.action_space = self.env.action_space
        self.reset = self.env.reset

    def step(self, key, state, action):
        state, observation, reward, *flags = self.env.step(key, state, action)
        return state, observation, self.scale * reward, *flags


class DeceptiveChain:
    """Action 0 at the start earns 1. The actions 1, 0, 1, 0, 1, 0 earn 5, and any others 0."""

    observation_space = spaces.Discrete(7)
    action_space = spaces.Discrete(2)
    max_episode_steps = 6

    def reset(self, key):
        return np.int32(0), 0

    def step(self, key, position, action):
        is_wrong = action == position % 2
        next_position = position + ~is_wrong
        return (
            next_position,
            next_position,
            1.0 * (next_position == 0) + 5.0 * (next_position == 6),
            is_wrong | (next_position == 6),
            False,
        )


def compare_learning_rates():
    """Draw the return and entropy of REINFORCE at three learning rates."""
    study = run_study(
        "reinforce", config={"average": "steps"}, vary={"learning_rate": [1e-4, 0.01, 1.0]}
    )
    draw_panels(
        "step-size",
        *(
            (f"{title}, by learning rate", study, study.entries, key)
            for title, key in (("Return", "current_reward"), ("Entropy", "entropy"))
        ),
    )


def compare_reward_scales():
    """Train at three reward scales. Printed scores are scaled; the figure's are not."""
    panels = []
    for normalized, rate in (False, 0.01), (True, 0.3):
        envs = {f"{scale:g}": ScaledCartPole(scale) for scale in (0.01, 1, 100)}
        config = {"average": "steps", "normalize_advantages": normalized, "learning_rate": rate}
        study = run_study("reinforce", envs, config=config)
        for entry in study.entries:
            for run in entry.runs:
                run.curve["current_reward"] = [
                    x and x / float(entry.env) for x in run.curve["current_reward"]
                ]
        entries = [replace(entry, label=f"rewards × {entry.env}") for entry in study.entries]
        panels.append((f"normalize_advantages={normalized}", study, entries, "current_reward"))
    draw_panels("reward-scale", *panels)


def compare_entropy_bonuses():
    """Draw the return and entropy of REINFORCE at three values of `ent_coef`."""
    config = {"hidden_sizes": [], "learning_rate": 0.5, "gamma": 1.0}
    study = run_study(
        "reinforce", DeceptiveChain(), 100_000, config=config, vary={"ent_coef": [0.0, 0.1, 0.3]}
    )
    draw_panels(
        "entropy-bonus",
        *(
            (f"{title}, by ent_coef", study, study.entries, key)
            for title, key in (("Return", "current_reward"), ("Entropy", "entropy"))
        ),
    )


def compare_ppo_with_vpg():
    """Train on rollouts of 8 × 256 steps, with SGD, λ = 1 and the critic at the policy's rate."""
    shared = {"n_steps": 256, "optimizer": "sgd", "gae_lambda": 1.0, "bootstrap_time_limits": False}
    shared |= {"learning_rate": 0.01, "vf_learning_rate": 0.001, "vf_coef": 0.1}
    ppo = {"n_epochs": 1, "clip_eps": 1.0}
    variants = {
        "VPG": "vpg",
        "PPO, one minibatch": {"algorithm": "ppo", "config": ppo | {"batch_size": 2048}},
        "PPO, minibatches of 64": {"algorithm": "ppo", "config": ppo | {"batch_size": 64}},
    }
    study = run_study(variants, config=shared)
    draw_panels(
        "ppo-as-vpg",
        ("Return", study, study.entries, "current_reward"),
        ("Entropy", study, study.entries, "entropy"),
    )


def reproduce_corridor_figure():
    """The book's step sizes are halved, since a table entry and a bias both hold each logit."""
    n_seeds = 30
    n_episodes = 3000
    window = 50
    settings = {
        f"REINFORCE, α = 2^{power}": ("reinforce", {"learning_rate": 2.0**power / 2})
        for power in (-12, -13, -14)
    }
    settings["with a baseline, α = 2^-9"] = (
        "vpg",
        {"learning_rate": 2.0**-9 / 2, "vf_learning_rate": 2.0**-4},
    )
    with figures.create_panels(2) as (figure, (returns, probabilities)):
        for index, (label, (algorithm, config)) in enumerate(settings.items()):
            runs = [
                train_on_corridor(
                    create_corridor_trainer(algorithm, 0.05, seed, **config), n_episodes, window
                )
                for seed in range(n_seeds)
            ]
            means = statistics.estimate(np.moveaxis(runs, 0, -1), lambda x: x.mean(-1))
            style = figures.get_line_style(index)
            episodes = window * np.arange(1, n_episodes // window + 1)
            for axes, value, low, high in zip((returns, probabilities), *means, strict=True):
                axes.plot(episodes, value, **style)
                axes.fill_between(
                    episodes, low, high, color=style["color"], alpha=0.18, linewidth=0
                )
            for count in 1000, n_episodes:
                values = np.array(runs)[:, :, count // window - 1]
                mean, right = values.mean(0)
                median, median_right = np.median(values, 0)
                print(
                    f"{label}, episode {count}: return {mean:.1f} (median {median:.1f}), "
                    f"right {right:.2f} (median {median_right:.2f})",
                    flush=True,
                )
        for axes, name, best in (
            (returns, "return of an episode", -11.66),
            (probabilities, "probability of right", 0.586),
        ):
            axes.axhline(best, color="black", linewidth=0.8, linestyle=":")
            axes.set(xlabel="episodes", ylabel=name)
        returns.set_ylim(-90, -5)
        figures.add_legend(figure, list(settings))
        figures.save_figure(figure, FIGURES / "corridor.png")


def train_on_corridor(trainer, n_episodes, window):
    """Return each window's mean return, and the probability of right at its end."""
    totals = [0]
    samples = [(0, 0.05)]
    while len(totals) <= n_episodes:
        length = totals[-1] - totals[-2] if len(totals) > 1 else 80
        trainer.train(
            window * length // 2, callbacks=[lambda metrics, _: totals.append(metrics["timesteps"])]
        )
        samples.append((len(totals) - 1, trainer.action_probabilities(0)[RIGHT]))
    ends = np.arange(0, n_episodes + 1, window)
    return -np.diff(np.array(totals)[ends]) / window, np.interp(
        ends[1:], *zip(*samples, strict=True)
    )


if __name__ == "__main__":
    by_name = {
        "unbiased": measure_bias,
        "variance": measure_variance,
        "vpg-beats-reinforce": compare_baselines,
        "textbook": score_textbook_preset,
        "step-size": compare_learning_rates,
        "reward-scale": compare_reward_scales,
        "entropy-bonus": compare_entropy_bonuses,
        "ppo-as-vpg": compare_ppo_with_vpg,
        "corridor": reproduce_corridor_figure,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claims", nargs="+", choices=by_name)
    for name in parser.parse_args().claims:
        by_name[name]()
