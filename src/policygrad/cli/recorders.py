"""Recording the rendered frames of an env as a GIF or an MP4 video."""

import io
import itertools
import math
from fractions import Fraction
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

from policygrad.errors import EnvError, InputError
from policygrad.extras import create_missing_extra_error, import_extra

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_GIF_FRAMES = 1500
# Browsers slow down a GIF whose frames are very short.
MAX_GIF_FPS = 25
# The format stores each frame's duration as a multiple of this.
GIF_TICK_MILLISECONDS = 10


class GifRecorder:
    """Records up to `MAX_GIF_FRAMES` frames in real time, for an env that runs at `fps`.

    Above `MAX_GIF_FPS`, it skips frames.
    """

    def __init__(self, fps: float) -> None:
        self._quantize_method = import_extra("PIL.Image", "video").Quantize.FASTOCTREE
        self._stride = math.ceil(fps / MAX_GIF_FPS)
        self._frame_milliseconds = 1000 * self._stride / fps
        self._step_count = 0
        self._frames: list[Image] = []

    @property
    def is_full(self) -> bool:
        """Whether further frames are dropped."""
        return len(self._frames) >= MAX_GIF_FRAMES

    def capture_frame(self, env: gym.Env) -> None:
        """Render `env` and keep the frame, unless this step is skipped."""
        if self._step_count % self._stride == 0 and not self.is_full:
            self._frames.append(_render_frame(env).quantize(method=self._quantize_method))
        self._step_count += 1

    def finish_file(self) -> bytes:
        """Return the contents of the GIF file."""
        buffer = io.BytesIO()
        first, *rest = self._frames
        durations = self._compute_durations()
        first.save(buffer, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
        return buffer.getvalue()

    def _compute_durations(self) -> list[int]:
        """Return each frame's milliseconds. Start times are rounded, so errors do not add up."""
        frame_ticks = self._frame_milliseconds / GIF_TICK_MILLISECONDS
        starts = [round(index * frame_ticks) for index in range(len(self._frames) + 1)]
        return [GIF_TICK_MILLISECONDS * (end - start) for start, end in itertools.pairwise(starts)]


class VideoRecorder:
    """Records H.264 in MP4 at `fps`. Frames are compressed as they arrive, so there is no limit."""

    is_full = False

    def __init__(self, fps: float) -> None:
        self._av = import_extra("av", "video")
        self._buffer = io.BytesIO()
        self._frame_count = 0
        self._container = self._av.open(self._buffer, "w", format="mp4")
        rate = Fraction(fps).limit_denominator(1001)
        self._stream = self._container.add_stream("libx264", rate, {"preset": "veryfast"})

    def capture_frame(self, env: gym.Env) -> None:
        """Render `env` and encode the frame."""
        image = np.asarray(_render_frame(env))
        # Players need 4:2:0 chroma subsampling, which needs an even height and width.
        height, width, _ = image.shape
        image = np.pad(image, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        if not self._frame_count:
            self._stream.height, self._stream.width = image.shape[:2]
            self._stream.pix_fmt = "yuv420p"
        self._container.mux(self._stream.encode(self._av.VideoFrame.from_ndarray(image, "rgb24")))
        self._frame_count += 1

    def finish_file(self) -> bytes:
        """Flush the encoder, and return the contents of the MP4 file."""
        self._container.mux(self._stream.encode())
        self._container.close()
        return self._buffer.getvalue()


def create_missing_renderer_error() -> Exception:
    """Return the error for an env whose rendering library is not installed."""
    return create_missing_extra_error("The rendering library of this env", "video")


def _render_frame(env: gym.Env) -> Image:
    """Return the current frame of `env` as an RGB image."""
    try:
        frame = env.render()
    except gym.error.DependencyNotInstalled as error:
        raise create_missing_renderer_error() from error
    except Exception as error:
        raise EnvError(
            f"The env's render() raised {type(error).__name__}: {error}. For MuJoCo without a "
            "display, set MUJOCO_GL to egl or osmesa."
        ) from error
    dtype = getattr(frame, "dtype", None)
    if dtype != "uint8":
        actual = type(frame).__name__ if dtype is None else f"an array of {dtype}"
        raise InputError(f"The env's render() must return an image as a uint8 array; got {actual}.")
    return import_extra("PIL.Image", "video").fromarray(frame).convert("RGB")
