"""Many seeds of the small PPO workload beside Rejax under `vmap`, from a cold start."""

import argparse
import math
import statistics
import sys
import tempfile

from startup import measure_process_seconds

STEPS = 2**18
POLICYGRAD_SCRIPT = f"""
import os, sys
from policygrad import compare
config = dict(n_steps=128, n_epochs=4, batch_size=256, normalize_obs=False, normalize_rewards=False)
config |= dict(learning_rate=3e-4, gamma=0.99, ent_coef=0.0, target_kl=None)
options = dict(total_timesteps={STEPS}, seeds=int(sys.argv[1]), config=config, eval_episodes=0)
study = compare("ppo", "CartPole-v1", device=os.environ["DEVICE"], **options)
assert not study.failures
"""
REJAX_SCRIPT = f"""
import sys, jax, rejax
agent = rejax.PPO.create(
    env="CartPole-v1", num_envs=8, num_steps=128, num_epochs=4, num_minibatches=4,
    max_grad_norm=0.5, ent_coef=0.0, total_timesteps={STEPS}, eval_freq={STEPS},
    skip_initial_evaluation=True, agent_kwargs=dict(activation="tanh"),
).replace(eval_callback=lambda *_: ())
keys = jax.random.split(jax.random.PRNGKey(0), int(sys.argv[1]))
jax.block_until_ready(jax.jit(jax.vmap(agent.train))(keys))
"""


def compare_times(peers_python, round_count, seed_count, device):
    """Print both libraries' median wall times for `seed_count` runs."""
    our_times = []
    peer_times = []
    for _ in range(round_count):
        with tempfile.TemporaryDirectory() as cache:
            variables = {"XDG_CACHE_HOME": cache, "DEVICE": device}
            our_times.append(
                measure_process_seconds(sys.executable, POLICYGRAD_SCRIPT, seed_count, **variables)
            )
        if peers_python:
            peer_times.append(measure_process_seconds(peers_python, REJAX_SCRIPT, seed_count))
    our_time = statistics.median(our_times)
    peer_time = statistics.median(peer_times or [math.nan])
    print(f"policygrad {our_time:.1f} s, Rejax {peer_time:.1f} s: {peer_time / our_time:.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    compare_times(options.peers_python, options.rounds, 20, "cpu")
