"""Showing how training goes: a live bar on a terminal or in a notebook, or else plain lines."""

import contextlib
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from typing import Any

ShowProgress = Callable[[Mapping[str, float]], None]
LINE_SECONDS = 5.0
BAR_SECONDS = 0.1
SHOWN_METRICS = {"return": "current_reward", "evaluation": "eval_mean_reward", "entropy": "entropy"}


@contextlib.contextmanager
def show_progress(start: int, goal: int) -> Iterator[ShowProgress]:
    """Yield a function that shows the latest metrics on standard error, from step `start` to
    `goal`.
    """
    meter = _ProgressMeter(goal)
    is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
    display = _open_bar_display(start, goal) if is_live else _open_line_display()
    with display as (draw, period):

        def show(metrics: Mapping[str, float]) -> None:
            if meter.update(metrics, period):
                draw(metrics["timesteps"], meter.describe())

        try:
            yield show
        finally:
            if meter.has_undrawn_update:
                draw(meter.metrics["timesteps"], meter.describe())


class _ProgressMeter:
    """The latest metrics, and the speed towards `goal`."""

    def __init__(self, goal: int) -> None:
        self._goal = goal
        self.has_undrawn_update = False
        self.metrics: dict[str, float] = {}  # with the latest evaluation's
        # Speed is taken over the latest samples, which leaves compilation out.
        self._samples: deque[tuple[float, float]] = deque(maxlen=20)

    def update(self, metrics: Mapping[str, float], period: float) -> bool:
        """Record `metrics`, and return whether `period` seconds have passed since the last draw."""
        self.metrics = {**self.metrics, **metrics}
        self._now = time.perf_counter()
        self.has_undrawn_update = bool(self._samples) and self._now - self._samples[-1][0] < period
        if not self.has_undrawn_update:
            self._samples.append((self._now, metrics["timesteps"]))
        return not self.has_undrawn_update

    def describe(self) -> str:
        """Return one line with the steps, scores, speed and remaining time."""
        timesteps = self.metrics["timesteps"]
        start_time, start_timesteps = self._samples[0]
        words = [f"{timesteps:,}/{self._goal:,} steps"]
        for label, name in SHOWN_METRICS.items():
            if not math.isnan(self.metrics.get(name, math.nan)):
                words.append(f"{label} {self.metrics[name]:.4g}")
        if timesteps > start_timesteps:
            speed = (timesteps - start_timesteps) / (self._now - start_time)
            remaining = timedelta(seconds=round(min(max(self._goal - timesteps, 0) / speed, 1e12)))
            words += [f"{speed:,.0f} steps/s", f"{remaining} left"]
        return "  ".join(words)


@contextlib.contextmanager
def _open_line_display() -> Iterator[tuple[Callable[[float, str], None], float]]:
    """Yield a function that prints a line, and its period in seconds."""
    yield (lambda _, text: print(text, file=sys.stderr, flush=True)), LINE_SECONDS


@contextlib.contextmanager
def _open_bar_display(
    start: int, goal: int
) -> Iterator[tuple[Callable[[float, str], None], float]]:
    """Yield a function that redraws a live bar, and its period in seconds."""
    from rich.console import Console, Group
    from rich.live import Live
    from rich.panel import Panel
    from rich.progress_bar import ProgressBar

    console = Console(stderr=True, highlight=False)
    with contextlib.ExitStack() as stack:
        update: Callable[[Any], Any]
        if console.is_jupyter:  # where rich's own display would need ipywidgets
            from IPython.display import display

            update = display(Panel.fit("compiling"), display_id=True).update
        else:
            live = stack.enter_context(Live("compiling", console=console, auto_refresh=False))
            update = partial(live.update, refresh=True)

        def draw(timesteps: float, text: str) -> None:
            bar = ProgressBar(total=goal - start, completed=timesteps - start, width=72)
            shown = Group(text, bar)
            update(Panel.fit(shown) if console.is_jupyter else shown)

        yield draw, BAR_SECONDS
