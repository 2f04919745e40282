"""Deep copies of a user's objects, so that no run sees state that another run changed.

`copy.deepcopy` shares functions, and with them their closures and globals. A cloudpickle round trip
within one process overwrites the attributes of classes in `__main__`. This pickler does neither.
"""

import inspect
import io
import pickle
import threading
import warnings
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, override

import cloudpickle
import jax

from policygrad.errors import PolicygradWarning
from policygrad.fingerprint import LIBRARY_DIRECTORIES

SHARED_TYPES = (type, ModuleType, CodeType, jax.Array, threading.Lock, type(threading.RLock()))
FUNCTION_ATTRIBUTES = ("__defaults__", "__kwdefaults__", "__dict__", "__module__", "__qualname__")


def copy_user_object[T](value: T, name: str, copy_globals: bool = True) -> T:
    """Return a deep copy of `value` that shares only classes, modules, library code and locks.

    Args:
        value: Any object. If it cannot be copied, it is returned unchanged, with a warning.
        name: The name of `value` in that warning.
        copy_globals: Whether a function also gets copies of the globals that it references. Pass
            False if a method of a user's env may assign to them, since classes are not copied.
    """
    try:
        return copy_deeply(value, copy_globals)
    except Exception as error:
        message = (
            f"All runs share {name}, which cannot be copied ({type(error).__name__}: {error}). If "
            "it keeps state, results will vary: define __getstate__, or remove that attribute."
        )
        warnings.warn(message, PolicygradWarning, stacklevel=1)
        return value


def copy_deeply[T](
    value: T, copy_globals: bool = True, is_shared: Callable[[Any], bool] | None = None
) -> T:
    """Return a deep copy of `value`, like `copy_user_object`, but propagate any pickling error.

    Args:
        value: Any object.
        copy_globals: Whether a function also gets copies of the globals that it references.
        is_shared: Selects further objects that the copy references instead of duplicating.
    """
    stream = io.BytesIO()
    pickler = _CopyingPickler(stream, copy_globals, is_shared or (lambda part: False))
    pickler.dump(value)
    return _CopyingUnpickler(stream.getvalue(), pickler.shared).load()


class _CopyingPickler(cloudpickle.Pickler):
    """Pickles functions by value, and replaces each shared object with its id."""

    def __init__(
        self, stream: io.BytesIO, copy_globals: bool, is_shared: Callable[[Any], bool]
    ) -> None:
        super().__init__(stream)
        self._is_shared = is_shared
        self.shared: dict[int, Any] = {}  # by id: objects that the copy refers to
        self._copy_globals = copy_globals
        self._namespaces: dict[int, dict[str, Any]] = {}  # by id of the original globals

    @override
    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, SHARED_TYPES) or _is_library_function(value) or self._is_shared(value):
            self.shared[id(value)] = value
        return id(value) if id(value) in self.shared else None

    @override
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self._reduce_function(value)
        if isinstance(value, CellType) and value != CellType():
            return CellType, (), (None, {"cell_contents": value.cell_contents})
        return NotImplemented

    def _reduce_function(self, function: FunctionType) -> tuple[Any, ...]:
        """Return the pickle reduction that rebuilds `function` with a copy of its closure."""
        namespace = function.__globals__
        variables = {}
        if self._copy_globals:
            names = _iterate_names(function.__code__)
            variables = {name: namespace[name] for name in names if name in namespace}
            namespace = self._namespaces.setdefault(id(namespace), dict(namespace))
        self.shared[id(namespace)] = namespace
        arguments = function.__code__, namespace, function.__name__, None, function.__closure__
        attributes = {name: getattr(function, name) for name in FUNCTION_ATTRIBUTES}
        return FunctionType, arguments, (attributes, variables), None, None, _set_function_state


class _CopyingUnpickler(pickle.Unpickler):
    """Resolves the ids that `_CopyingPickler` wrote to the original objects."""

    def __init__(self, data: bytes, shared: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = shared

    @override
    def persistent_load(self, object_id: int) -> Any:
        return self._shared[object_id]


def _set_function_state(function: FunctionType, state: tuple[dict, dict]) -> None:
    """Restore the attributes and global variables of an unpickled function."""
    attributes, variables = state
    function.__globals__.update(variables)
    for name, value in attributes.items():
        setattr(function, name, value)


def _is_library_function(value: Any) -> bool:
    """Return whether `value` is a function of policygrad, Python or an installed package."""
    function = inspect.unwrap(value) if callable(value) else None
    if not isinstance(function, FunctionType):
        return False
    return function.__code__.co_filename.startswith((*LIBRARY_DIRECTORIES, "<frozen"))


def _iterate_names(code: CodeType) -> Iterator[str]:
    """Yield every global or attribute name that `code` and its nested code objects reference."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)
