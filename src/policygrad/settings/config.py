"""The settings that all algorithms share, and the field types of algorithm configs."""

import re
from collections.abc import KeysView, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, override

import numpy as np
from pydantic import BeforeValidator, Field

from policygrad.errors import InputError
from policygrad.settings.model import AnyCase, Integer, NoneAsText, Real, Settings
from policygrad.settings.schedule import Scheduled

# Step counts are passed as float32, which represents integers exactly up to this value.
MAX_BATCH_STEPS = 2**24
MAX_KEYS = 1000

Fraction = Annotated[Real, Field(ge=0, le=1)]
Positive = Annotated[Real, Field(gt=0, le=1e30)]
Count = Annotated[Integer, Field(ge=1, le=MAX_BATCH_STEPS)]
OptionalCount = Annotated[Count | None, NoneAsText]
IterationCount = Annotated[Integer, Field(ge=1, le=10_000)]


def describe_field(text: str) -> Any:
    """Return a pydantic field annotation with `text` as the setting's help and documentation."""
    return Field(description=text)


def _parse_layer_sizes(value: Any) -> Any:
    """Convert the shorthands 64, "64,64" and "[64, 64]" to a list."""
    if isinstance(value, int | str):
        value = [value]
    if isinstance(value, list) and any(isinstance(size, str) for size in value):
        return re.findall(r"[^\s,\[\]()]+", " ".join(map(str, value)))
    return value


def _parse_keys(value: Any) -> Any:
    """Convert a collection of keys, or the shorthands "a", "a,b" and "[a, b]", to a sorted list."""
    if isinstance(value, str | int):
        value = [value]
    if not isinstance(value, list | tuple | set | frozenset | KeysView):
        return value
    text = ",".join(map(str, value)).removeprefix("[").removesuffix("]")
    keys = sorted({key.strip(" '\"") for key in text.split(",")} - {""})
    if not keys:
        raise ValueError("should name at least one key, or be none")
    if len(keys) > MAX_KEYS:
        raise ValueError(f"should name at most {MAX_KEYS:,} keys")
    return None if keys == ["none"] else keys


Keys = Annotated[tuple[str, ...] | None, BeforeValidator(_parse_keys), NoneAsText]
# An index of a Tuple is a key too.
Key = Annotated[str | None, BeforeValidator(lambda x: str(x) if type(x) is int else x), NoneAsText]
LayerSizes = Annotated[
    tuple[Annotated[Integer, Field(ge=1, le=65_536)], ...],
    Field(max_length=64),
    BeforeValidator(_parse_layer_sizes),
]
Activation = Annotated[
    Literal["tanh", "relu", "silu", "elu"],
    AnyCase,
    describe_field("activation function of the hidden layers"),
]
LayerNorm = Annotated[
    bool, describe_field("layer normalization before each hidden layer's activation")
]
Gamma = Annotated[Fraction, describe_field("discount factor of future rewards")]
EntCoef = Annotated[Scheduled, describe_field("coefficient of the entropy bonus")]
LearningRate = Annotated[Scheduled, describe_field("learning rate of the policy's optimizer")]
OptimizerName = Annotated[
    Literal["adam", "sgd", "rmsprop"], AnyCase, describe_field("gradient descent optimizer")
]
MaxGradNorm = Annotated[
    Positive | None,
    NoneAsText,
    describe_field("gradient clipping: maximum norm of each network's gradient, or none"),
]
NormalizeAdvantages = Annotated[
    bool, describe_field("normalize advantages to zero mean and unit variance in each batch")
]
NSteps = Annotated[Count, describe_field("rollout length: steps of each env per update")]
RewardToGo = Annotated[
    bool, describe_field("weight each action by its reward-to-go instead of the episode return")
]
DiscountGradient = Annotated[
    bool, describe_field("weight step t by gamma^t, as in the gradient of the discounted objective")
]
Average = Annotated[
    Literal["episodes", "steps"],
    AnyCase,
    describe_field("whether the gradient is averaged over episodes or over steps"),
]
GaeLambda = Annotated[
    Fraction,
    describe_field("lambda of generalized advantage estimation: 0 is one-step TD, 1 Monte Carlo"),
]
TargetKL = Annotated[
    Positive | None,
    NoneAsText,
    describe_field("KL divergence above which the policy update is scaled down, or none"),
]
VfRateFactor = Annotated[
    Positive, describe_field("learning rate of the critic, as a multiple of learning_rate")
]
BootstrapTimeLimits = Annotated[
    bool, describe_field("bootstrap from the critic when a time limit (timeout) ends an episode")
]
VfCoef = Annotated[Real, Field(ge=0, le=1e30), describe_field("coefficient of the value loss")]
SharedTorso = Annotated[
    bool, describe_field("share all layers but the output layer between policy and critic")
]
VfLearningRate = Annotated[Scheduled, describe_field("learning rate of the critic's optimizer")]
VfSteps = Annotated[IterationCount, describe_field("epochs of critic training on each batch")]

# The names of settings in other RL libraries, and their equivalents here.
OTHER_LIBRARY_KEYS = {
    "activation_fn": "activation",
    "anneal_lr": "learning_rate",
    "buffer_size": "replay_steps",
    "cg_iters": "cg_steps",
    "cg_max_steps": "cg_steps",
    "clip_coef": "clip_eps",
    "clip_range": "clip_eps",
    "clip_ratio": "clip_eps",
    "damping": "cg_damping",
    "entropy_coef": "ent_coef",
    "lam": "gae_lambda",
    "learning_starts": "warmup_steps",
    "log_std_init": "initial_std",
    "lr": "learning_rate",
    "lstm_hidden_size": "memory_size",
    "max_kl": "target_kl",
    "minibatch_size": "batch_size",
    "n_timesteps": "total_timesteps",
    "n_critic_updates": "vf_steps",
    "net_arch": "hidden_sizes",
    "norm_adv": "normalize_advantages",
    "norm_obs": "normalize_obs",
    "norm_reward": "normalize_rewards",
    "normalize_advantage": "normalize_advantages",
    "normalize_observations": "normalize_obs",
    "normalize_reward": "normalize_rewards",
    "num_envs": "n_envs",
    "num_epochs": "n_epochs",
    "num_minibatches": "batch_size",
    "num_steps": "n_steps",
    "pi_lr": "learning_rate",
    "policy_kwargs": "hidden_sizes",
    "policy_obs_key": "policy_inputs",
    "recurrent": "memory",
    "share_features_extractor": "shared_torso",
    "train_v_iters": "vf_steps",
    "update_epochs": "n_epochs",
    "use_lstm": "memory",
    "use_rms_prop": "optimizer",
    "value_obs_key": "critic_inputs",
    "vf_epochs": "vf_steps",
    "vf_learning_rate": "q_learning_rate",
    "vf_lr": "vf_learning_rate",
}

# Arguments that users mistake for config keys, and the call that takes each.
NON_CONFIG_KEYS = {
    "total_timesteps": "trainer.train(total_timesteps)",
    **{key: f"Trainer(..., {key}=...)" for key in ("seed", "device", "n_workers", "env_kwargs")},
    **{
        key: f"Trainer(..., monitor={{{key!r}: ...}})"
        for key in ("eval_every", "eval_episodes", "target_score", "log_every", "checkpoint_every")
    },
}


class UnusedSetting(NamedTuple):
    """Describes a setting that has no effect, given the other settings.

    Attributes:
        reason: Why it has no effect, for the error message.
        allowed_values: The values that the user may still set, because they match the actual
            behaviour.
    """

    reason: str
    allowed_values: tuple[Any, ...] = ()


class TrackedInfo(NamedTuple):
    """The `info` keys that are reported for each episode. Nested keys are joined by dots.

    Attributes:
        sums: The keys that are summed over the episode.
        finals: The keys that are read at the episode's last step.
    """

    sums: tuple[str, ...]
    finals: tuple[str, ...]

    @property
    def keys(self) -> tuple[str, ...]:
        """All tracked keys: `sums`, then `finals`."""
        return self.sums + self.finals

    @property
    def metric_names(self) -> list[str]:
        """The metric name of each of `keys`."""
        return [f"info_sum/{key}" for key in self.sums] + [
            f"info_final/{key}" for key in self.finals
        ]

    @property
    def is_summed(self) -> np.ndarray:
        """For each of `keys`, whether it is one of `sums`."""
        return np.arange(len(self.keys)) < len(self.sums)


class Config(Settings):
    """The settings of every algorithm. A custom algorithm subclasses it to add settings."""

    key_label: ClassVar[str] = "config key"
    # Overrides of the field defaults, applied in this order: for recurrent networks, for image
    # observations, for continuous actions, for those with two bounds each, and for images with
    # thousands of pixels.
    memory_defaults: ClassVar[Mapping[str, Any]] = {}
    image_defaults: ClassVar[Mapping[str, Any]] = {}
    continuous_defaults: ClassVar[Mapping[str, Any]] = {}
    bounded_defaults: ClassVar[Mapping[str, Any]] = {}
    large_image_defaults: ClassVar[Mapping[str, Any]] = {}
    # The "textbook" preset, which disables every extension of the basic algorithm.
    textbook: ClassVar[Mapping[str, Any]] = {
        "max_grad_norm": None,
        "ent_coef": 0.0,
        "normalize_advantages": False,
        "normalize_obs": False,
        "normalize_rewards": False,
        "stagger_episodes": False,
    }

    gamma: Gamma = 0.99
    optimizer: OptimizerName = "adam"
    max_grad_norm: MaxGradNorm = 0.5
    ent_coef: EntCoef = 0.0
    normalize_advantages: NormalizeAdvantages = True
    normalize_obs: Annotated[
        bool, describe_field("normalize observations by their running mean and standard deviation")
    ] = True
    decorrelate_obs: Annotated[
        bool, describe_field("also decorrelate (whiten) the features of each observation array")
    ] = False
    normalize_rewards: Annotated[
        bool, describe_field("scale rewards by a running estimate of the magnitude of returns")
    ] = True
    hidden_sizes: Annotated[
        LayerSizes,
        describe_field("sizes of the hidden layers; an empty list gives a linear policy"),
    ] = (64, 64)
    activation: Activation = "tanh"
    layer_norm: LayerNorm = False
    action_distribution: Annotated[
        Literal["gaussian", "squashed", "beta"],
        AnyCase,
        describe_field("of continuous actions: clipped gaussian, tanh-squashed gaussian, or beta"),
    ] = "gaussian"
    precision: Annotated[
        Literal["float32", "bfloat16"],
        AnyCase,
        describe_field("floating-point precision of matrix multiplications in training"),
    ] = "float32"
    input_spread: Annotated[
        Positive | None,
        NoneAsText,
        describe_field("initial standard deviation of first-layer pre-activations, or none"),
    ] = None
    initial_std: Annotated[
        Positive,
        describe_field(
            "initial standard deviation of continuous actions, with bounds scaled to ±1"
        ),
    ] = 1.0
    n_envs: Annotated[Integer, Field(ge=1, le=2**20), describe_field("number of parallel envs")] = 8
    stagger_episodes: Annotated[
        bool,
        describe_field("reset each env once at a different step, to desynchronize long episodes"),
    ] = True
    frame_stack: Annotated[
        Integer,
        Field(ge=1, le=256),
        describe_field("number of consecutive observations stacked as the networks' input"),
    ] = 1
    memory: Annotated[
        Literal["gru", "lstm"] | None,
        AnyCase,
        NoneAsText,
        describe_field("recurrent layer before the hidden layers: gru, lstm or none"),
    ] = None
    memory_size: Annotated[
        Integer, Field(ge=1, le=8192), describe_field("hidden state size of the recurrent layer")
    ] = 64
    memory_window: Annotated[
        Count,
        describe_field(
            "maximum steps of backpropagation through time, for algorithms with n_steps"
        ),
    ] = 32
    policy_inputs: Annotated[
        Keys, describe_field("keys of a Dict observation that the policy receives; default: all")
    ] = None
    critic_inputs: Annotated[
        Keys, describe_field("keys of a Dict observation that the critic receives; default: all")
    ] = None
    entity_inputs: Annotated[
        Keys, describe_field("keys of a Dict observation whose Box rows are a set of entities")
    ] = None
    entity_encoder: Annotated[
        Literal["pooling", "attention"],
        AnyCase,
        describe_field("how the entities of a set are combined: pooling or attention"),
    ] = "pooling"
    entity_size: Annotated[
        Integer,
        Field(ge=4, le=4096, multiple_of=4),
        describe_field("size of each entity's embedding"),
    ] = 32
    entity_layers: Annotated[
        Integer,
        Field(ge=1, le=32),
        describe_field("rounds of message passing in a graph, and layers of attention"),
    ] = 2
    pointer_input: Annotated[
        Key, describe_field("key of the entity set or graph that the Discrete action indexes")
    ] = None
    pointer_action: Annotated[
        Key, describe_field("key of the action that indexes pointer_input, if several are Discrete")
    ] = None
    info_sums: Annotated[
        Keys, describe_field("info keys to log as their sum over each episode")
    ] = None
    info_finals: Annotated[
        Keys, describe_field("info keys to log as their value at the last step of each episode")
    ] = None
    episode_cap: Annotated[
        Count,
        describe_field("step limit in evaluation and whole-episode batches, if the env has none"),
    ] = 30_000

    @property
    def has_critic(self) -> bool:
        """Whether the algorithm trains a value function with these settings."""
        return True

    @property
    def tracked_info(self) -> TrackedInfo:
        """The keys of `info_sums` and `info_finals`."""
        return TrackedInfo(self.info_sums or (), self.info_finals or ())

    def get_unused_settings(self) -> dict[str, UnusedSetting]:
        """Return the settings that have no effect, given the others. Setting one is an error."""
        return {}

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-compatible values from which this config can be reconstructed."""
        return self.model_dump(mode="json", exclude=set(self.get_unused_settings()))

    @classmethod
    @override
    def create_unknown_key_error(cls, key: str, extra_keys: Sequence[str] = ()) -> InputError:
        local_key = OTHER_LIBRARY_KEYS.get(key)
        if local_key in (*cls.model_fields, *extra_keys):
            return InputError(f"Unknown config key {key!r}. Here that is {local_key!r}.")
        usage = NON_CONFIG_KEYS.get(local_key or key)
        if usage:
            return InputError(f"{key!r} is not a config key. Write {usage}.")
        configs = [config for config in _list_subclasses(Config) if key in config.model_fields]
        # Algorithm names are acronyms, which excludes intermediate base classes.
        algorithms = [name for name in map(_get_algorithm_name, configs) if name.isupper()]
        if algorithms:
            return InputError(
                f"The config key {key!r} does not apply to {_get_algorithm_name(cls)}; it belongs "
                f"to {', '.join(algorithms)}. Choose from: {', '.join(cls.model_fields)}."
            )
        return super().create_unknown_key_error(key, extra_keys)


def _get_algorithm_name(config_class: type[Config]) -> str:
    """Return the name of `config_class` without its suffix: "PPO" for `PPOConfig`."""
    return config_class.__name__.removesuffix("Config")


def _list_subclasses(base: type[Config]) -> list[type[Config]]:
    """Return the direct and indirect subclasses of `base`, depth first."""
    subclasses = []
    for subclass in base.__subclasses__():
        subclasses += [subclass, *_list_subclasses(subclass)]
    return subclasses
