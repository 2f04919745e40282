"""`policygrad eval AGENT`."""

import argparse
from typing import Any

from policygrad.checkpoint.files import encode_csv, write_atomically
from policygrad.checkpoint.outputs import SCORES, check_output
from policygrad.cli.options import add_agent_options, add_setting, load_agent
from policygrad.cli.values import resolve_policy_reference
from policygrad.settings.config import Config


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    """Parse `arguments` with `parser`, evaluate the agent, and print its scores."""
    add_agent_options(parser, plays_episodes=True)
    parser.add_argument(
        "--episodes", type=int, default=100, help="number of episodes (default: 100)"
    )
    parser.add_argument("--csv", metavar="FILE", help="write each episode's result to this file")
    parser.add_argument(
        "--rule",
        metavar="FILE.py:FUNCTION",
        help="a function, checkpoint or run directory to compare with on the same episodes",
    )
    for key in "info_sums", "info_finals":
        add_setting(parser, key, Config.model_fields[key], note="default: as in training")
    options = parser.parse_args(arguments)
    rule = options.rule and resolve_policy_reference(options.rule)
    if options.csv:
        check_output(options.csv, SCORES)
    is_greedy = not options.sampled
    with load_agent(options) as trainer:
        scores = trainer.evaluate(options.episodes, options.seed, is_greedy, rule=rule)
    print(f"{trainer.env_name}: {format_scores(scores, is_greedy)}")
    if rule is not None:
        print(f"{options.rule}: {format_scores(scores['rule'])}")
        print(_format_difference(scores["difference"]))
    if options.csv:
        _write_episodes(options, trainer.env_name, scores)


def format_scores(scores: dict[str, Any], is_greedy: bool | None = None) -> str:
    """Return `scores` from `evaluate` as one line, which states `is_greedy` unless it is None."""
    prefix = {True: "greedy ", False: "sampled ", None: ""}[is_greedy]
    clauses = [
        f"{prefix}return {scores['mean_reward']:.5g} ± {scores['std_reward']:.3g} (std) over "
        f"{scores['n_episodes']} episodes, from {scores['min_reward']:.5g} to "
        f"{scores['max_reward']:.5g}",
        f"mean length {scores['mean_length']:.5g}",
    ]
    if "success_rate" in scores:
        clauses.append(f"success rate {scores['success_rate']:.3g}")
    clauses += [f"{name} {scores[name]:.5g}" for name in scores.get("info", ())]
    return "; ".join(clauses)


def _format_difference(difference: dict[str, float]) -> str:
    """Describe the paired difference between the agent's and the rule's returns."""
    if difference["low"] > 0:
        conclusion = "The agent is better."
    elif difference["high"] < 0:
        conclusion = "The rule is better."
    else:
        conclusion = "The difference is not significant."
    return (
        f"The agent's return minus the rule's: {difference['mean']:+.4g}, with a 95% interval of "
        f"{difference['low']:+.4g} to {difference['high']:+.4g}. {conclusion}"
    )


def _write_episodes(options: argparse.Namespace, env_name: str, scores: dict[str, Any]) -> None:
    """Write a row for each episode to the file of `--csv`."""
    columns = _get_episode_columns(scores, prefix="")
    if "rule" in scores:
        columns |= _get_episode_columns(scores["rule"], prefix="rule_")
    action_mode = "sampled" if options.sampled else "greedy"
    rows: list[tuple[Any, ...]] = [("env", "actions", "seed", "episode", *columns)]
    for index, values in enumerate(zip(*columns.values(), strict=True)):
        rows.append((env_name, action_mode, options.seed, index, *values))
    write_atomically(options.csv, encode_csv(rows))


def _get_episode_columns(scores: dict[str, Any], prefix: str) -> dict[str, list[float]]:
    """Return each episode's return, length and info values, by column name with `prefix`."""
    columns = {"return": scores["returns"], "length": scores["lengths"], **scores.get("info", {})}
    return {prefix + name: values for name, values in columns.items()}
