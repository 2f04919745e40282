"""A log of `Trainer.call_envs` calls, which is replayed on each env copy that is created later."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from policygrad.envs.vector.batch import EnvBatch
from policygrad.envs.vector.shared_state import digest_shared_state
from policygrad.errors import EnvError, PolicygradWarning


class EnvCall(NamedTuple):
    """One method call. It `is_query` if it has no arguments and every env returned a value."""

    method: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    is_query: bool


class CallLog:
    """The calls made so far, in order.

    Attributes:
        revisions: For each method that modifies the env, a number that changes whenever a call may
            have changed the env's behaviour.
    """

    def __init__(self) -> None:
        self.revisions: dict[str, int] = {}
        self._calls: list[EnvCall] = []

    def call(self, envs: EnvBatch, method: str, args: tuple, kwargs: dict) -> list[Any]:
        """Call `method(*args, **kwargs)` on each of `envs`, log the call, and return the results.

        `args` and `kwargs` are kept by reference for `replay`.
        """
        results = envs.call(method, *args, **kwargs)
        is_query = not (args or kwargs) and all(result is not None for result in results)
        self._calls.append(EnvCall(method, args, kwargs, is_query))
        envs.replayed_call_count = len(self._calls)
        if not is_query:
            # A setter called again with equal arguments keeps its revision. Other calls do not.
            digests = digest_shared_state({"call": (args, kwargs)}) if args or kwargs else {}
            self.revisions[method] = digests.get("call", len(self._calls))
        return results

    def replay(self, envs: EnvBatch) -> None:
        """Apply the calls that `envs` has not received yet. A failed call causes a warning.

        Raises:
            EnvError: If a failed call leaves `envs` unusable.
        """
        for method, args, kwargs, is_query in self._calls[envs.replayed_call_count :]:
            envs.replayed_call_count += 1
            try:
                envs.call(method, *args, **kwargs)
            except EnvError as error:
                if envs.is_broken:
                    raise
                if not is_query:
                    message = f"call_envs({method!r}) could not be repeated on a new copy. {error}"
                    warnings.warn(message, PolicygradWarning, stacklevel=1)
