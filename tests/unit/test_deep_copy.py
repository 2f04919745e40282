import functools
import threading

import jax
import pytest

from policygrad import PolicygradWarning
from policygrad.deep_copy import copy_user_object

CALL_COUNTS = {"global": 0}


class Counter:
    def __init__(self):
        self.count = 0
        self.lock = threading.Lock()

    def __call__(self):
        self.count += 1
        return self.count


def count_in_global():
    CALL_COUNTS["global"] += 1
    return CALL_COUNTS["global"]


def create_closure_counter():
    count = 0

    def count_in_closure():
        nonlocal count
        count += 1
        return count

    return count_in_closure


def create_default_argument_counter():
    def count_in_default(calls=[]):  # noqa: B006
        calls.append(None)
        return len(calls)

    return count_in_default


COUNTERS = {
    "instance": Counter(),
    "bound method": Counter().__call__,
    "partial": functools.partial(Counter()),
    "global": count_in_global,
    "closure": create_closure_counter(),
    "default argument": create_default_argument_counter(),
}


@pytest.mark.parametrize("name", COUNTERS)
def test_copies_keep_separate_state(name):
    first = copy_user_object(COUNTERS[name], "the counter")
    assert [first(), first()] == [1, 2]
    assert copy_user_object(COUNTERS[name], "the counter")() == 1


def test_objects_copied_together_still_share_their_state():
    values = []
    append, count = copy_user_object((lambda: values.append(1), lambda: len(values)), "the pair")
    append()
    assert count() == 1
    assert values == []


def test_library_functions_are_not_copied():
    assert copy_user_object(jax.nn.relu, "the activation") is jax.nn.relu


def test_an_object_that_cannot_be_copied_is_named_in_a_warning():
    generator = (index for index in range(3))
    with pytest.warns(PolicygradWarning, match="share the teacher.*generator"):
        assert copy_user_object(generator, "the teacher") is generator
