"""`policygrad gradients ENV`."""

import argparse

from policygrad.cli.options import ALGORITHM_HELP, ENV_HELP, add_env_options, parse_env_options
from policygrad.cli.values import parse_settings
from policygrad.study.gradients.lab import measure_gradients


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    """Parse `arguments` with `parser`, run the gradient lab, and print and write its report."""
    _add_arguments(parser)
    options = parser.parse_args(arguments)
    keywords = vars(options) | parse_env_options(options)
    output_directory = keywords.pop("folder")
    config = parse_settings(keywords.pop("set", ()))
    report = measure_gradients(**keywords, config=config)
    print(report, flush=True)
    report.write(output_directory)
    print(f"\nFigure: {output_directory}/gradients.png")


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments. An omitted flag gets the default of `measure_gradients`."""
    parser.argument_default = argparse.SUPPRESS
    parser.add_argument("env", help=ENV_HELP)
    add_env_options(parser, has_wrappers=False)
    parser.add_argument(
        "--checkpoint", help="a checkpoint or run directory with the policy (default: a new policy)"
    )
    parser.add_argument(
        "--batch-sizes",
        nargs="+",
        type=int,
        metavar="N",
        help="numbers of episodes in a batch (default: 1 4 16)",
    )
    parser.add_argument(
        "--lambdas",
        nargs="*",
        type=float,
        metavar="X",
        help="values of GAE's lambda (default: 0.9 0.5 0)",
    )
    parser.add_argument(
        "--n-batches", type=int, metavar="N", help="number of batches of each size (default: 500)"
    )
    parser.add_argument(
        "--gamma",
        type=float,
        metavar="X",
        help="discount factor (default: the checkpoint's, or 0.99)",
    )
    parser.add_argument(
        "--hidden-sizes",
        nargs="*",
        type=int,
        metavar="N",
        help="hidden layer sizes of a new policy (default: 64 64)",
    )
    parser.add_argument(
        "--algorithm", help=f"also measure this algorithm's update: a name, or {ALGORITHM_HELP}"
    )
    parser.add_argument("--set", nargs="+", metavar="KEY=VALUE", help="that algorithm's settings")
    parser.add_argument("--seed", type=int, metavar="N", help="random seed (default: 0)")
    parser.add_argument(
        "--folder",
        default="gradients",
        help="directory for the CSV file and the figure (default: gradients)",
    )
