"""Reading and writing settings files and command-line values."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policygrad import InputError, PPOConfig
from policygrad.cli.run_settings import split_settings
from policygrad.settings.files import encode_yaml, parse_value, parse_yaml, read_settings

YAML = """algorithm: ppo
env: CartPole-v1
learning_rate: 3e-4
total_timesteps: 1e6
n_steps: 1_000
seed: 010
target_kl: null
env_kwargs: {g: 1e1}
"""
TOML = """algorithm = "ppo"
env = "CartPole-v1"
learning_rate = 3e-4
total_timesteps = 1e6
n_steps = 1_000
seed = 10
target_kl = "none"
[env_kwargs]
g = 1e1
"""
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text("01e-.:_ax", max_size=5),
    st.from_regex(r"[-+.0-9:eExNO_~#]{0,6}", fullmatch=True),
)
VALUES = SCALARS | st.lists(SCALARS, max_size=2)


@pytest.mark.parametrize("name", ["a.yaml", "a.YML", "a.toml"])
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")], ids=["unix", "windows"]
)
def test_a_settings_file_gives_typed_values(name, encoding, newline, tmp_path):
    path = tmp_path / name
    path.write_text(TOML if name == "a.toml" else YAML, encoding, newline=newline)
    run, values, _ = split_settings(read_settings(path))
    config = PPOConfig(**values)
    assert (run.total_timesteps, run.seed, run.env_kwargs) == (1_000_000, 10, {"g": 10.0})
    assert type(run.total_timesteps) is int
    assert (config.learning_rate, config.n_steps, config.target_kl) == (3e-4, 1000, None)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", b"seed: 1\ngamma: [\nn_envs: 2: 3", "line 3"),
        ("a.yaml", b"seed: 1\ngamma: 1\nseed: 2", "line 3: the key 'seed' is given twice"),
        ("a.toml", b"seed = 1\nseed = 2", "given twice.*line 2"),
        ("a.toml", b"seed = 1\nenv = CartPole", "line 2"),
        ("a.yaml", b"seed: !!python/object/apply:os.getpid []", "line 1: could not determine"),
        ("a.yaml", b"a: &a [1, 2]\nb: [*a, *a]", "line 2: an alias"),
        ("a.yaml", b"[" * 10_000, "cannot be read"),
        ("a.yaml", b"#" * 200_000, "over 128 KiB"),
        ("a.yaml", b"seed=1", "key: value"),
        ("a.yaml", "seed: 1".encode("utf-16"), "not UTF-8"),
        ("a.yaml", "seed: 1\ngamma:\xa01".encode(), "line 2: replace the non-breaking"),
        ("a.json", b"{}", ".toml, .yaml or .yml"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_invalid_settings_file_is_explained(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_settings(tmp_path / name)


@settings(max_examples=300)
@given(st.dictionaries(st.text("ab_", min_size=1), VALUES, max_size=3))
def test_a_yaml_round_trip_preserves_values_and_types(values):
    assert repr(parse_yaml(encode_yaml(values).decode())) == repr(values)


@pytest.mark.parametrize(
    "text", ["NO", "12:30", "0050", "#ff0000", "2024-01-31", "a: b", "C:\\data", "*.csv", "1,5"]
)
def test_a_command_line_string_is_not_converted(text):
    assert parse_value(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-.5", -0.5),
        ("3e-4", 3e-4),
        ("1_000", 1000),
        ("False", False),
        ("None", None),
        ("'5'", "5"),
        ("[NO, 1, -.5]", ["NO", 1, -0.5]),
    ],
)
def test_a_command_line_literal_gets_its_type(text, expected):
    assert repr(parse_value(text)) == repr(expected)
