"""`policygrad check ENV`."""

import argparse

from policygrad.cli.options import ENV_HELP, add_env_options, parse_env_options
from policygrad.envs.check import check_env
from policygrad.settings.config import Config
from policygrad.spaces.entities import EntitySettings


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Parse `arguments` with `parser`, and check the env. Return 1 if the check fails."""
    parser.add_argument("env", help=ENV_HELP)
    add_env_options(parser)
    parser.add_argument(
        "--steps", type=int, default=2000, help="number of random steps (default: 2000)"
    )
    for name in EntitySettings._fields:
        help_text = Config.model_fields[name].description
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, metavar="KEY", default=argparse.SUPPRESS, help=help_text)
    options = parser.parse_args(arguments)
    settings = {name: x for name, x in vars(options).items() if name in EntitySettings._fields}
    report = check_env(options.env, options.steps, **parse_env_options(options), **settings)
    print(report)
    return 0 if report.ok else 1
