"""The examples of docs/libraries.md, and two peers on their own envs. Run it in .venv-envs."""

import argparse
import functools
import re
from pathlib import Path

import numpy as np
from timing import measure_interleaved, measure_seconds, measure_steps_per_second

from policygrad import Trainer

PAGE = (Path(__file__).parent.parent / "docs" / "libraries.md").read_text("utf-8")
EXAMPLES = dict(re.findall(r"```py\n# ([\w-]+)\n(.*?)```", PAGE, re.DOTALL))


def run_example(name):
    """Run the page's example `name`, and print its steps, score and time."""
    names = {}
    elapsed = measure_seconds(exec, EXAMPLES[name], names)
    steps = names["trainer"].timesteps
    score = np.round(names["score"], 3)
    print(f"| `{name}` | {steps:,} | {score} | {elapsed:.0f} s |", flush=True)


def create_supersuit_ppo(seed, **options):
    """Return Stable-Baselines3's PPO on eight games of simple_spread, through SuperSuit."""
    import supersuit
    import torch
    from mpe2 import simple_spread_v4
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    torch.manual_seed(seed)  # SuperSuit's wrapper cannot be seeded
    agents = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
    games = supersuit.concat_vec_envs_v1(agents, 8, base_class="stable_baselines3")
    return PPO("MlpPolicy", games, **options)


def compare_supersuit_scores(n_steps=4 * 2048 * 24):
    """Train both libraries on eight games, and score them greedily on the same 100 games."""
    from mpe2 import simple_spread_v4

    def evaluate(policy):
        env = simple_spread_v4.parallel_env()
        total = 0.0
        for seed in range(100):
            observations = env.reset(seed=seed)[0]
            while env.agents:
                actions = policy(np.array([observations[agent] for agent in env.agents]))
                observations, rewards, *_ = env.step(dict(zip(env.agents, actions, strict=True)))
                total += np.mean(list(rewards.values())) / 100
        return total

    for seed in 100, 101:
        trainer = Trainer("ppo", simple_spread_v4.parallel_env, seed=seed)
        trainer.train(n_steps)
        print(f"seed {seed}: ours {evaluate(trainer.predict):.1f}")
        for gamma in 0.99, 0.9:  # its default, and ours
            model = create_supersuit_ppo(seed, gamma=gamma).learn(n_steps)
            peer_score = evaluate(lambda x, model=model: model.predict(x, deterministic=True)[0])
            print(f"seed {seed}: SB3 at gamma {gamma} {peer_score:.1f}", flush=True)


def compare_supersuit_speed(n_steps=128 * 24 * 3):
    """Time both on eight games, 128 steps a batch, and ten epochs in minibatches of 128."""
    from mpe2 import simple_spread_v4

    model = create_supersuit_ppo(0, n_steps=128, batch_size=128)
    config = {"target_kl": None}
    rounds = [lambda: n_steps / measure_seconds(model.learn, n_steps)]
    for n_workers in 0, 2:
        trainer = Trainer("ppo", simple_spread_v4.parallel_env, config=config, n_workers=n_workers)
        trainer.train(1)
        rounds.append(functools.partial(measure_steps_per_second, trainer, n_steps))
    print(
        "SB3 {:,.0f}, ours {:,.0f}, with two workers {:,.0f}".format(
            *measure_interleaved(rounds, 3)
        )
    )


def compare_with_brax(
    n_envs=256, n_steps=16, n_epochs=4, n_minibatches=4, n_updates=8, device="cpu"
):
    """Time both on the same ant, 64×64 tanh networks and batches, compilation excluded."""
    import jax
    from brax import envs
    from brax.training.agents.ppo import networks, train

    # Brax still calls this, which JAX has withdrawn. With one device it only adds an axis.
    jax.device_put_replicated = lambda tree, _: jax.tree.map(
        lambda x: jax.numpy.array(x)[None], tree
    )
    ant = envs.get_environment("ant", backend="spring")
    batch = n_envs * n_steps
    config = {"n_envs": n_envs, "n_steps": n_steps, "n_epochs": n_epochs}
    config["batch_size"] = batch // n_minibatches
    trainer = Trainer("ppo", ant, config=config, device=device)
    trainer.train(1)

    @jax.jit
    def step_env(state, actions):
        return jax.lax.scan(lambda x, action: (jax.vmap(ant.step)(x, action), None), state, actions)

    state = jax.jit(jax.vmap(ant.reset))(jax.random.split(jax.random.key(0), n_envs))
    actions = np.random.default_rng(0).uniform(-1, 1, (n_steps, n_envs, 8)).astype(np.float32)
    jax.block_until_ready(step_env(state, actions))
    speeds = {"ours": [], "Brax": [], "the env alone": []}

    def measure_epoch(step, metrics):
        """Brax calls this after each of its epochs, so the three take turns."""
        if step:
            speeds["Brax"].append(metrics["training/sps"])
            speeds["ours"].append(measure_steps_per_second(trainer, n_updates * batch))
            elapsed = measure_seconds(lambda: jax.block_until_ready(step_env(state, actions)))
            speeds["the env alone"].append(batch / elapsed)

    def make_networks(*shapes, **options):
        sizes = dict.fromkeys(("policy_hidden_layer_sizes", "value_hidden_layer_sizes"), (64, 64))
        return networks.make_ppo_networks(*shapes, **options, **sizes, activation=jax.nn.tanh)

    train.train(
        ant,
        num_timesteps=6 * n_updates * batch,
        episode_length=1000,
        num_envs=n_envs,
        unroll_length=n_steps,
        batch_size=n_envs // n_minibatches,
        num_minibatches=n_minibatches,
        num_updates_per_batch=n_epochs,
        normalize_observations=True,
        network_factory=make_networks,
        num_evals=7,
        num_eval_envs=1,
        progress_fn=measure_epoch,
    )
    print({name: f"{np.median(rounds[1:]):,.0f} steps/s" for name, rounds in speeds.items()})


def measure_ant_evaluation():
    """Time 128 episodes of an untrained ant, which last all of their 1,000 steps."""
    from brax import envs

    trainer = Trainer("ppo", envs.get_environment("ant", backend="spring"))
    step_count = sum(trainer.evaluate(128)["lengths"])
    print(f"128 episodes, {step_count:,} steps: {measure_seconds(trainer.evaluate, 128):.1f} s")


if __name__ == "__main__":
    comparisons = {
        "supersuit-scores": compare_supersuit_scores,
        "supersuit-speed": compare_supersuit_speed,
        "beside-brax": compare_with_brax,
        "ant-evaluation": measure_ant_evaluation,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*EXAMPLES, *comparisons])
    for name in parser.parse_args().names:
        if name in comparisons:
            comparisons[name]()
        else:
            run_example(name)
