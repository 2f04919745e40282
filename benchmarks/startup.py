"""Seconds from starting a process to a solved CartPole: a greedy mean of 475 over 10 episodes.

policygrad uses its defaults, and Stable-Baselines3 the RL Zoo's settings. Both evaluate on
Gymnasium's env about every 4,096 steps, and the time includes imports and compilation.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

POLICYGRAD_SCRIPT = """
import sys
from policygrad import Trainer
monitor = {"eval_every": 4096, "target_score": 475}
trainer = Trainer("ppo", "CartPole-v1", seed=int(sys.argv[1]), monitor=monitor)
assert trainer.train(200_000)["eval_mean_reward"] >= 475
"""
SB3_SCRIPT = """
import sys, torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
torch.set_num_threads(1)
seed = int(sys.argv[1])
model = PPO(
    "MlpPolicy", make_vec_env("CartPole-v1", 8, seed), n_steps=32, batch_size=256, gae_lambda=0.8,
    gamma=0.98, n_epochs=20, learning_rate=lambda left: 1e-3 * left,
    clip_range=lambda left: 0.2 * left, seed=seed,
)
stop = EvalCallback(
    make_vec_env("CartPole-v1", 10, seed + 1000), StopTrainingOnRewardThreshold(475),
    n_eval_episodes=10, eval_freq=4096 // 8, verbose=0,
)
model.learn(100_000, stop)
assert stop.best_mean_reward >= 475
"""


def measure_process_seconds(python, code, argument, **environment):
    """Return the wall time of `python -c code argument`, with extra environment variables."""
    start = time.perf_counter()
    subprocess.run([python, "-c", code, str(argument)], check=True, env=os.environ | environment)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", required=True)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    times = []
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as cache:
            our_times = [
                measure_process_seconds(
                    sys.executable, POLICYGRAD_SCRIPT, seed, XDG_CACHE_HOME=cache
                )
                for _ in range(2)
            ]
        times.append([*our_times, measure_process_seconds(options.peers_python, SB3_SCRIPT, seed)])
    cold, warm, peer_time = map(statistics.median, zip(*times, strict=True))
    print(f"Stable-Baselines3: {peer_time:.1f} s")
    print(f"policygrad, first use: {cold:.1f} s, {peer_time / cold:.2f}×")
    print(f"policygrad, warm cache: {warm:.1f} s, {peer_time / warm:.2f}×")


if __name__ == "__main__":
    main()
