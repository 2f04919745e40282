"""Importing what the user names as `module:Name` or `file.py:Name`."""

import importlib
import sys
import types
from pathlib import Path

import cloudpickle

from policygrad.errors import EnvError, InputError


def import_location(location: str) -> types.ModuleType:
    """Import and return the module at `location`: a module name, or the path of a `.py` file.

    The working directory, or the file's directory, is appended to `sys.path`, so that the module
    can import its siblings as a script can.

    Raises:
        InputError: If the module or file does not exist.
        EnvError: If executing it raises an exception.
    """
    path = Path(location).expanduser()
    is_file = path.suffix == ".py"
    if is_file and not path.is_file():
        raise InputError(f"There is no file {location}.")
    directory = str(path.parent.resolve() if is_file else Path.cwd())
    if directory not in sys.path:
        sys.path.append(directory)
    try:
        if not is_file:
            return importlib.import_module(location)
        return _import_file(path.resolve())
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == location:
            raise InputError(
                f"There is no module {location}. Install it, or give a file."
            ) from None
        raise EnvError(f"Importing {location} raised {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> types.ModuleType:
    """Execute the file at `path` as a module, unless its current source is already loaded."""
    # This name cannot shadow an importable module. Workers receive the code by value.
    name = f"<{path}>"
    source = path.read_bytes()
    if getattr(sys.modules.get(name), "__source__", None) != source:
        # Compile the source directly: cached bytecode misses an edit made within the same second.
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        vars(module)["__source__"] = source
        cloudpickle.register_pickle_by_value(module)
    return sys.modules[name]


def list_defined_names(module: types.ModuleType) -> list[str]:
    """Return the names of the classes and functions that `module` defines, excluding imports."""
    return [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__
    ]
