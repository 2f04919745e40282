"""`policygrad play AGENT`."""

import argparse
import contextlib
import itertools
import os
import sys
from pathlib import Path

from policygrad.checkpoint.files import write_atomically
from policygrad.checkpoint.outputs import GIF, VIDEO, check_output
from policygrad.cli.options import add_agent_options, load_agent
from policygrad.cli.playback import open_rendering_env, play_game
from policygrad.cli.recorders import MAX_GIF_FPS, MAX_GIF_FRAMES, GifRecorder, VideoRecorder
from policygrad.errors import InputError
from policygrad.settings.model import validate_integer


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    """Parse `arguments` with `parser`, and render the agent's episodes to a window or a file."""
    add_agent_options(parser, plays_episodes=True)
    parser.add_argument("--episodes", type=int, default=1, help="number of episodes (default: 1)")
    outputs = parser.add_mutually_exclusive_group()
    outputs.add_argument(
        "--gif", metavar="FILE", help="record a GIF (default without a display: play.gif)"
    )
    outputs.add_argument("--mp4", metavar="FILE", help="record an MP4 video")
    options = parser.parse_args(arguments)
    n_episodes = validate_integer("episodes", options.episodes, 1)
    first_seed = validate_integer("seed", options.seed, 0)
    path = options.mp4 or options.gif
    if not path and not _has_display():
        path = _find_unused_filename()
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if path:
        _check_output_path(path, is_video=bool(options.mp4))
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

    render_mode = "rgb_array" if path else "human"
    with (
        load_agent(options) as trainer,
        contextlib.closing(open_rendering_env(trainer, render_mode)) as envs,
    ):
        (env,) = envs.envs
        recorder = None
        if path:
            fps = env.metadata.get("render_fps") or MAX_GIF_FPS
            recorder = VideoRecorder(fps) if options.mp4 else GifRecorder(fps)

        def capture_frame() -> None:
            if recorder:
                recorder.capture_frame(env)

        for index in range(n_episodes):
            seed = first_seed + index
            results = play_game(trainer, envs, seed, not options.sampled, capture_frame)
            returns = ", ".join(f"{value:.5g}" for value in results.returns)
            print(f"Episode {index + 1}: return {returns} in {results.lengths.max():.0f} steps")
    if recorder:
        write_atomically(path, recorder.finish_file())
        truncation = f", truncated at {MAX_GIF_FRAMES:,} frames" if recorder.is_full else ""
        print(f"Wrote {path}{truncation}")


def _has_display() -> bool:
    """Return whether a window can be opened. Only Linux is checked."""
    return sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ


def _find_unused_filename() -> str:
    """Return the first of play.gif, play-2.gif and so on that does not exist."""
    numbered_names = (f"play-{number}.gif" for number in itertools.count(2))
    names = itertools.chain(["play.gif"], numbered_names)
    return next(name for name in names if not Path(name).exists())


def _check_output_path(path: str, is_video: bool) -> None:
    """Raise if `path` cannot take the recording, or has the extension of another format."""
    file_type = VIDEO if is_video else GIF
    extension = "mp4" if is_video else "gif"
    other_extension = "gif" if is_video else "mp4"
    check_output(path, file_type)
    if Path(path).suffix.lower() not in ("", f".{extension}"):
        raise InputError(
            f"--{extension} writes {file_type}, so its file name must end in .{extension}; got "
            f"{path}. Rename it, or use --{other_extension}."
        )
