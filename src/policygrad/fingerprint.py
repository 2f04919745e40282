"""A digest of all code and data reachable from an object, to detect whether it has changed.

A library is hashed by the source of its package. A user's functions, classes and objects are
hashed by their current contents, so an unrelated edit to a script keeps its finished runs valid.
"""

import dis
import functools
import hashlib
import os
import re
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym
import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from policygrad.maths.arrays import as_stored, is_key

PACKAGE_DIRECTORY = str(Path(__file__).parent)
LIBRARY_DIRECTORIES = tuple(
    os.path.join(directory, "")
    for directory in (
        PACKAGE_DIRECTORY,
        *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)
SCALAR_TYPES = (type(None), bool, int, float, complex, bytes, range, type(...))
MAX_PATH_CHARACTERS = 1024
FILE_NAME_PATTERN = re.compile(r"\S+\.[A-Za-z]\w{0,7}")
LOAD_OPCODES = ("LOAD_GLOBAL", "LOAD_NAME")


class Fingerprint:
    """The digest of some objects, and of everything that they reference.

    Attributes:
        digest: 16 hexadecimal digits, or None if an object could not be inspected.
        inspection_error: The error that prevented the inspection, or None.
        named_files: The paths of files that strings in the objects may refer to. They need not
            exist, and their contents are not part of `digest`.
    """

    def __init__(self, *objects: Any) -> None:
        self.inspection_error: str | None = None
        self._directories = {os.getcwd()}
        self._strings: set[str] = set()
        # The visit order of each object, by id. Holding the object prevents reuse of its id.
        self._visited: dict[int, tuple[int, Any]] = {}
        self._hash = hashlib.sha256()
        try:
            self._add(objects)
        except Exception as error:
            self.inspection_error = f"{type(error).__name__}: {error!s:.100}"
        self.named_files = self._find_named_files()
        self.digest = None if self.inspection_error else self._hash.hexdigest()[:16]

    def _find_named_files(self) -> set[str]:
        """Return the absolute path for each hashed string that names a file, or looks like one.

        File access cannot be observed reliably: C extensions bypass Python's hooks, and a test for
        a missing file opens nothing.
        """
        paths = set()
        for text in self._strings:
            looks_like_file = FILE_NAME_PATTERN.fullmatch(text) and text not in sys.modules
            for directory in self._directories:
                path = os.path.abspath(os.path.join(directory, os.path.expanduser(text)))
                if looks_like_file or os.path.isfile(path):
                    paths.add(path)
        return paths

    def _add(self, value: Any) -> None:
        """Hash `value` recursively. A repeated object is hashed as the index of its first visit."""
        if type(value) in SCALAR_TYPES:
            self._hash.update(f"{value!r},".encode())
        elif isinstance(value, str | os.PathLike):
            self._add_string(os.fsdecode(value))
        elif id(value) in self._visited:
            self._add(self._visited[id(value)][0])
        else:
            # Whether equal tuples are the same object is an implementation detail of Python.
            if not isinstance(value, tuple | frozenset):
                self._visited[id(value)] = len(self._visited), value
            self._hash.update(b"(")
            for part in self._iterate_parts(value):
                self._add(part)
            self._hash.update(b")")

    def _add_string(self, text: str) -> None:
        """Hash `text`, and the environment variable or Gymnasium registration that it names."""
        self._hash.update(f"{text!r},".encode(errors="backslashreplace"))
        if len(text) <= MAX_PATH_CHARACTERS and text.isprintable():
            self._strings.add(text)
            self._hash.update(os.fsencode(os.environ.get(text, "")) if text.isupper() else b"")
            if text in gym.registry:
                self._add(gym.registry[text])

    def _iterate_parts(self, value: Any) -> Iterator[Any]:
        """Yield the components that determine `value`. Array data goes directly into the hash."""
        if type(value) in (tuple, list):
            yield from (type(value).__name__, *value)
        elif type(value) is dict:
            yield from ("dict", *value, *value.values())
        elif isinstance(value, set | frozenset):
            yield from sorted(value, key=lambda member: Fingerprint(member).digest or "")
        elif isinstance(value, np.ndarray | np.generic | jax.Array):
            if isinstance(value, jax.Array) and is_key(value):
                value = as_stored(value)
            array = np.asarray(value)
            yield str(array.dtype), array.shape
            if array.dtype.kind in "OUT":
                yield array.tolist()
            else:
                self._hash.update(array.tobytes())
        elif isinstance(value, types.ModuleType):
            yield from self._iterate_module_parts(value.__name__, value)
            yield None if _is_library(value) else _get_user_attributes(value)
        elif isinstance(value, types.CodeType):
            yield from (
                value.co_code,
                value.co_consts,
                value.co_names,
                value.co_varnames,
                value.co_exceptiontable,
            )
        elif isinstance(value, types.FunctionType):
            yield from self._iterate_function_parts(value)
        elif isinstance(value, type):
            module = sys.modules.get(value.__module__)
            yield from (value.__qualname__, *self._iterate_module_parts(value.__module__, module))
            if _is_library(module):
                yield None
            else:
                yield type(value), value.__bases__, _get_user_attributes(value)
        elif isinstance(value, EnvSpec):
            wrappers = [
                (_load_entry_point(wrapper.entry_point), wrapper.kwargs)
                for wrapper in value.additional_wrappers
            ]
            yield from (
                _load_entry_point(value.entry_point),
                value.kwargs,
                value.max_episode_steps,
                wrappers,
            )
        elif isinstance(value, functools.cached_property):
            yield value.func
        elif (
            callable(value)
            and hasattr(value, "__wrapped__")
            and not isinstance(value, types.MethodType)
        ):
            yield from (type(value), value.__wrapped__)  # as by `jax.jit` or `functools.cache`
        else:
            reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
            yield type(value)
            for part in [reduced] if isinstance(reduced, str) else reduced:
                yield list(part) if isinstance(part, Iterator) else part

    def _iterate_function_parts(self, function: types.FunctionType) -> Iterator[Any]:
        """Yield the name, code and closure of `function`, and the globals that user code reads."""
        module_name = function.__globals__.get("__name__", "")
        module = sys.modules.get(module_name)
        yield from (function.__qualname__, *self._iterate_module_parts(module_name, module))
        is_library = _is_library(module)
        if not is_library or "<" in function.__qualname__ or function.__closure__:
            yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
            yield [_get_cell_contents(cell) for cell in function.__closure__ or ()]
        if not is_library:
            global_names = dict.fromkeys(_iterate_global_names(function.__code__))
            yield {
                name: function.__globals__[name]
                for name in global_names
                if name in function.__globals__
            }
            yield vars(function)

    def _iterate_module_parts(self, name: str, module: Any) -> Iterator[Any]:
        """Yield the source digest of a library's package, or of a user's module file."""
        if _is_library(module):
            yield from (name, compute_library_digest(name.partition(".")[0]))
        elif file := getattr(module, "__file__", None):
            self._directories.add(os.path.dirname(file))
            # Other processes import a module from its file, but receive a script by pickle.
            if name != "__main__" and os.path.isfile(file):
                yield hashlib.sha256(Path(file).read_bytes()).digest()


@functools.cache
def compute_library_digest(package: str) -> str:
    """Return a digest of the Python source of `package`, or the version for the standard library.

    The first result is cached, since this process keeps running that source after an edit.
    """
    if package in sys.stdlib_module_names:
        return sys.version.partition(" ")[0]
    module = sys.modules.get(package)
    files: list[Path] = []
    for directory in getattr(module, "__path__", ()):
        files.extend(Path(directory).rglob("*.py"))
    module_file = getattr(module, "__file__", None)
    if not files and module_file:
        files.append(Path(module_file))
    digest = hashlib.sha256()
    for file in sorted(files):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def _is_library(module: Any) -> bool:
    """Return whether `module` is built in, or lies under `LIBRARY_DIRECTORIES`."""
    if module is None or module.__name__ == "__main__":
        return False
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return file is None or file.startswith(LIBRARY_DIRECTORIES)


def _get_user_attributes(owner: Any) -> dict[str, Any]:
    """Return the attributes of a module or class, without annotations and generated attributes."""
    return {
        name: value
        for name, value in vars(owner).items()
        if not name.startswith(("__", "_abc_"))
        or (isinstance(owner, type) and _is_method(value) and not name.startswith("__annotate"))
    }


def _is_method(value: Any) -> bool:
    """Return whether the class attribute `value` is a method of any kind."""
    return isinstance(value, types.FunctionType | classmethod | staticmethod) or (
        callable(value) and hasattr(value, "method")  # Equinox's method wrapper
    )


def _iterate_global_names(code: types.CodeType) -> Iterator[str]:
    """Yield the global names that `code` and its nested code objects load."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in LOAD_OPCODES:
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iterate_global_names(constant)


def _get_cell_contents(cell: types.CellType) -> Any:
    """Return the value of a closure cell, or None if it is empty."""
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None


def _load_entry_point(entry_point: Any) -> Any:
    """Return the class or function that a Gymnasium entry point refers to."""
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
