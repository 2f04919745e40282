"""What an open run holds for its training env: the executor, its collector and the env's record."""

from typing import Any

from policygrad.backend.compilation_cache import enable_compilation_cache
from policygrad.backend.jax_internals import make_compiling_interruptible
from policygrad.backend.process_group import ProcessGroup
from policygrad.envs.jax import params
from policygrad.envs.record import EnvRecord, EnvRecorder
from policygrad.envs.source import EnvSource
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.change_detector import ChangeDetector
from policygrad.training.collector import Collector
from policygrad.training.compiled_collector import CompiledCollector
from policygrad.training.executor import Executor
from policygrad.training.host_collector import HostCollector
from policygrad.training.options import RunOptions
from policygrad.training.programs import get_programs
from policygrad.training.run_spec import RunSpec
from policygrad.training.worker_count import resolve_worker_count


class EnvResources:
    """The executor of `spec` on `source`, kept up to date with the user's objects.

    Attributes:
        executor: Runs the updates. `refresh` and `enable_step_masks` replace it.
        n_workers: The worker processes of each batch of host envs.
        changes: Watches the user's objects that are compiled in.
    """

    def __init__(self, spec: AgentSpec, source: EnvSource, options: RunOptions) -> None:
        self._options = options
        self._group = ProcessGroup.from_hardware(options.hardware)
        self.n_workers = resolve_worker_count(options.n_workers, spec, source, self._group.size)
        enable_compilation_cache()
        make_compiling_interruptible()
        self.executor = self._create_executor(spec, source)
        self._recorder = EnvRecorder(source)
        user_objects: list[Any] = []
        if spec.custom_part_names:
            user_objects += spec.algorithm, spec.custom_parts.extra_loss
        if not source.factory:
            user_objects.append(source.compiled)
        self.changes = ChangeDetector(user_objects)
        self._code_changes = ChangeDetector(user_objects, ignored=params.ATTRIBUTE_NAME)
        self.accept_changes()

    @property
    def collector(self) -> Collector:
        """Steps the envs."""
        return self.executor.collector

    @property
    def source(self) -> EnvSource:
        """The training env."""
        return self.executor.collector.source

    @property
    def run_spec(self) -> RunSpec:
        """What the programs depend on."""
        return self.executor.spec

    def create_env_record(self) -> EnvRecord:
        """Return the record of the env as it is now."""
        recorder = EnvRecorder(self.source) if self._has_program_changed() else self._recorder
        return recorder.create_record()

    def refresh(self, spec: AgentSpec) -> bool:
        """Replace the executor of `spec` if the user has changed an object that is compiled in.

        Returns:
            Whether a compiled env now traces differently, so that its evaluator is stale too.
        """
        if not self.changes.has_changed():
            return False
        source = self.source
        is_env_stale = self._has_program_changed()
        if source.compiled is None:
            self.executor = self._create_executor(spec, source, self.collector)
        elif is_env_stale:
            self.executor = self._create_executor(spec, source)
            self._recorder = EnvRecorder(source)
        else:  # only numbers of `env_params` have changed, which are arguments of the programs
            programs = self.executor.programs
            collector = CompiledCollector(programs, source, spec.seed)
            self.executor = Executor(programs, collector, spec.config)
        self.accept_changes()
        return is_env_stale

    def enable_step_masks(self, spec: AgentSpec) -> None:
        """Reopen the envs for `spec`, with action masks that appear only in a step's `info`."""
        self.collector.close()
        self.executor = self._create_executor(spec, self.source.with_late_masks())

    def accept_changes(self) -> None:
        """Take the user's objects as they are now, so that `refresh` detects only later changes."""
        self.changes.take_snapshot()
        self._code_changes.take_snapshot()
        self._params_structure = params.get_static_structure(self.source.compiled)

    def _has_program_changed(self) -> bool:
        """Return whether a compiled env, or a custom part beside one, would trace differently."""
        env = self.source.compiled
        if env is None:
            return False
        if self._code_changes.has_changed():
            return True
        return self._params_structure != params.get_static_structure(env)

    def _create_executor(
        self, spec: AgentSpec, source: EnvSource, collector: Collector | None = None
    ) -> Executor:
        """Return a new executor, which keeps the host envs of `collector` if that is given."""
        source = source.with_signals(spec.signals)
        run_spec = RunSpec.create(spec, source, self._options.hardware, self._options.sharing)
        programs = get_programs(run_spec)
        if source.compiled is not None:
            collector = CompiledCollector(programs, source, spec.seed)
        elif collector is None:
            collector = HostCollector(run_spec, source, spec.seed, self.n_workers, self._group)
        return Executor(programs, collector, spec.config)
