"""Help texts and invalid input of the command line."""

import subprocess
import sys

import pytest
from integration.commands import run_command

from policygrad.cli import COMMANDS, main


def get_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    return capsys.readouterr().out


def test_the_main_help_lists_the_commands_without_importing_jax_or_numpy():
    code = "import sys; from policygrad.cli import main; main([])"
    code += "; print({'jax', 'numpy'} & set(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.endswith("set()\n")
    assert all(name in output for name in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    text = get_help(command, capsys)
    assert f"usage: policygrad {command}" in text
    assert ("--cg-steps" in text) == (command == "train")
    assert ("--clip-eps" in text) == (command == "train")


def test_the_help_for_one_algorithm_hides_the_flags_of_others(capsys):
    text = get_help("train trpo", capsys)
    assert "--cg-steps" in text
    assert "--clip-eps" not in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train", "No algorithm"),
        ("train pop CartPole-v1", "Did you mean 'ppo'"),
        ("train ppo CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("train ppo CartPole-v1 --gama 0.9", "Did you mean 'gamma'"),
        ("train ppo CartPole-v1 --clip-range 0.1", "'clip_eps'"),
        ("train ppo CartPole-v1 --cg-steps 3", "belongs to TRPO"),
        ("train ppo CartPole-v1 --gamma 2", "≤ 1"),
        ("train ppo CartPole-v1 --total-timesteps lots", "'lots'"),
        ("train ppo CartPole-v1 --config absent.toml", "Could not read"),
        ("train ppo CartPole-v1 --wrappers Clip", "--wrappers takes MODULE:NAME"),
        ("train ppo CartPole-v1 --imitate-epochs 1", "require a teacher"),
        ("train ppo CartPole-v1 extra", "Unexpected argument 'extra'"),
        ("eval absent", "no checkpoint"),
        ("resume absent", "no run to resume"),
        ("plot absent", "Give a run directory"),
        ("tune ppo CartPole-v1 --search n_steps=1,024,2,048", "thousands separator"),
        ("tune ppo CartPole-v1 --search n_steps=1,500,2,500", "thousands separator"),
        ("tune ppo CartPole-v1 --search n_steps=1,024:2,048", "thousands separator"),
        ("tune ppo CartPole-v1 --search n_steps=1,200:2,500", "thousands separator"),
        ("tune ppo CartPole-v1 --set n_steps=2,500", "thousands separator"),
        ("compare ppo --env CartPole-v1 --vary ent_coef=0,01", "thousands separator"),
        ("compare ppo --env CartPole-v1 --set hidden_sizes=1,024", "thousands separator"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(line, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = run_command(line, expected_status=2)
    (error_line,) = output.stderr.splitlines()
    assert message in error_line
    assert output.stdout == ""
    assert not list(tmp_path.iterdir())
