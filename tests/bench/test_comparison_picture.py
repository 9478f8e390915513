"""The comparison's results become lines that each keep to one placement of the cores."""

import json
import math

import pytest
from bench.picture import plot_fields

from plait.plot.command import named_runs
from plait.plot.picture import draw
from plait.plot.source import Source

NEAR, FAR = 0.06e-6, 0.25e-6


def case(size, probes, **microseconds):
    """Far cores take ten times as long."""
    batches = {
        name: [[time * (1e-5 if probe == FAR else 1e-6), probe, probe] for probe in probes * 3]
        for name, time in microseconds.items()
    }
    return {"size": size, "batches": batches}


def test_near_and_far_have_a_chart_each_with_gaps_where_nothing_was_timed(tmp_path):
    cases = [
        case(8, [NEAR, FAR], plait=1, mpich=2),
        case(64, [NEAR], plait=3, mpich=4),
        case(512, [NEAR, FAR], plait=5),
    ]
    result = {"threshold": 0.17, "cases": cases, "ranks": 2, "cpu_model": "some"}
    file = tmp_path / "comparison.json"
    file.write_text(
        json.dumps({"memory": {"cpu_model": "some"}, "allreduce": result | plot_fields("allreduce", result)})
    )
    figure = draw(named_runs([Source(file)], []))

    near, bandwidth, far, _ = ([list(line.get_ydata()) for line in axes.lines] for axes in figure.axes)
    gap = math.nan
    expected = [[1, 3, 5], [2, 4, gap], [10, gap, 50], [20, gap, gap], [0.008, 0.064 / 3, 0.512 / 5]]
    assert [*near, *far, bandwidth[0]] == [pytest.approx(line, nan_ok=True) for line in expected]
    assert [text.get_text().split(": ")[-1] for text in figure.texts[::2]] == [
        "cores that share a cache",
        "cores with separate caches",
        "Where it was measured",
    ]
    assert figure.texts[-1].get_text() == "CPU: some"
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["plait", "MPICH"]
    plait, peer = figure.axes[0].lines
    assert plait.get_linewidth() > peer.get_linewidth()
