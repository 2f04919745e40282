import pytest
from unit.study.factories import create_entry

from policygrad.monitoring import figures
from policygrad.study.compare.results import Study
from policygrad.study.reporting.plots import draw_aggregates, draw_returns


@pytest.fixture
def drawn_figures(monkeypatch):
    """The Matplotlib figures that would have been encoded."""
    drawn = []
    monkeypatch.setattr(figures, "render_figure", lambda figure, extension: drawn.append(figure))
    return drawn


@pytest.mark.parametrize(("seed_count", "band_count"), [(2, 0), (5, 1)])
def test_a_curve_has_a_band_only_with_enough_seeds(seed_count, band_count, drawn_figures):
    draw_returns(Study([create_entry(range(seed_count))], 100, 1), "env")
    assert len(drawn_figures[0].axes[0].collections) == band_count


def test_the_legend_of_27_labels_is_below_the_panels(drawn_figures):
    labels = [f"ppo learning_rate=0.0003 clip_eps=0.2 n_steps={index}" for index in range(27)]
    entries = [create_entry([index], label=label) for index, label in enumerate(labels)]
    draw_returns(Study(entries, 100, 1), "env")
    figure = drawn_figures[0]
    figure.draw_without_rendering()
    for axes in figure.axes:
        assert axes.get_window_extent().y0 > figure.legends[0].get_window_extent().y1
        assert axes.get_window_extent().height > 4 * figure.dpi
    assert [text.get_text() for text in figure.axes[1].get_yticklabels()] == labels[::-1]


def test_the_aggregate_curve_ends_at_the_normalised_final_score(drawn_figures):
    entries = [create_entry([4], env="a"), create_entry([40], env="b")]
    draw_aggregates(Study(entries, 100, 1))
    (line,) = drawn_figures[0].axes[0].lines
    assert line.get_xydata()[-1].tolist() == [100, 1]
