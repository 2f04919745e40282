import threading
from functools import partial

import gymnasium as gym
import pytest
from integration.conformance.tasks import JaxTaskEnv, Task, TaskEnv

from policygrad.envs.identity import Match
from policygrad.envs.record import EnvRecord, EnvRecorder
from policygrad.envs.source import find_env


def create_stored_record(env, kwargs=None):
    stored = EnvRecorder(find_env(env, kwargs)).create_record().model_dump_json()
    return EnvRecord.model_validate_json(stored)


def create_factory(step_reward):
    return lambda: TaskEnv(Task(step_reward))


def make_with_secret(api_key):
    return TaskEnv()


def test_an_id_with_equal_arguments_is_the_same():
    assert (
        create_stored_record("Pendulum-v1", {"g": 3}).compare(
            create_stored_record("Pendulum-v1", {"g": 3})
        )
        is Match.SAME
    )


def test_other_arguments_are_different():
    assert (
        create_stored_record("Pendulum-v1", {"g": 3}).compare(create_stored_record("Pendulum-v1"))
        is Match.DIFFERENT
    )


@pytest.mark.parametrize(
    "create_env",
    [
        create_factory,
        lambda step_reward: TaskEnv(Task(step_reward)),
        lambda step_reward: JaxTaskEnv(Task(step_reward)),
    ],
    ids=["factory", "instance", "jax"],
)
def test_only_equal_code_and_data_are_the_same(create_env):
    assert (
        create_stored_record(create_env(1.0)).compare(create_stored_record(create_env(1.0)))
        is Match.SAME
    )
    assert (
        create_stored_record(create_env(1.0)).compare(create_stored_record(create_env(2.0)))
        is Match.UNKNOWN
    )


def test_an_env_that_cannot_be_read_is_not_even_the_same_as_itself():
    env = TaskEnv()
    env.lock = threading.Lock()
    assert create_stored_record(env).compare(create_stored_record(env)) is Match.UNKNOWN


def test_a_changed_data_file_is_not_the_same(tmp_path):
    path = tmp_path / "prices.csv"
    make = partial(lambda file: gym.make("Pendulum-v1", g=float(file.read_text())), path)
    path.write_text("3")
    before = create_stored_record(make)
    path.write_text("4")
    assert before.compare(create_stored_record(make)) is not Match.SAME


def test_a_new_credential_leaves_the_env_the_same():
    first, second = (
        create_stored_record(make_with_secret, {"api_key": key}) for key in ("old", "new")
    )
    assert first.compare(second) is Match.SAME


def test_the_order_of_arguments_does_not_matter():
    def make(**kwargs):
        return TaskEnv()

    assert (
        create_stored_record(make, {"a": 1, "b": 2}).compare(
            create_stored_record(make, {"b": 2, "a": 1})
        )
        is Match.SAME
    )


"""Comparing the stored identities of envs."""
