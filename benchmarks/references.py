"""Published scores, the settings that they were reached with."""

from typing import NamedTuple

import gymnasium as gym


class Reference(NamedTuple):
    """A published result, and the settings that reproduce its conditions."""

    name: str
    algorithm: str
    config: dict
    scores: dict[str, float]  # by our version of each env
    is_greedy: bool  # or else returns in training
    kl_is_per_dimension: bool = False

    def get_config(self, env):
        """Return the config for `env`.

        A KL averaged over n dimensions is ours over n, as is its Fisher matrix.
        """
        if not self.kl_is_per_dimension:
            return self.config
        (n,) = gym.make(env).action_space.shape
        return self.config | {key: n * self.config[key] for key in ("target_kl", "cg_damping")}


# Every setting is given, so that a change of our defaults changes none of these runs.
SHARED = {"gamma": 0.99, "gae_lambda": 0.95, "ent_coef": 0.0, "initial_std": 1.0}
SHARED |= {"hidden_sizes": [64, 64], "activation": "tanh", "optimizer": "adam"}
SHARED |= {"normalize_obs": True, "normalize_rewards": True, "normalize_advantages": True}
SHARED |= {"input_spread": None, "stagger_episodes": False}

# Its ppo_continuous_action.py, whose value loss has a factor ½ besides its vf_coef of 0.5.
CLEANRL = Reference(
    "CleanRL",
    "ppo",
    SHARED
    | {"n_envs": 1, "n_steps": 2048, "n_epochs": 10, "batch_size": 64, "clip_eps": 0.2}
    | {"learning_rate": "linear:3e-4:0", "vf_coef": 0.25, "max_grad_norm": 0.5}
    | {"target_kl": None, "vf_rate_factor": 1.0, "bootstrap_time_limits": False},
    {"HalfCheetah-v5": 1443, "Hopper-v5": 2383, "Walker2d-v5": 2288},
    is_greedy=False,
)
# The RL Zoo's hyperparams/trpo.yml for MuJoCo.
SB3_CONTRIB = Reference(
    "sb3-contrib",
    "trpo",
    SHARED
    | {"n_envs": 2, "n_steps": 1024, "target_kl": 0.01, "cg_steps": 25, "cg_damping": 0.1}
    | {"vf_steps": 20, "vf_batch_size": 128, "vf_learning_rate": 1e-3, "max_grad_norm": None}
    | {"bootstrap_time_limits": True},
    {"Hopper-v5": 3372, "Walker2d-v5": 4502},
    is_greedy=True,
    kl_is_per_dimension=True,
)

# The RL Zoo's tuned agents: one run each, greedy, on LunarLander-v2 and MuJoCo v3.
ZOO = {
    ("ppo", "Acrobot-v1"): -74,
    ("ppo", "MountainCar-v0"): -110,
    ("ppo", "MountainCarContinuous-v0"): 88,
    ("ppo", "Pendulum-v1"): -172,
    ("ppo", "LunarLander-v3"): 242,
    ("ppo", "HalfCheetah-v5"): 5819,
    ("ppo", "Hopper-v5"): 2410,
    ("ppo", "Walker2d-v5"): 3479,
}
