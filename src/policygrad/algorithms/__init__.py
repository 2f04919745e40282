"""The algorithms, one a file."""

from typing import Any

from policygrad.algorithms.a2c import A2C
from policygrad.algorithms.base import Algorithm
from policygrad.algorithms.epg import EPG
from policygrad.algorithms.ppo import PPO
from policygrad.algorithms.reinforce import REINFORCE
from policygrad.algorithms.trpo import TRPO
from policygrad.algorithms.vpg import VPG
from policygrad.errors import InputError, create_unknown_name_error
from policygrad.importer import import_location, list_defined_names

ALGORITHMS: dict[str, Algorithm] = {
    algorithm.name: algorithm for algorithm in (REINFORCE(), VPG(), A2C(), PPO(), TRPO(), EPG())
}
OFF_POLICY = ("sac", "td3", "ddpg", "dqn", "tqc", "qrdqn", "rainbow", "crossq")


def is_built_in(algorithm: Algorithm) -> bool:
    """Return whether `algorithm` is one of `ALGORITHMS`, and neither a subclass nor modified."""
    return type(algorithm) in map(type, ALGORITHMS.values()) and not vars(algorithm)


def get_algorithm_label(algorithm: Algorithm) -> str:
    """Return the name of `algorithm`, or its class name if it only inherits a name."""
    algorithm_class = type(algorithm)
    return (
        algorithm.name
        if "name" in {**vars(algorithm_class), **vars(algorithm)}
        else algorithm_class.__name__
    )


def find_algorithm(algorithm: Any) -> Algorithm:
    """Return the `Algorithm` instance that `algorithm` denotes.

    Args:
        algorithm: A name, "file.py:Class", "module:Class", a subclass of `Algorithm` or an
            instance.

    Raises:
        InputError: If it denotes none, or the class cannot be instantiated.
    """
    if isinstance(algorithm, str) and (":" in algorithm or algorithm.endswith(".py")):
        algorithm = _import_algorithm(algorithm)
    if isinstance(algorithm, type) and issubclass(algorithm, Algorithm):
        try:
            algorithm = algorithm()
        except TypeError as error:
            raise InputError(f"{algorithm.__name__}() failed: {error}.") from None
    if isinstance(algorithm, Algorithm):
        if not hasattr(algorithm, "config_class"):
            raise InputError(f"{algorithm.name} needs a config_class, a subclass of Config.")
        return algorithm
    if not isinstance(algorithm, str):
        raise InputError(f"algorithm must be a name or an Algorithm; got {algorithm!r}.")
    if algorithm.lower() in OFF_POLICY:
        raise InputError(
            f"{algorithm} is an off-policy method that policygrad does not have. It has "
            f"{', '.join(ALGORITHMS)}. Try epg, which also learns a Q from replayed steps, or ppo."
        )
    if algorithm.lower() not in ALGORITHMS:
        raise create_unknown_name_error("algorithm", algorithm, ALGORITHMS)
    return ALGORITHMS[algorithm.lower()]


def _import_algorithm(text: str) -> Any:
    """Return the object that `text`, "file.py:Class" or "module:Class", refers to."""
    if text.endswith(".py"):
        raise InputError(f"algorithm must name a class in {text}, as in {text}:MyAlgorithm.")
    location, _, name = text.rpartition(":")
    module = import_location(location)
    if not hasattr(module, name):
        raise create_unknown_name_error(f"name in {location}:", name, list_defined_names(module))
    definition = getattr(module, name)
    if isinstance(definition, str):
        raise InputError(f"{text} must be a subclass of Algorithm; got a string.")
    return definition
