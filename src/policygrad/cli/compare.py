"""`policygrad compare ALGORITHM... --env ENV...`."""

import argparse

from policygrad.cli.imitation_options import add_imitation_options, parse_imitation_options
from policygrad.cli.options import (
    ALGORITHM_HELP,
    ENV_HELP,
    add_env_options,
    add_list_option,
    add_missing_wrappers_option,
    add_setting,
    parse_env_options,
)
from policygrad.cli.study_options import add_backend_options, print_resume_hint_on_interrupt
from policygrad.cli.values import (
    parse_assignments,
    parse_list,
    parse_settings,
    parse_value,
    resolve_policy_reference,
)
from policygrad.settings.hardware import HardwareSettings
from policygrad.study.compare.api import compare
from policygrad.training.presets import PRESET_HELP


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Parse `arguments` with `parser`, and run the study. Return 1 if any run fails."""
    _add_arguments(parser)
    options = parser.parse_args(arguments)
    range_texts = parse_assignments(options.score_ranges)
    with print_resume_hint_on_interrupt():
        study = compare(
            options.algorithms,
            options.env,
            total_timesteps=options.total_timesteps,
            seeds=options.seeds,
            config=parse_settings(options.set),
            vary={key: parse_list(key, text) for key, text in parse_assignments(options.vary)},
            preset=options.preset,
            baselines={text: resolve_policy_reference(text) for text in options.rule},
            imitate=parse_imitation_options(options),
            eval_env=_parse_eval_env(options.eval_env),
            eval_episodes=options.eval_episodes,
            eval_seed=options.eval_seed,
            target_score=options.target_score,
            score_ranges={env: parse_value(env, f"[{text}]") for env, text in range_texts},
            metrics=options.metrics,
            folder=options.folder,
            keep_agents=options.keep_agents,
            n_jobs=options.n_jobs,
            device=getattr(options, "device", "auto"),
            executor=options.scheduler,
            progress=True,
            **parse_env_options(options),
        )
    print(f"\n{study}\n\nReport: {study.folder}/report.html")
    return 1 if study.failures else 0


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "algorithms", nargs="+", metavar="algorithm", help=f"a name, or {ALGORITHM_HELP}"
    )
    parser.add_argument("--env", nargs="+", action="extend", required=True, help=ENV_HELP)
    add_env_options(parser)
    add_list_option(
        parser, "--eval-env", "[ENV=]EVAL_ENV", "the evaluation env of all envs, or of each env"
    )
    add_missing_wrappers_option(parser)
    parser.add_argument(
        "--seeds", type=int, default=10, metavar="N", help="number of seeds (default: 10)"
    )
    parser.add_argument(
        "--total-timesteps",
        type=float,
        default=200_000,
        metavar="N",
        help="env steps of each run (default: 200000)",
    )
    add_list_option(parser, "--set", "KEY=VALUE", "settings for each algorithm that has the key")
    add_list_option(parser, "--vary", "KEY=A,B,...", "run every combination of these values")
    parser.add_argument("--preset", help=PRESET_HELP)
    add_list_option(parser, "--rule", "FILE.py:FUNCTION", "a fixed baseline policy to compare with")
    parser.add_argument(
        "--eval-episodes",
        type=int,
        default=10,
        metavar="N",
        help="greedy episodes that score a run (default: 10)",
    )
    parser.add_argument(
        "--eval-seed", type=int, metavar="N", help="score every run on the episodes of this seed"
    )
    parser.add_argument(
        "--target-score",
        type=float,
        metavar="X",
        help="report the steps and seconds to this score (default: the env's reward_threshold)",
    )
    add_list_option(
        parser, "--score-ranges", "ENV=LOW,HIGH", "scores to normalise to 0 and 1 across envs"
    )
    add_list_option(parser, "--metrics", "NAME", "metrics for the report to plot")
    add_imitation_options(parser)
    parser.add_argument(
        "--keep-agents", action="store_true", help="save each run's final checkpoint"
    )
    add_setting(parser, "device", HardwareSettings.model_fields["device"])
    add_backend_options(parser, "study")


def _parse_eval_env(texts: list[str]) -> str | dict[str, str] | None:
    """Return the values of `--eval-env` as one env, a mapping from env labels, or None."""
    if len(texts) == 1 and "=" not in texts[0]:
        return texts[0]
    return dict(parse_assignments(texts)) or None
