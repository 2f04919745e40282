"""How often the health checks fire on runs that collapse, and on healthy ones.

A run is healthy if it has the default settings. One with 30 or 300 times the learning rate has
collapsed if its final return gains less than a quarter of what the healthy ones gain over the
untrained policy. The thresholds were set on CartPole, Acrobot and Pendulum, with seeds 0 and 1.
"""

import contextlib
import statistics
import warnings

from policygrad import HealthWarning, NonFiniteError, Trainer

STEPS = {
    "Taxi-v4": 200_000,
    "FrozenLake-v1": 100_000,
    "LunarLander-v3": 50_000,
    "InvertedPendulum-v5": 40_000,
}
SEEDS = (10, 11)


def train_and_check(algorithm, env, seed, factor):
    """Train at `factor` times the default learning rate. Return the score and the warnings."""
    rate = Trainer(algorithm, env).config.learning_rate
    trainer = Trainer(algorithm, env, seed=seed, config={"learning_rate": factor * rate})
    with warnings.catch_warnings(record=True) as caught, contextlib.suppress(NonFiniteError):
        warnings.simplefilter("always")
        trainer.train(STEPS[env])
    messages = [str(result.message) for result in caught if result.category is HealthWarning]
    return trainer.train(0)["mean_reward"], messages


if __name__ == "__main__":
    detections = {"collapsed": [], "healthy": []}
    for env in STEPS:
        untrained = Trainer("ppo", env).evaluate(100, deterministic=False)["mean_reward"]
        for algorithm in "reinforce", "vpg", "a2c", "ppo":
            runs = {"healthy": [train_and_check(algorithm, env, seed, 1) for seed in SEEDS]}
            gain = statistics.fmean(score for score, _ in runs["healthy"]) - untrained
            high_rate_runs = [
                train_and_check(algorithm, env, seed, factor)
                for seed, factor in zip(SEEDS, (30, 300), strict=True)
            ]
            runs["collapsed"] = [
                result for result in high_rate_runs if result[0] - untrained < gain / 4
            ]
            for kind, results in runs.items():
                detections[kind] += [bool(messages) for _, messages in results]
                for score, messages in results:
                    if bool(messages) == (kind == "healthy"):
                        print(
                            f"Wrong on {kind} {algorithm}, {env}, return {score:.3g}: {messages}",
                            flush=True,
                        )
    for kind, fired in detections.items():
        print(f"Fired on {sum(fired)} of {len(fired)} {kind} runs")
