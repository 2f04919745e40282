"""One library on one workload: `python speed_worker.py LIBRARY WORKLOAD`.

After a warm-up, it trains once for each line on standard input and prints its steps a second.
Each `prepare_*` function returns a function that trains for a given number of batches.
"""

import sys
from functools import cache, partial

from timing import measure_seconds
from workloads import ALL_WORKLOADS

ROUND_SECONDS = 2.0


def create_trainer(workload, **options):
    """Return a `Trainer` for `workload`, with the peers' values for all other settings."""
    from synthetic_envs import SPACES, make_env, make_flat_minatar

    from policygrad import Trainer

    config = {"hidden_sizes": [64, 64], "activation": "tanh"}
    config |= {"n_envs": workload.n_envs, "n_steps": workload.n_steps, **workload.settings}
    config |= {"normalize_obs": False, "normalize_rewards": False}
    config |= {"gamma": 0.99, "ent_coef": 0.0, "initial_std": 1.0}
    if workload.algorithm != "trpo":
        config["learning_rate"] = 7e-4 if workload.algorithm == "a2c" else 3e-4
        config |= {"target_kl": None, "vf_rate_factor": 1.0}
    if workload.env == "images":
        config |= {"hidden_sizes": [512], "activation": "relu"}
    env = workload.env
    if env == "dispatching":
        config["pointer_input"] = "observation"
    if env in (*SPACES, "dispatching"):
        env = partial(make_env, env)
    elif env.endswith("-MinAtar"):
        env = make_flat_minatar(env)
    return Trainer(
        workload.algorithm,
        env,
        config=config,
        compiled=workload.compiled,
        n_workers=workload.n_workers,
        device=workload.device,
        **options,
    )


def prepare_policygrad(workload):
    trainer = create_trainer(workload)
    return lambda batch_count: trainer.train(batch_count * workload.steps_per_batch)


def prepare_rejax(workload):
    import jax
    from rejax import PPO

    @cache
    def compile_training(batch_count):
        step_count = batch_count * workload.steps_per_batch
        agent = PPO.create(
            env=workload.env,
            num_envs=workload.n_envs,
            num_steps=workload.n_steps,
            num_epochs=workload.settings["n_epochs"],
            num_minibatches=workload.steps_per_batch // workload.settings["batch_size"],
            total_timesteps=step_count,
            eval_freq=step_count,
            skip_initial_evaluation=True,
            max_grad_norm=0.5,
            ent_coef=0.0,
            agent_kwargs={
                "activation": "tanh",
                "hidden_layer_sizes": workload.settings.get("hidden_sizes", (64, 64)),
            },
        ).replace(eval_callback=lambda *_: ())
        return jax.jit(agent.train)

    key = jax.random.PRNGKey(0)
    return lambda batch_count: jax.block_until_ready(compile_training(batch_count)(key))


def prepare_sb3(workload):
    import torch
    from sb3_contrib import TRPO, RecurrentPPO
    from sb3_entities import PadRows, PointerPolicy
    from stable_baselines3 import A2C, PPO
    from stable_baselines3.common.vec_env import DummyVecEnv
    from synthetic_envs import make_env

    # One thread is torch's faster setting for these small networks, but not for convolutions.
    torch.set_num_threads(2 if workload.env == "images" else 1)
    make = partial(make_env, workload.env)
    has_entities = workload.env == "dispatching"
    envs = DummyVecEnv([(lambda: PadRows(make())) if has_entities else make] * workload.n_envs)
    settings = {key: value for key, value in workload.settings.items() if key != "precision"}
    policy = "MlpPolicy"
    policy_kwargs = {"net_arch": settings.pop("hidden_sizes", [64, 64])}
    if workload.env == "images":
        policy = "CnnPolicy"
        policy_kwargs = {"share_features_extractor": False}
    elif workload.env == "dict":
        policy = "MultiInputPolicy"
    elif has_entities:
        policy = PointerPolicy
    if workload.algorithm == "trpo":
        settings = {
            "cg_max_steps": settings["cg_steps"],
            "n_critic_updates": settings["vf_steps"],
            "batch_size": workload.steps_per_batch,
        }
    model_class = {"ppo": PPO, "a2c": A2C, "trpo": TRPO}[workload.algorithm]
    if settings.pop("memory", None):
        settings.pop("memory_window", None)  # it cuts sequences at episodes and minibatches
        model_class = RecurrentPPO
        policy = "MlpLstmPolicy"
        policy_kwargs["lstm_hidden_size"] = settings.pop("memory_size")
    model = model_class(
        policy, envs, n_steps=workload.n_steps, policy_kwargs=policy_kwargs, seed=0, **settings
    )
    return lambda batch_count: model.learn(
        batch_count * workload.steps_per_batch, reset_num_timesteps=False
    )


def prepare_rlox(workload):
    import torch
    from rlox.algorithms.a2c import A2C
    from rlox.algorithms.ppo import PPO
    from rlox.algorithms.trpo import TRPO

    torch.set_num_threads(1)
    settings = workload.settings
    if workload.algorithm == "trpo":
        settings = {"cg_iters": settings["cg_steps"], "vf_epochs": settings["vf_steps"]}
    model_class = {"ppo": PPO, "a2c": A2C, "trpo": TRPO}[workload.algorithm]
    model = model_class(workload.env, n_envs=workload.n_envs, n_steps=workload.n_steps, **settings)
    return lambda batch_count: model.train(batch_count * workload.steps_per_batch)


LIBRARIES = {
    "policygrad": prepare_policygrad,
    "rejax": prepare_rejax,
    "sb3": prepare_sb3,
    "rlox": prepare_rlox,
}


def main():
    library, workload_name = sys.argv[1:]
    workload = ALL_WORKLOADS[workload_name]
    train = LIBRARIES[library](workload)
    probe_count = 1 if workload.env == "images" else max(1, 8192 // workload.steps_per_batch)
    if workload.device == "gpu":
        probe_count *= 16  # otherwise the call's overhead is most of the time
    train(probe_count)
    batch_count = max(1, round(ROUND_SECONDS * probe_count / measure_seconds(train, probe_count)))
    if library == "rejax":  # it compiles again for each length
        train(batch_count)
    print("ready", flush=True)
    step_count = batch_count * workload.steps_per_batch
    for _ in sys.stdin:
        print(step_count / measure_seconds(train, batch_count), flush=True)


if __name__ == "__main__":
    main()
