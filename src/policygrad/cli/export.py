"""`policygrad export AGENT`."""

import argparse
from pathlib import Path

from policygrad.checkpoint.file_format import locate_checkpoint
from policygrad.cli.options import add_agent_options, load_agent
from policygrad.errors import InputError


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    """Parse `arguments` with `parser`, and export the agent's policy.

    Raises:
        InputError: `--jax` is combined with a flag that only ONNX supports.
    """
    add_agent_options(parser, plays_episodes=False)
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="file to write (default: the checkpoint's path, ending in .onnx or .jax)",
    )
    parser.add_argument(
        "--probabilities", action="store_true", help="add the action probabilities as outputs"
    )
    parser.add_argument("--value", action="store_true", help="add the critic's value as an output")
    parser.add_argument(
        "--validity", action="store_true", help="add an output that flags invalid observations"
    )
    parser.add_argument("--jax", action="store_true", help="use jax.export instead of ONNX")
    options = parser.parse_args(arguments)
    if options.jax and (options.probabilities or options.value):
        raise InputError("--probabilities and --value are for ONNX. Remove them, or remove --jax.")
    trainer = load_agent(options)
    checkpoint = locate_checkpoint(options.agent, options.best)
    output = options.output or checkpoint.with_suffix(".jax" if options.jax else ".onnx")
    if options.jax:
        trainer.export_jax(output, validity=options.validity)
    else:
        trainer.export_onnx(
            output,
            probabilities=options.probabilities,
            value=options.value,
            validity=options.validity,
        )
    print(f"Wrote {output}")
