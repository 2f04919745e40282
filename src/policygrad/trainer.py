"""The public `Trainer`, which connects the other packages."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn, Self

import numpy as np

from policygrad.algorithms import Algorithm, find_algorithm
from policygrad.backend.process_group import ProcessGroup
from policygrad.checkpoint.file_format import locate_checkpoint
from policygrad.checkpoint.loader import restore_spec
from policygrad.checkpoint.metadata import (
    DISTRIBUTION,
    RunRecord,
    read_checkpoint,
    write_checkpoint,
)
from policygrad.checkpoint.outputs import CHECKPOINT, check_output
from policygrad.checkpoint.run_directory import RunDirectory
from policygrad.checkpoint.settings_file import get_resume_options
from policygrad.checkpoint.state_loader import restore_state
from policygrad.checkpoint.tensor_names import get_named_arrays
from policygrad.checkpoint.weights import get_weights, set_weights
from policygrad.envs.factory import Wrapper
from policygrad.envs.jax.params import set_params
from policygrad.envs.reconstruction import find_stored_env, restore_env_changes
from policygrad.envs.source import EnvSource, find_env
from policygrad.errors import InputError
from policygrad.export.frozen_policy import FrozenPolicy, create_frozen_policy
from policygrad.export.jax_export import export_jax
from policygrad.imitation.config import ImitationConfig, resolve_policy
from policygrad.imitation.dagger import imitate
from policygrad.inference.jax_policy import JaxPolicy
from policygrad.inference.prediction import Predictor
from policygrad.monitoring.monitor import Monitor
from policygrad.monitoring.monitored_loop import MonitoredLoop
from policygrad.settings.config import Config
from policygrad.settings.hardware import HardwareSettings
from policygrad.settings.model import validate_integer
from policygrad.settings.monitor import MAX_EPISODES, MonitorConfig
from policygrad.settings.resolve import get_explicit_values
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.custom_parts import CustomParts
from policygrad.training.options import RunOptions
from policygrad.training.presets import get_preset_values
from policygrad.training.runner import Runner
from policygrad.training.signals import handle_interrupts

# Gets each update's metrics and the trainer. Returning False stops the run.
Callback = Callable[[dict[str, Any], "Trainer"], Any]
PathLike = str | os.PathLike[str]
LOADERS = ("from_checkpoint", "resume")


class Trainer:
    """Trains, evaluates and stores one agent.

    Args:
        algorithm: "reinforce", "vpg", "a2c", "ppo", "trpo", "epg", or a custom `Algorithm`, also as
            "file.py:Class".
        env: A Gymnasium id, a function that makes an env, an env, a vector env, a compiled env,
            or an env of PettingZoo, Brax or another supported library.
        seed: The source of all randomness.
        config: The algorithm's settings, as a dict or an instance of its config class.
        preset: Settings that `config` overrides: "textbook", "tuned" or "tuned:ENV-ID".
        callbacks: Functions of each update's metrics and this trainer. False stops the run.
        env_kwargs: Arguments for the env's constructor.
        wrappers: Functions from an env to a wrapped one, applied in order.
        eval_env: An env to evaluate on, in any form that `env` takes.
        compiled: False for Gymnasium's env even if there is a built-in JAX implementation, and
            True to require a compiled env.
        n_workers: The worker processes that step Gymnasium envs; with 0, this process does. "auto"
            times the env and chooses.
        device: "cpu", "gpu", or "auto" for the one that should be faster.
        n_devices: How many devices share the run, or "all". The default is one, or all after
            `join_processes`.
        policy: A custom Equinox module, or a function from a random key to one.
        critic: The same, for the value function.
        optimizer: An Optax optimiser, or a function from the learning rate to one.
        extra_loss: A function of the policy and some steps, added to each step's policy loss.
        run_dir: A new directory for the run's settings, logs and checkpoints.
        monitor: Settings for evaluation, logging and checkpoints during training.
        allow_missing_wrappers: Whether to accept another env that lacks wrappers of training.

    Raises:
        InputError: If an argument or a setting is invalid.
        EnvError: If the env cannot be created or reset.
    """

    @handle_interrupts()
    def __init__(
        self,
        algorithm: str | Algorithm | type[Algorithm],
        env: Any,
        *,
        seed: int = 0,
        config: Mapping[str, Any] | Config | None = None,
        preset: str | None = None,
        callbacks: Sequence[Callback] = (),
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[Wrapper] = (),
        eval_env: Any = None,
        compiled: bool | None = None,
        n_workers: int | str = 0,
        device: str = "auto",
        n_devices: int | str | None = None,
        policy: Any = None,
        critic: Any = None,
        optimizer: Any = None,
        extra_loss: Any = None,
        run_dir: PathLike | None = None,
        monitor: Mapping[str, Any] | MonitorConfig | None = None,
        allow_missing_wrappers: bool = False,
    ) -> None:
        hardware = HardwareSettings.from_options(device, n_devices)
        options = RunOptions(hardware, n_workers, eval_env, allow_missing_wrappers)
        algorithm = find_algorithm(algorithm)
        explicit = get_explicit_values(algorithm.config_class, config)
        source = find_env(env, env_kwargs, wrappers, compiled)
        preset_values = get_preset_values(algorithm, preset, source.name, explicit)
        spec = AgentSpec.create(
            algorithm=algorithm,
            explicit=explicit,
            base={**source.config_defaults, **preset_values},
            custom_parts=CustomParts(policy, critic, optimizer, extra_loss),
            spaces=source.spaces,
            seed=seed,
            fixed_env_count=options.count_fixed_envs(source),
        )
        self._initialize(Runner(spec, options, lambda: source), callbacks, monitor, run_dir)

    @classmethod
    @handle_interrupts()
    def from_checkpoint(
        cls,
        path: PathLike,
        env: Any = None,
        *,
        config: Mapping[str, Any] | Config | None = None,
        weights_only: bool = False,
        algorithm: str | Algorithm | type[Algorithm] | None = None,
        seed: int | None = None,
        callbacks: Sequence[Callback] = (),
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[Wrapper] = (),
        eval_env: Any = None,
        compiled: bool | None = None,
        n_workers: int | str = 0,
        device: str = "auto",
        n_devices: int | str | None = None,
        policy: Any = None,
        critic: Any = None,
        optimizer: Any = None,
        extra_loss: Any = None,
        run_dir: PathLike | None = None,
        monitor: Mapping[str, Any] | MonitorConfig | None = None,
        allow_missing_wrappers: bool = False,
    ) -> Self:
        """Load a checkpoint, to predict, evaluate or fine-tune. No env is made until one is needed.

        `callbacks`, `env_kwargs`, `wrappers`, `eval_env`, `compiled`, `n_workers`, `device`,
        `n_devices`, `run_dir`, `monitor` and `allow_missing_wrappers` are as for `Trainer`. Pass
        any `policy`, `critic`, `optimizer` and `extra_loss` of training again.

        Args:
            path: A checkpoint file, or a run directory for its latest.
            env: The env to use. The default is the registered id that the checkpoint names.
            config: Settings that override the stored ones.
            weights_only: Whether to keep only the networks and normalisers, and start all else
                anew.
            algorithm: The custom algorithm of training, or with `weights_only` any other.
            seed: With `weights_only`, a new seed.

        Returns:
            A new trainer.

        Raises:
            InputError: If the file is missing or damaged, or an argument contradicts it.
        """
        hardware = HardwareSettings.from_options(device, n_devices)
        options = RunOptions(hardware, n_workers, eval_env, allow_missing_wrappers)
        checkpoint = read_checkpoint(locate_checkpoint(path))
        saved_env = checkpoint.metadata.env
        needs_wrappers = not (allow_missing_wrappers or weights_only)

        def find_source() -> EnvSource:
            found = find_stored_env(saved_env, env, env_kwargs, wrappers, compiled, needs_wrappers)
            return found if weights_only else restore_env_changes(saved_env, found)

        source = find_source() if env is not None or env_kwargs or wrappers else None
        spec = restore_spec(
            checkpoint=checkpoint,
            algorithm=algorithm,
            overrides=config,
            custom_parts=CustomParts(policy, critic, optimizer, extra_loss),
            seed=seed,
            fixed_env_count=options.count_fixed_envs(source),
            weights_only=weights_only,
        )
        state = restore_state(checkpoint, spec, weights_only)
        runner = Runner(spec, options, lambda: source or find_source(), (state, saved_env))
        if source:
            runner.open()  # so that an env that does not fit raises now
        trainer = cls.__new__(cls)
        trainer._initialize(runner, callbacks, monitor, run_dir, is_from_checkpoint=True)
        return trainer

    @classmethod
    def resume(cls, run_dir: PathLike, env: Any = None, **options: Any) -> Self:
        """Reopen a run at its latest checkpoint. `train(trainer.remaining_timesteps)` finishes it.

        Args:
            run_dir: The run directory.
            env: The env to use. The default is the registered id that the run names.
            **options: Those of `from_checkpoint`, except `weights_only` and `run_dir`.

        Returns:
            A new trainer, which holds the directory's lock.

        Raises:
            InputError: If the directory holds no run, or another trainer is using it.
        """
        for name in options.keys() & {"weights_only", "run_dir"}:
            raise InputError(f"{name} starts a new run. Use Trainer.from_checkpoint.")
        group = ProcessGroup.from_hardware(HardwareSettings(n_devices=options.get("n_devices")))
        directory = RunDirectory(run_dir, resume=True) if group.is_leader else None
        try:
            saved = read_checkpoint(locate_checkpoint(run_dir)).metadata
            record, options = get_resume_options(Path(run_dir).expanduser(), saved, env, options)
            trainer = cls.from_checkpoint(run_dir, env, **options)
        except BaseException:
            if directory:
                directory.close()
            raise
        trainer._set_monitor(Monitor(trainer.monitor, trainer.runner, directory, record))
        return trainer

    def train(
        self, total_timesteps: float, *, callbacks: Sequence[Callback] = (), progress: bool = False
    ) -> dict[str, Any]:
        """Train for more steps.

        Args:
            total_timesteps: The number of further env steps, rounded up to a whole batch.
            callbacks: Run after the trainer's own, during this call only.
            progress: Whether to draw a progress bar on standard error.

        Returns:
            The metrics of the last update.

        Raises:
            NonFiniteError: If an update gives NaN or infinity. The trainer keeps the last good
                state.
            EnvError: If an env raises, or leaves its spaces.
        """
        n_steps = validate_integer("total_timesteps", total_timesteps, 0, 2**53)
        callbacks = [*self._callbacks, *_validate_callbacks(callbacks)]
        self._loop.train(n_steps, [partial(self._call, x) for x in callbacks], progress)
        state = self.runner.state
        return {"timesteps": state.timesteps, "episodes": state.episodes, **state.metrics}

    @handle_interrupts()
    def imitate(
        self,
        teacher: Any,
        total_timesteps: float = 20_000,
        *,
        exploration: float = 0.15,
        n_epochs: int = 10,
        columns: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Clone a teacher's behaviour, and fit the normalisers and the critic to the clone.

        Args:
            teacher: A function of a raw observation, another policy or its file, or recorded
                episodes: arrays in a dict or an .npz file, a list of such dicts, a Minari
                data set, or a table as a DataFrame or a CSV, Parquet or JSON Lines file.
            total_timesteps: The env steps to play for it. They do not count in `timesteps`.
            exploration: How random the clone stays, so that training can continue from it.
            n_epochs: The passes over all steps so far, after each round of playing.
            columns: For a table, the names of the columns that hold each field.

        Returns:
            The steps played, the final losses, and the mean returns of teacher and clone.

        Raises:
            InputError: If `teacher` is invalid or does not fit the env, or training is running.
        """
        if self.runner.is_training:
            raise InputError("A trainer cannot imitate during train. Do it between two calls.")
        settings = dict(
            teacher=teacher,
            total_timesteps=total_timesteps,
            exploration=exploration,
            n_epochs=n_epochs,
            columns=columns or {},
        )
        report = imitate(self.runner, ImitationConfig.from_argument(settings))
        self._monitor.record_imitation(report.get("clone_reward", math.nan))
        return report

    def log(self, metrics: Mapping[str, Any]) -> None:
        """From a callback, add the numbers in `metrics` to the current update's row of the log."""
        self._loop.log(metrics)

    def stop(self) -> None:
        """End `train` after the updates in progress. Another thread may call this."""
        self._loop.must_stop = True

    @handle_interrupts()
    def evaluate(
        self,
        n_episodes: int = 10,
        seed: int = 0,
        deterministic: bool = True,
        *,
        env: Any = None,
        rule: Any = None,
    ) -> dict[str, Any]:
        """Play whole episodes, and return the env's unnormalised scores.

        Args:
            n_episodes: The number of episodes.
            seed: Determines the episodes, which are the same for every agent.
            deterministic: Whether to take the greedy action, instead of sampling.
            env: An env to play. The default is `eval_env`, or else a copy of the training env,
                which is Gymnasium's where that exists.
            rule: A function of the observation, or another policy, to play the same episodes.

        Returns:
            `mean_reward`, `std_reward`, each episode's `returns` and `lengths`, and more. With
            `rule`, its scores are under "rule", and the agent's lead under "difference".

        Raises:
            InputError: If an argument is invalid, or `env` does not fit the agent.
            EnvError: If the env raises, or leaves its spaces.
        """
        n_episodes = validate_integer("n_episodes", n_episodes, 1, MAX_EPISODES)
        seed = validate_integer("seed", seed, 0)
        return self._monitor.evaluate(n_episodes, seed, deterministic, env, resolve_policy(rule))

    def predict(
        self,
        observation: Any,
        deterministic: bool = True,
        *,
        action_mask: Any = None,
        episode_start: Any = None,
        agent_id: Any = None,
    ) -> Any:
        """Return the action for an observation, in the form that `env.step` takes.

        Args:
            observation: As the env gives it, or a batch of such.
            deterministic: Whether to take the greedy action, instead of sampling.
            action_mask: The legal actions. An agent that was trained with masks needs it.
            episode_start: Whether this is an episode's first observation, or one flag a row. An
                agent with `memory` or `frame_stack` needs it, and one call for each step.
            agent_id: In a game, selects that agent's history.

        Raises:
            InputError: If `observation` is not in the agent's space, or an argument is missing.
        """
        policy = self.runner.snapshot.policy
        return self._predictor.predict(
            policy, observation, deterministic, action_mask, episode_start, agent_id
        )

    def action_probabilities(
        self,
        observation: Any,
        *,
        action_mask: Any = None,
        episode_start: Any = None,
        agent_id: Any = None,
    ) -> Any:
        """Return each option's probability, or the `mean` and `std` of continuous actions.

        `observation`, `action_mask`, `episode_start` and `agent_id` are as in `predict`.
        """
        policy = self.runner.snapshot.policy
        return self._predictor.compute_probabilities(
            policy, observation, action_mask, episode_start, agent_id
        )

    def value(self, observation: Any, *, episode_start: Any = None, agent_id: Any = None) -> Any:
        """Return the critic's estimate of the discounted return, in the env's reward units.

        `observation`, `episode_start` and `agent_id` are as in `predict`.

        Raises:
            InputError: If the agent has no critic.
        """
        snapshot = self.runner.snapshot
        return self._predictor.compute_value(
            snapshot.critic, snapshot.reward_scale, observation, episode_start, agent_id
        )

    def save(self, path: PathLike) -> None:
        """Write a checkpoint to `path` atomically. It has all that prediction and training need.

        Raises:
            InputError: If `path` holds another kind of file.
            StorageError: If it cannot be written.
        """
        check_output(path, CHECKPOINT, self.run_dir)
        runner = self.runner
        run = self._monitor.create_run_record()
        write_checkpoint(path, runner.spec, runner.state, runner.create_env_record(), run)

    def frozen_policy(self) -> FrozenPolicy:
        """Return a copy of the current policy, as `load_policy` would give it.

        Raises:
            InputError: If the network or the distribution is custom.
        """
        spec = self.runner.spec
        arrays = get_named_arrays(self.runner.state.unpack())
        if spec.algorithm.distribution:
            arrays[DISTRIBUTION] = spec.distribution_signature
        settings = spec.get_settings()
        return create_frozen_policy(
            spec.spaces, settings, spec.seed, spec.custom_part_names, arrays
        )

    def jax_policy(self) -> JaxPolicy:
        """Return the current policy as a pure JAX function. Its network may be custom."""
        spec = self.runner.spec
        return JaxPolicy.from_actor(
            self.runner.snapshot.policy, spec.spaces, spec.config.frame_stack
        )

    def export_onnx(
        self,
        path: PathLike,
        *,
        probabilities: bool = False,
        value: bool = False,
        validity: bool = False,
    ) -> None:
        """Write one ONNX graph from raw observations to the greedy action.

        Args:
            path: The output file.
            probabilities: Whether to output the action distribution too.
            value: Whether to output the critic's value too.
            validity: Whether an invalid observation gives a false `is_valid`, instead of an error.

        Raises:
            InputError: If a network or the distribution is custom.
        """
        from policygrad.export.onnx_export import export_onnx

        export_onnx(path, self.runner.spec, self.runner.state, probabilities, value, validity)

    def export_jax(self, path: PathLike, *, validity: bool = False) -> None:
        """Write the greedy policy to `path` for `jax.export.deserialize`. Its network may be
        custom.

        With `validity`, a third result says whether each observation was valid.
        """
        selection = self.runner.snapshot.policy.model.network.selection
        export_jax(path, self.jax_policy(), self.runner.spec.spaces, selection, validity)

    def call_envs(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call `method` with `args` and `kwargs` on every training env, and return the results.

        It reaches envs in workers too, and is repeated on later copies, such as evaluation's.

        Raises:
            InputError: If the envs are compiled.
        """
        return self.runner.open().collector.call_envs(method, *args, **kwargs)

    def set_env_params(self, params: Any) -> None:
        """Replace a compiled env's `env_params` by `params`. New numbers need no recompilation.

        Raises:
            InputError: If the env has no `env_params`.
        """
        set_params(self.runner.open().source.compiled, self.env_name, params)

    def set_weights(
        self, weights: Mapping[str, Any], *, freeze_normalizer: bool | None = None
    ) -> None:
        """Replace some of the arrays in `trainer.weights`. The optimisers keep their state.

        Args:
            weights: The new arrays, by name.
            freeze_normalizer: Whether to stop updating the observation statistics. By default, new
                weights that read the observation freeze them, unless `weights` includes them.

        Raises:
            InputError: If a name, shape or value is invalid, or training is running.
        """
        runner = self.runner
        if runner.is_training:
            raise InputError("Weights cannot change during train. Set them between two calls.")
        runner.update_state(set_weights(runner.spec, runner.state, weights, freeze_normalizer))

    def close(self) -> None:
        """Close the envs and workers that this trainer made, and unlock its run directory."""
        self.runner.close()
        if self._monitor.directory:
            self._monitor.directory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "A Trainer cannot be pickled or copied, since it holds envs and compiled programs. "
            "Call trainer.save(path), and Trainer.from_checkpoint(path) where it is needed."
        )

    def __repr__(self) -> str:
        run = f"{self.algorithm.name} on {self.env_name}"
        return f"<Trainer of {run}, {self.collector}, {self.timesteps:,} steps>"

    @property
    def config(self) -> Config:
        """All settings, defaults included."""
        return self.runner.spec.config

    @property
    def algorithm(self) -> Algorithm:
        """The algorithm's instance."""
        return self.runner.spec.algorithm

    @property
    def env_name(self) -> str:
        """The env's id, or the name of its class or function."""
        return self.runner.env_record.name

    @property
    def monitor(self) -> MonitorConfig:
        """The settings for evaluation, logging and checkpoints."""
        return self._monitor.config

    @property
    def collector(self) -> Literal["compiled", "gymnasium"]:
        """Whether the envs run inside XLA or on the host."""
        return "compiled" if self.runner.env_record.compiled else "gymnasium"

    @property
    def n_workers(self) -> int:
        """The number of worker processes. On a loaded trainer, this makes the env."""
        return self.runner.open().n_workers

    @property
    def device(self) -> Literal["cpu", "gpu"]:
        """The kind of device that trains. On a loaded trainer, this makes the env."""
        return self.runner.open().run_spec.placement.kind

    @property
    def placement(self) -> str:
        """A description of the devices, and of the reason for choosing them."""
        return str(self.runner.open().run_spec.placement)

    @property
    def timesteps(self) -> int:
        """The env steps of training so far."""
        return self.runner.snapshot.timesteps

    @property
    def remaining_timesteps(self) -> int:
        """The steps that an interrupted `train` call had left."""
        return max(self._monitor.goal - self.timesteps, 0)

    @property
    def reached_target(self) -> bool:
        """Whether the last `train` call ended at the monitor's `target_score`."""
        return self._monitor.has_reached_target

    @property
    def run_dir(self) -> Path | None:
        """The run directory, or None."""
        return self._monitor.directory.path if self._monitor.directory else None

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """The networks, extras and statistics, read-only, under their names in checkpoints."""
        return get_weights(self.runner.state)

    def _initialize(
        self,
        runner: Runner,
        callbacks: Any,
        monitor: Any,
        run_dir: PathLike | None,
        is_from_checkpoint: bool = False,
    ) -> None:
        """Attach `runner`, and create the predictor, the run directory and the monitor."""
        spec = runner.spec
        monitor_config = MonitorConfig(**get_explicit_values(MonitorConfig, monitor))
        self.runner = runner  # for the command line and the tests; not a documented interface
        self._callbacks = _validate_callbacks(callbacks)
        self._predictor = Predictor(spec.spaces, spec.config.frame_stack, spec.seed)
        directory = None
        if run_dir is not None and runner.group.is_leader:
            directory = RunDirectory(run_dir, resume=False)
        record = RunRecord(evaluated_at=self.timesteps, is_from_checkpoint=is_from_checkpoint)
        self._set_monitor(Monitor(monitor_config, runner, directory, record))
        vars(self).update({name: partial(_reject_instance_load, name) for name in LOADERS})

    def _set_monitor(self, monitor: Monitor) -> None:
        """Train with `monitor` from now on."""
        self._monitor = monitor
        self._loop = MonitoredLoop(self.runner, monitor)

    def _call(self, callback: Callback, metrics: dict[str, Any]) -> Any:
        """Return the result of `callback` for `metrics` and this trainer."""
        return callback(metrics, self)


def _reject_instance_load(name: str, *arguments: Any, **options: Any) -> NoReturn:
    """Raise an `InputError`, since the loader `name` would leave its instance unchanged."""
    raise InputError(
        f"{name} makes a new trainer, and leaves this one as it is. Write: "
        f"trainer = Trainer.{name}(path)"
    )


def _validate_callbacks(callbacks: Any) -> list[Callback]:
    """Return `callbacks`, which may be a single function, as a list."""
    functions = [callbacks] if callable(callbacks) else list(callbacks or ())
    if not all(map(callable, functions)):
        raise InputError(
            f"callbacks must be functions that take (metrics, trainer); got {callbacks!r:.80}."
        )
    return functions
