"""The course's figures: `python benchmarks/course.py NAME` draws one, and prints its numbers."""

import argparse
import contextlib

import gymnasium as gym
import numpy as np
from claims import FIGURES, LAKE, compute_squared_errors

from policygrad import Trainer, compare, measure_gradients
from policygrad.envs.corridor import ShortCorridor
from policygrad.monitoring import figures
from policygrad.study.reporting.plots import draw_curves

BLUE, ORANGE, GREEN = figures.COLORS[:3]
RIGHT = 0.25  # the probability of going right under the fixed policy of the corridor's figures


@contextlib.contextmanager
def create_figure(name, count=2):
    """Yield the axes of `count` panels, and then save the figure under `name`."""
    with figures.create_panels(count) as (figure, panels):
        yield panels
        for axes in panels:
            if axes.get_legend_handles_labels()[0]:
                axes.legend(fontsize=9)
        figures.save_figure(figure, FIGURES / f"course-{name}.png")


def compute_corridor_return(p):
    """Return the exact expected return of going right with probability `p`."""
    return -(4 - 2 * p) / (p * (1 - p))


def compute_corridor_gradient(p):
    """Return the gradient with respect to θ, the logit of going right."""
    return (
        (compute_corridor_return(p + 1e-6) - compute_corridor_return(p - 1e-6)) / 2e-6 * p * (1 - p)
    )


def sample_corridor_episode(p, rng):
    """Return the cells and actions of one episode that goes right with probability `p`."""
    env = ShortCorridor()
    cells = [0]
    actions = []
    is_done = False
    env.reset()
    while not is_done:
        actions.append(int(rng.random() < p))
        is_done = env.step(actions[-1])[2]
        cells.append(3 if is_done else env.cell)
    return np.array(cells), np.array(actions)


def estimate_corridor_gradients(count):
    """Return `count` single-episode gradient estimates for each estimator."""
    rng = np.random.default_rng(0)
    scores = [sample_corridor_episode(RIGHT, rng)[1] - RIGHT for _ in range(count)]
    to_go = [-np.arange(len(x), 0, -1.0) for x in scores]
    baseline = np.concat(to_go).mean()
    pairs = list(zip(scores, to_go, strict=True))
    return {
        "whole return": np.array([x.sum() * g[0] for x, g in pairs]),
        "reward-to-go": np.array([x @ g for x, g in pairs]),
        "with a baseline": np.array([x @ (g - baseline) for x, g in pairs]),
    }


def draw_problem():
    rng = np.random.default_rng(3)
    with create_figure("problem") as (paths, returns):
        for index in range(3):
            cells = sample_corridor_episode(0.5, rng)[0]
            label = f"return {1 - len(cells)}"
            paths.plot(
                cells + 0.06 * (index - 1), marker=".", label=label, **figures.get_line_style(index)
            )
        paths.set(title="Three episodes of a coin-flipping policy", xlabel="step t")
        paths.set_xticks(range(0, 18, 3))
        paths.set_yticks(range(4), ["cell 1", "cell 2", "cell 3", "goal"])
        probabilities = rng.uniform(0.08, 0.95, 400)
        p = np.linspace(0.06, 0.97, 200)
        episode_returns = [-len(sample_corridor_episode(x, rng)[1]) for x in probabilities]
        returns.plot(
            probabilities,
            episode_returns,
            ".",
            color=BLUE,
            alpha=0.3,
            markeredgewidth=0,
            label="one episode",
        )
        returns.plot(p, compute_corridor_return(p), color=ORANGE, label="expected return J")
        returns.set(title="Returns of many policies", xlabel="probability p of going right")
        returns.set(ylabel="return", ylim=(-80, 0))


def draw_gradient():
    true_gradient = compute_corridor_gradient(RIGHT)
    theta = np.log(RIGHT / (1 - RIGHT))
    print(f"J = {compute_corridor_return(RIGHT):.2f}, gradient {true_gradient:.2f}")
    with create_figure("gradient") as (objective, means):
        x = np.linspace(-2.5, 3, 200)
        tangent_range = theta + np.array([-0.7, 0.7])
        objective.plot(x, compute_corridor_return(1 / (1 + np.exp(-x))), color=BLUE)
        tangent = compute_corridor_return(RIGHT) + true_gradient * (tangent_range - theta)
        objective.plot(
            tangent_range, tangent, color=ORANGE, label=f"slope {true_gradient:.1f} at p = {RIGHT}"
        )
        objective.set(title="The hill to climb", xlabel="θ", ylabel="J(θ)")
        count = np.arange(1, 20_001)
        for row in estimate_corridor_gradients(100_000)["whole return"].reshape(5, -1):
            means.plot(count[9:], (row.cumsum() / count)[9:], color=BLUE, alpha=0.6, linewidth=1)
        means.axhline(true_gradient, color=ORANGE, label="the true slope")
        means.set(title="Five estimates of that slope", xlabel="episodes averaged", xscale="log")
        means.set_ylim(-25, 50)
        figures.label_log_axis(means.xaxis)


def draw_histogram(axes, name, estimates):
    """Draw the distribution of the mean of ten `estimates`."""
    batches = estimates.reshape(-1, 10).mean(1)
    wrong_sign_fraction = (batches < 0).mean()
    print(
        f"{name}: mean {batches.mean():.1f}, std {batches.std():.1f}, wrong sign "
        f"{wrong_sign_fraction:.0%}"
    )
    axes.hist(
        batches,
        np.linspace(-50, 90, 71),
        color=BLUE,
        weights=np.full(len(batches), 100 / len(batches)),
    )
    axes.axvspan(-50, 0, color="black", alpha=0.07, linewidth=0)
    axes.axvline(compute_corridor_gradient(RIGHT), color=ORANGE, label="the true slope")
    axes.set(
        title=f"{name.capitalize()}: {wrong_sign_fraction:.0%} point the wrong way", ylim=(0, 13)
    )
    axes.set(xlabel="estimate from 10 episodes", ylabel="% of estimates", xlim=(-50, 90))


def draw_noise():
    estimates = estimate_corridor_gradients(200_000)
    for name, estimators in {"noise": list(estimates)[:2], "baseline": list(estimates)[1:]}.items():
        with create_figure(name) as panels:
            for axes, estimator in zip(panels, estimators, strict=True):
                draw_histogram(axes, estimator, estimates[estimator])


def sample_cartpole_episodes(trainer, count):
    """Yield each episode's observations, and the critic's values of them."""
    env = gym.make("CartPole-v1")
    for seed in range(count):
        observations = [env.reset(seed=seed)[0]]
        is_done = False
        while not is_done:
            action = trainer.predict(observations[-1], deterministic=False)
            observation, _, terminated, truncated, _ = env.step(action)
            observations.append(observation)
            is_done = terminated or truncated
        values = trainer.value(np.array(observations))
        yield np.array(observations[:-1]), np.r_[values[:-1], 0 if terminated else values[-1]]


def compute_discounted_sums(x, decay):
    """Return the sum of `x` from each index onward, discounted by `decay`."""
    return np.array([x[t:] @ decay ** np.arange(len(x) - t) for t in range(len(x))])


def train_partway():
    """Return a trainer whose policy balances for about 50 steps, with a converged critic."""
    trainer = Trainer("vpg", "CartPole-v1", monitor={"target_score": 40})
    trainer.train(1e6)
    frozen = Trainer("vpg", "CartPole-v1", config={"learning_rate": 0.0})
    frozen.set_weights(trainer.weights)
    frozen.train(100_000)
    return frozen


def draw_critic():
    episodes = list(sample_cartpole_episodes(train_partway(), 100))
    to_go = np.concat([compute_discounted_sums(np.ones(len(x)), 0.99) for x, _ in episodes])
    angle = np.concat([x[:, 2] for x, _ in episodes])
    value = np.concat([v[:-1] for _, v in episodes])
    print(f"std of G - mean {to_go.std():.1f}, of G - V {(to_go - value).std():.1f}")
    with create_figure("critic") as (by_state, by_value):
        for axes, x in (by_state, np.degrees(angle)), (by_value, value):
            axes.plot(x, to_go, ".", color=BLUE, alpha=0.2, markersize=3, markeredgewidth=0)
            axes.set_ylabel("reward-to-go")
        by_state.axhline(to_go.mean(), color=ORANGE, label="the mean as a baseline")
        by_state.set(title="What follows depends on the state", xlabel="the pole's angle, °")
        by_state.set_ylim(0, 1.2 * to_go.max())
        by_value.plot([0, value.max()], [0, value.max()], color=ORANGE, label="the critic as one")
        by_value.set(title="A critic predicts much of it", xlabel="the critic's value V(s)")


def draw_gae():
    with create_figure("luck", 1) as (axes,):
        episodes = sorted(sample_cartpole_episodes(train_partway(), 20), key=lambda x: len(x[0]))
        values = episodes[-1][1]
        errors = 1 + 0.99 * values[1:] - values[:-1]
        for color, lam in (BLUE, 1), (ORANGE, 0.8):
            axes.plot(compute_discounted_sums(errors, 0.99 * lam), color=color, label=f"λ = {lam}")
        axes.set(title="Advantages along one lucky episode", xlabel="step t", ylabel="estimate")
    lambdas = [0.95, 0.9, 0.8, 0.65, 0.5, 0.25, 0.0]
    report = measure_gradients(
        **LAKE, compare_batch_sizes=[4, 256], lambdas=lambdas, n_batches=1000
    )
    with create_figure("gae") as panels:
        for axes, size in zip(panels, (4, 256), strict=True):
            bias, variance = np.array(list(compute_squared_errors(report, size).values())[3:-1]).T
            axes.plot([1, *lambdas], variance, color=BLUE, marker=".", label="variance")
            axes.plot([1, *lambdas], bias, color=ORANGE, marker=".", label="bias²")
            axes.plot([1, *lambdas], bias + variance, color="black", linestyle=":", label="both")
            axes.set(title=f"The gradient from {size} episodes", xlabel="λ", ylabel="squared error")


def draw_surrogate():
    p = np.linspace(0.06, 0.985, 300)
    slope = compute_corridor_gradient(RIGHT) / (RIGHT * (1 - RIGHT))  # the surrogate is linear in p
    with create_figure("ratios", 1) as (axes,):
        axes.plot(p, compute_corridor_return(p), color=BLUE, label="the true return J")
        surrogate = compute_corridor_return(RIGHT) + slope * (p - RIGHT)
        axes.plot(p, surrogate, color=ORANGE, label="what the old episodes promise")
        axes.plot(RIGHT, compute_corridor_return(RIGHT), "o", color="black", label="the old policy")
        axes.set(xlabel="probability p of going right", ylabel="return", ylim=(-70, 30))


def draw_fisher():
    with create_figure("fisher") as panels:
        for axes, std in zip(panels, (1, 0.1), strict=True):
            x = np.linspace(-3, 3.3, 600)
            for color, label, mean in (BLUE, "before", 0), (ORANGE, "after", 0.3):
                density = np.exp(-(((x - mean) / std) ** 2) / 2) / std / np.sqrt(2 * np.pi)
                axes.plot(x, density, color=color, label=label)
            axes.set(title=f"σ = {std}: the mean moves by 0.3, KL = {0.3**2 / 2 / std**2:.3g}")
            axes.set(xlabel="action", ylabel="probability density")


def draw_clipping():
    ratio = np.linspace(0.4, 1.6, 241)
    with create_figure("clip") as panels:
        for axes, (kind, sign) in zip(panels, (("good", 1), ("bad", -1)), strict=True):
            clipped = np.minimum(sign * ratio, sign * ratio.clip(0.8, 1.2))
            axes.plot(ratio, sign * ratio, color=BLUE, linestyle=":", label="unclipped")
            axes.plot(ratio, clipped, color=ORANGE, label="PPO's")
            axes.plot(1, sign, "o", color="black", label="where an update starts")
            axes.set(
                title=f"A {kind} action, with advantage {sign:+d}",
                xlabel="ratio ρ",
                ylabel="objective",
            )


def draw_study(name, algorithms, metrics, **options):
    """Compare `algorithms` on CartPole, and draw a panel for each of `metrics`."""
    study = compare(algorithms, "CartPole-v1", seeds=10, eval_episodes=0, **options)
    print(study)
    with create_figure(name, len(metrics)) as panels:
        for axes, metric in zip(panels, metrics, strict=True):
            draw_curves(axes, study, study.entries, metric)
        labels = [x.label.split(" ", 1)[-1] if "=" in x.label else x.label for x in study.entries]
        figures.add_legend(panels[0].figure, labels)


def compute_estimator_errors(size, sample_count=100_000):
    """Return the squared error, relative to the true gradient's, of both estimators on a bowl.

    Q(a) = −|a − 1|² has `size` elements, the policy is standard normal, and the gradient is with
    respect to its mean.
    """
    actions = np.random.default_rng(0).standard_normal((sample_count, size))
    values = -((actions - 1) ** 2).sum(1, keepdims=True)
    squared_scores = (actions**2).sum(1, keepdims=True)
    best_baseline = (values * squared_scores).mean() / squared_scores.mean()
    estimates = actions * (values - best_baseline), -2 * (actions - 1)
    return [((estimate - 2) ** 2).mean() / 4 for estimate in estimates]


def draw_expected_gradient():
    sizes = [1, 2, 4, 8, 16, 32]
    sampled, reparameterized = np.transpose([compute_estimator_errors(size) for size in sizes])
    print(f"sampled: {sampled.round(1)}; reparameterised: {reparameterized.round(1)}")
    study = compare(["ppo", "epg"], "Pendulum-v1", total_timesteps=40_000, seeds=5)
    print(study)
    with create_figure("expected") as (errors, curves):
        errors.plot(sizes, sampled, color=BLUE, marker=".", label="the action taken")
        errors.plot(sizes, reparameterized, color=ORANGE, marker=".", label="reparameterised")
        errors.set(title="One estimate of the gradient", xlabel="elements of the action")
        errors.set_ylabel("squared error / squared gradient")
        draw_curves(curves, study, study.entries, None)
        for line, entry in zip(curves.lines, study.entries, strict=True):
            line.set_label(entry.label)
        curves.set_title("Pendulum, five seeds")


def compare_epochs():
    variants = {
        name: {"algorithm": "ppo", "config": {"clip_eps": width, "target_kl": None, "n_epochs": 40}}
        for name, width in {"no clip": 1e9, "clip at 0.2": 0.2}.items()
    }
    draw_study("epochs", variants, [None, "approx_kl"], total_timesteps=60_000)


def compare_learning_rates():
    options = {"vary": {"learning_rate": [1e-4, 4e-3, 0.1]}, "config": {"target_kl": None}}
    draw_study("rates", "vpg", [None, "entropy", "approx_kl"], total_timesteps=150_000, **options)


def compare_batch_sizes():
    options = {"vary": {"n_episodes": [2, 16, 128]}, "config": {"n_envs": 2, "target_kl": None}}
    draw_study("batch-sizes", "reinforce", [None], total_timesteps=600_000, **options)


if __name__ == "__main__":
    by_name = {
        "problem": draw_problem,
        "gradient": draw_gradient,
        "noise": draw_noise,
        "critic": draw_critic,
        "gae": draw_gae,
        "ratios": draw_surrogate,
        "fisher": draw_fisher,
        "clip": draw_clipping,
        "expected": draw_expected_gradient,
        "epochs": compare_epochs,
        "rates": compare_learning_rates,
        "batch-sizes": compare_batch_sizes,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=by_name)
    for name in parser.parse_args().names:
        by_name[name]()
