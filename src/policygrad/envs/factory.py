"""Creating envs from ids, classes and functions, in this process or in a worker."""

import contextlib
import importlib
import importlib.util
import inspect
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from policygrad.envs.atari import make_preprocessed
from policygrad.envs.credentials import redact_text
from policygrad.envs.vector.batch import close_all
from policygrad.errors import EnvError, InputError, PolicygradError, create_unknown_name_error
from policygrad.extras import create_missing_extra_error, import_extra
from policygrad.importer import import_location, list_defined_names

Wrapper = Callable[[gym.Env], gym.Env]
# The optional dependency group that an env needs, by the prefix of its entry point.
EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}
# Libraries that register their envs on import, by the prefixes of their ids.
LIBRARIES = {
    ("highway", "merge", "roundabout", "parking", "intersection", "racetrack"): "highway_env",
    ("MiniGrid-", "BabyAI-"): "minigrid",
    ("Fetch", "Hand", "PointMaze", "AntMaze", "Adroit"): "gymnasium_robotics",
    ("dm_control/",): "shimmy",
    ("popgym-",): "popgym",
}
ATARI_ID = re.compile(r"ALE/.*|[A-Z]\w+(NoFrameskip|Deterministic)-v[04]")
BOOLEAN_STRINGS = {"yes": True, "on": True, "no": False, "off": False}
# Kept out of Gymnasium's registry, which importing policygrad must not change.
CORRIDOR = EnvSpec(
    "policygrad/ShortCorridor-v0", "policygrad.envs.corridor:ShortCorridor", max_episode_steps=1000
)


@dataclass(frozen=True)
class EnvFactory:
    """A picklable callable that creates a new, wrapped env.

    Attributes:
        name: The env's name in error messages.
        creator: The Gymnasium registration, class or function that creates the base env.
        kwargs: The arguments of `creator`.
        wrappers: The functions to apply to the base env, in order.
    """

    name: str
    creator: EnvSpec | Callable[..., Any]
    kwargs: Mapping[str, Any]
    wrappers: Sequence[Wrapper]

    def __call__(self, **extra_kwargs: Any) -> Any:
        """Return a new env. An exception of the user's code is raised as an `EnvError`."""
        kwargs = {**self.kwargs, **extra_kwargs}
        try:
            kwargs |= self._parse_boolean_arguments(kwargs)
            env = self._create_base_env(kwargs)
            for wrapper in self.wrappers:
                env = wrapper(env)
        except PolicygradError:
            raise
        except Exception as error:
            raise self._convert_error(error, kwargs) from error
        return env

    def get_shared_arguments(self) -> dict[str, Any]:
        """Return the mutable arguments that all copies share, keyed by their name in warnings."""
        immutable_types = bool | int | float | str | bytes | type | None
        return {
            f"env_kwargs[{name!r}]": value
            for name, value in self.kwargs.items()
            if not isinstance(value, immutable_types)
        }

    @property
    def _entry_point(self) -> str:
        """The entry point of a Gymnasium registration, or an empty string."""
        return str(getattr(self.creator, "entry_point", ""))

    def _create_base_env(self, kwargs: dict[str, Any]) -> Any:
        """Create the env without `wrappers`. For Atari, "preprocess" is taken from `kwargs`."""
        if not isinstance(self.creator, EnvSpec):
            env = self.creator(**kwargs)
            # A function that calls `against_random` on a class or function returns a factory.
            return env() if isinstance(env, partial) else env
        if self._entry_point.startswith("ale_py"):
            preprocess = kwargs.pop("preprocess", False)
            if BOOLEAN_STRINGS.get(str(preprocess).lower(), preprocess):
                return make_preprocessed(self.creator, kwargs)
        # `EnvBatch` validates every step, with more specific errors than Gymnasium's wrappers.
        spec = replace(self.creator, order_enforce=False)
        return gym.make(spec, **{"disable_env_checker": True, **kwargs})

    def _convert_error(self, error: Exception, kwargs: Mapping[str, Any]) -> PolicygradError:
        """Return the error to raise for an exception during creation, without credentials."""
        if isinstance(error, gym.error.DependencyNotInstalled | ImportError):
            for package, extra in EXTRAS.items():
                if self._entry_point.startswith(package):
                    return create_missing_extra_error(f"A dependency of {self.name}", extra)
        problem = redact_text(f"{type(error).__name__}: {error}", kwargs)
        return EnvError(f"{self.name} could not be made: it raised {problem}")

    def _parse_boolean_arguments(self, kwargs: Mapping[str, Any]) -> dict[str, bool]:
        """Convert `BOOLEAN_STRINGS` for boolean parameters, since the string "no" is truthy."""
        candidates = {
            name: BOOLEAN_STRINGS[value.lower()]
            for name, value in kwargs.items()
            if isinstance(value, str) and value.lower() in BOOLEAN_STRINGS
        }
        if not candidates:
            return {}
        creator: Any = getattr(self.creator, "entry_point", self.creator)
        if isinstance(creator, str):
            creator = load_env_creator(creator)
        booleans = {}
        for name, parameter in inspect.signature(creator).parameters.items():
            is_bool = isinstance(parameter.default, bool) or parameter.annotation in (bool, "bool")
            if is_bool and name in candidates:
                booleans[name] = candidates[name]
        return booleans


def make_all(factory: Callable[[], gym.Env], count: int) -> list[gym.Env]:
    """Return `count` envs from `factory`. If one fails, those already created are closed.

    Raises:
        InputError: If `factory` returns the same env twice.
    """
    envs: list[gym.Env] = []
    try:
        for _ in range(count):
            envs.append(factory())
    except BaseException:
        close_all(envs)
        raise
    if len({id(env.unwrapped) for env in envs}) < count:
        raise InputError("The env function returned the same env twice. Make a new one each call.")
    return envs


def find_env_creator(text: str) -> EnvSpec | Callable[..., Any]:
    """Return the registration, class or function that `text` refers to.

    Args:
        text: `Id-v0`, `module:Id-v0`, `module:Name` or `file.py:Name`.

    Raises:
        InputError: If `text` has another form, or refers to nothing.
    """
    if text.lower().endswith(".py"):
        raise InputError(f"Say which class or function in {text} to use, as in {text}:MyEnv.")
    location, _, name = text.rpartition(":")
    if re.fullmatch("[A-Za-z]", location) and name.startswith(("\\", "/")):
        raise InputError(f"{text} is a path. Name a file and its class, as in my_env.py:MyEnv.")
    if location:
        module = import_location(location)
        if name not in gym.registry and hasattr(module, name):
            return getattr(module, name)
        if name not in gym.registry:
            valid_names = [*list_defined_names(module), *gym.registry]
            raise create_unknown_name_error(f"name in {location}:", name, valid_names)
    if not is_registered(name):
        raise _create_unknown_id_error(name)
    return make_picklable(get_known_specs()[name])


def is_registered(name: str) -> bool:
    """Return whether `name` is a registered id, after importing ale-py if it may be Atari's."""
    if name not in get_known_specs():
        if ATARI_ID.fullmatch(name):
            import_extra("ale_py", "atari")
        elif name.endswith(("-v0", "-v4")) and importlib.util.find_spec("ale_py"):
            importlib.import_module("ale_py")
    return name in get_known_specs()


def _create_unknown_id_error(name: str) -> InputError:
    """Return the error for the unregistered id `name`, with its likely library or a similar id."""
    for prefixes, module in LIBRARIES.items():
        if name.startswith(prefixes) and module not in sys.modules:
            return InputError(
                f"The env {name!r} is not registered until {module} is imported. With that "
                f"installed, write {module}:{name}."
            )
    error = create_unknown_name_error("env", name, get_known_specs())
    return InputError(f"{error} For another library's env, write MODULE:{name}.")


def get_known_specs() -> dict[str, EnvSpec]:
    """Return Gymnasium's registrations and policygrad's, by id."""
    return {CORRIDOR.id: CORRIDOR, **gym.registry}


def serialize_registry() -> list[bytes]:
    """Return the pickled third-party registrations, for workers whose envs call `gym.make`."""
    entries = []
    for spec in gym.registry.values():
        if not str(spec.entry_point).startswith("gymnasium."):
            # Skip an unpicklable one. If a worker needs it, Gymnasium reports it as missing.
            with contextlib.suppress(Exception):
                entries.append(cloudpickle.dumps(make_picklable(spec)))
    return entries


def restore_registry(entries: list[bytes]) -> None:
    """Register the `entries` from `serialize_registry` in this process."""
    for entry in entries:
        with contextlib.suppress(Exception):
            spec = pickle.loads(entry)
            if spec.id not in gym.registry:  # its library will register it again when imported
                warnings.filterwarnings("ignore", ".*Overriding environment .* already in registry")
            gym.registry[spec.id] = spec  # replaces any entry from an earlier study


def make_picklable(spec: EnvSpec) -> EnvSpec:
    """Return `spec` in a form that other processes can load.

    They cannot import `__main__` or a file loaded by path, so such an entry point is replaced by
    the object itself, which cloudpickle serializes by value.
    """
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith(("__main__:", "<")):
        creator: Any = load_env_creator(spec.entry_point)
        return replace(spec, entry_point=creator)
    return spec
