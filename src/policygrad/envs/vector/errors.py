"""Errors of single envs in a batch, and their conversion to `EnvError`."""

import re

from policygrad.errors import EnvError, InputError


class EnvCopyError(Exception):
    """One env of a batch failed. `EnvBatch` converts this to an `EnvError` with the step number.

    Attributes:
        env_index: The slot that failed, or None if it is unknown.
        problem: A clause that describes the failure.
    """

    def __init__(self, env_index: int | None, problem: str) -> None:
        super().__init__(env_index, problem)
        self.env_index = env_index
        self.problem = problem

    @classmethod
    def from_exception(cls, env_index: int | None, error: Exception) -> EnvCopyError:
        """Return the error for `error` at `env_index`, with a remedy for common API mistakes."""
        problem = f"it raised {type(error).__name__}: {error}"
        if isinstance(error, InputError):
            problem = str(error)
        elif isinstance(error, EOFError) and not str(error):
            problem = "a worker process of this vector env ended. Its traceback is printed above"
        elif "values to unpack (expected 5, got 4)" in problem:
            problem = (
                "step returned four values, as in the old Gym. Return five: (observation, reward, "
                "terminated, truncated, info)"
            )
        elif re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", problem):
            problem = (
                "reset does not take Gymnasium's arguments. Write `def reset(self, *, seed=None, "
                "options=None)`, and call `super().reset(seed=seed)` in it"
            )
        return cls(env_index, problem)


def create_env_error(name: str, env_index: int | None, when: str, problem: str) -> EnvError:
    """Return the user-facing error for a failed env.

    Args:
        name: The env's name.
        env_index: The copy that failed, or None if it is unknown.
        when: A phrase such as "at step 7" or "in reset()".
        problem: A clause that describes the failure.
    """
    copy_label = "" if env_index is None else f" (copy {env_index})"
    return EnvError(f"{name}{copy_label} failed {when}: {problem.rstrip('.')}.")
