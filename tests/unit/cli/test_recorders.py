import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageSequence

from policygrad.cli.recorders import GifRecorder


@pytest.mark.parametrize("fps", [0.5, 4, 15, 24, 29.97, 30, 50, 60, 125])
def test_a_gif_lasts_as_long_as_its_steps(fps):
    step_count = 60
    recorder = GifRecorder(fps)
    for step in range(step_count):
        frame = np.zeros((1, step_count, 3), np.uint8)
        frame[0, step] = 255
        recorder.capture_frame(SimpleNamespace(render=frame.copy))
    frames = ImageSequence.Iterator(Image.open(io.BytesIO(recorder.finish_file())))
    milliseconds = sum(frame.info["duration"] for frame in frames)
    assert milliseconds == pytest.approx(1000 * step_count / fps, abs=5)
