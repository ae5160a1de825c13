"""Saving a benchmark's table, and reading the chart's points from it."""

import pytest

from benchmarks import chart, saved


def test_saving_replaces_only_the_table_and_a_failed_run_saves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "RESULTS", tmp_path)
    page = tmp_path / "suite.md"
    saved.show("suite", ["| old |"], save=True)
    page.write_text(first := f"The method.\n{page.read_text()}A note.\n")
    assert "CPU: " in first

    saved.show("suite", ["| unsaved |"], save=False)
    with pytest.raises(ZeroDivisionError):
        saved.show("suite", (f"| {1 / n} |" for n in (1, 0)), save=True)
    assert page.read_text() == first

    saved.show("suite", ["| new |"], save=True)
    assert page.read_text() == first.replace("| old |", "| new |")


def test_the_chart_takes_the_lowest_ratio_for_each_count_of_states():
    page = (
        "| Sticky, 1,000 states x 10 steps, per step | 1 us | peer, 1.2 ms | 1,200x | 200x |\n"
        "| Sticky, 3 states x 10 steps, per step | 2 ns | peer, 3 ns | 1.50x | 3x, **missed** |\n"
        "| Sticky, 3 states x 1,000 steps, per step | 1 ns | peer, 3 ns | 3.0x |  |\n"
        "| No move to prune, 64 states x 10 steps, per step | 1 us | peer, 5 us | 5.0x |  |\n"
    )
    assert list(chart.ratios(page, "Sticky").items()) == [(3, 1.5), (1000, 1200)]


def test_the_saved_results_have_each_line_of_the_chart():
    figure = chart.draw((saved.RESULTS / "decoders.md").read_text("utf-8"))
    assert [len(line.get_xdata()) > 2 for line in figure.axes[0].lines[:3]] == [True] * 3
