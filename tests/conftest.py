"""Process-wide test settings, test selection and fixtures that every test directory uses."""

import functools
import itertools
import os
import signal
import subprocess
import sys

import jax
import pytest
from hypothesis import settings

from policygrad.backend import compiler_options
from policygrad.training import programs

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["SDL_AUDIODRIVER"] = "dummy"
# Several processes share any GPU, so none may reserve most of its memory.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# Most tests run a program for milliseconds, so optimising it costs more than it saves.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
)
jax.config.update("jax_num_cpu_devices", 4)
# A background job inherits SIG_IGN, which would pass to the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

OPTIMIZATION_LEVEL = compiler_options.COMPILER_OPTIONS["xla_backend_optimization_level"]
_get_optimized_programs = programs._get_shared_programs
# A separate cache, so that a test with the `optimized` mark never gets unoptimised programs.
_get_unoptimized_programs = functools.lru_cache(maxsize=128)(programs.Programs)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests and all cases")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("all"):
        return
    deselected = {
        item for item in find_full_suite_items(items) if not is_requested(item, config.args)
    }
    config.hook.pytest_deselected(items=list(deselected))
    items[:] = [item for item in items if item not in deselected]


def is_requested(item, arguments):
    """Return whether a command-line argument names the test or the case `item`."""
    names = f"{item.path.name}::{item.name}", f"{item.path.name}::{item.originalname}"
    return any(argument.endswith(names) for argument in arguments)


def find_full_suite_items(items):
    """Yield the learning runs, the slow tests, and the cases that `default_cases` omits."""
    for _, group in itertools.groupby(items, lambda item: item.nodeid.partition("[")[0]):
        cases = list(group)
        marker = cases[0].get_closest_marker("default_cases")
        yield from (case for case in cases if case.get_closest_marker("slow"))
        if cases[0].path.parent.name == "learning":
            yield from cases
        elif marker:
            unknown_ids = set(marker.args) - {case.callspec.id for case in cases}
            if unknown_ids and len(cases) > 1:
                raise pytest.UsageError(f"{cases[0].originalname} has no cases {unknown_ids}.")
            yield from (case for case in cases if case.callspec.id not in marker.args)


@pytest.fixture(autouse=True, scope="module")
def _disable_xla_optimization(request):
    """Compile without optimisation, unless the module has the `optimized` mark."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("optimized"):
            patch.setitem(compiler_options.COMPILER_OPTIONS, "xla_backend_optimization_level", 0)
            patch.setattr(programs, "_get_shared_programs", _get_unoptimized_programs)
        yield


@pytest.fixture(autouse=True)
def _enable_xla_optimization(request, monkeypatch):
    """Optimise the programs of a test with the `optimized` mark, which runs them for long."""
    if request.node.get_closest_marker("optimized"):
        options = compiler_options.COMPILER_OPTIONS
        monkeypatch.setitem(options, "xla_backend_optimization_level", OPTIMIZATION_LEVEL)
        monkeypatch.setattr(programs, "_get_shared_programs", _get_optimized_programs)


@pytest.fixture
def spawn(tmp_path):
    """Return a function that starts Python with the given arguments in a new directory.

    The process has the attribute `directory` and the method `read_output()`.
    """
    processes = []

    def start_process(*arguments):
        directory = tmp_path / f"process-{len(processes)}"
        directory.mkdir()
        with (directory / "output").open("w") as output:
            command = [sys.executable, *map(str, arguments)]
            process = subprocess.Popen(command, cwd=directory, stdout=output, stderr=output)
        process.directory = directory
        process.read_output = (directory / "output").read_text
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        process.kill()
        process.wait()
