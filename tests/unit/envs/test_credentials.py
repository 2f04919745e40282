import pytest

from policygrad.envs.credentials import has_credentials, redact_text

CREDENTIALS = {
    "api_key": "abc",
    "apiKey": "abc",
    "OPENAI_API_KEY": "abc",
    "token": "abc",
    "hf_token": "abc",
    "db_password": 1234,
    "client_secret": b"abc",
    "auth": ("user", "abc"),
    "credentials": {"user": "abc"},
    "key": "9f8e7d6c5b4a39281706",
    "headers": {"Authorization": "abc"},
    "pairs": [["X-Api-Key", "abc"]],
    "simulator": {"servers": [{"host": "a", "passwd": "abc"}]},
    "url": "postgresql://user:abc@database/plant",
    "endpoint": "https://plant.invalid/step?access_token=abc",
    "maps": "https://plant.invalid/map?key=abc",
    "connection": "Server=a;Pwd=abc",
    "model": "sk-abcdefghijklmnop",
}
ORDINARY_ARGUMENTS = {
    "max_tokens": 5,
    "n_tokens": 5,
    "pad_token": "<pad>",
    "goal_key": "position",
    "has_key": True,
    "key": "reward",
    "secret_number": 7,
    "author": "nobody",
    "passengers": "random",
    "map_name": "8x8",
    "url": "https://plant.invalid:8080/step?speed=2",
    "api_key": None,
    "desc": ["SFFF", "FHFG"],
}


@pytest.mark.parametrize("name", CREDENTIALS)
def test_a_credential_is_recognised(name):
    assert has_credentials(name, CREDENTIALS[name])


@pytest.mark.parametrize("name", ORDINARY_ARGUMENTS)
def test_an_ordinary_argument_is_no_credential(name):
    assert not has_credentials(name, ORDINARY_ARGUMENTS[name])


def test_redaction_leaves_the_rest_of_a_message():
    kwargs = {"api_key": "abc123", "map_name": "8x8"}
    assert redact_text(f"with {kwargs}", kwargs) == (
        "with {'api_key': '<credential>', 'map_name': '8x8'}"
    )


"""Detecting credentials among an env's arguments."""
