"""Latency and bandwidth against size: a line for each run, and for each kind of call in it."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from . import PlotError, crowded
from .page import COLOURS, FAINT_INK, MARGIN, VERMILION, WIDTH, WRONG, Page, mark_times
from .percentiles import NAMES, Percentiles
from .results import Row
from .traits import Naming, Traits, traits_of
from .units import size_text

MARKERS = "s^DvPX*"  # no multiple of the colours in number, so that the pairs repeat late
MOST_LINES = 18
MOST_TICKS = 6
BAND_OPACITY = 0.2
BANDWIDTHS = {
    "sweep": ("busbw", "Bus bandwidth"),
    "pt2pt": ("bandwidth", "Bandwidth"),
    "comparison": ("algbw", "Algorithm bandwidth"),
}
DASHES: dict[str, Any] = {"": "-", "out_of_place": "-", "in_place": (0, (3, 1.5))}


@dataclass
class Line:
    """One run's points by placement and size: a bandwidth, and a time for each percentile. Not a number is a gap."""

    thick: bool
    wrong: bool = False
    points: dict[str, dict[int, list[list[float]]]] = field(default_factory=dict)

    def add(self, row: Row, bandwidth: str, percentiles: Percentiles) -> None:
        placement = row.word("placement")
        prefix = f"{placement}." if placement else ""
        names = percentiles.names or ("mean",)
        if row.word("mode") == "comparison" and row.get("time_us") is None:
            point = [math.nan] * (1 + len(names))
        else:
            times = [percentiles.time(row, prefix, name) for name in names]
            point = [row.number(prefix + bandwidth) * (row.time(f"{prefix}time_us") / times[0]), *times]
        self.points.setdefault(placement, {}).setdefault(row.size(), []).append(point)
        self.wrong |= any(map(row.is_wrong, ("wrong", "out_of_place.wrong", "in_place.wrong")))


class Looks:
    """Gives a name the same look in all charts of a picture. plait's lines are thick, and the first is vermilion."""

    def __init__(self) -> None:
        self._given: dict[str, dict[str, Any]] = {}
        self._plain = zip(itertools.cycle(COLOURS), itertools.cycle(MARKERS))
        self._thick = itertools.chain([(VERMILION, "o")], self._plain)

    def of(self, name: str, thick: bool) -> dict[str, Any]:
        if name not in self._given:
            colour, marker = next(self._thick if thick else self._plain)
            weight = (
                {"linewidth": 2.6, "markersize": 5.5, "zorder": 3} if thick else {"linewidth": 1.3, "markersize": 4}
            )
            self._given[name] = {"color": colour, "marker": marker, **weight}
        return self._given[name]


def mark_sizes(axes: Axes, sizes: Sequence[int]) -> None:
    """Logarithmic but for the stretch below one byte, which gives a call without data a place."""
    axes.set_xscale("symlog", base=2, linthresh=1)
    least, most = min(sizes), max(sizes)
    powers = [power for power in range(64) if least <= 1 << power <= most]
    spacings = ([1 << power for power in powers if power % step == 0] for step in itertools.count(1))
    ticks = next(ticks for ticks in spacings if len(ticks) <= MOST_TICKS)
    if least == 0 and ticks:
        ticks[0] = 0
    ticks = ticks if len(ticks) > 1 else sorted({least, most})
    axes.set_xticks(ticks, list(map(size_text, ticks)))
    axes.set_xticks([], minor=True)
    margin = max(most / max(least, 1), 1.5) ** 0.03
    axes.set_xlim(least / margin if least else -0.5, most * margin or 0.5)


def legend_entries(lines: Mapping[Traits, Line], naming: Naming, looks: Looks) -> Iterator[tuple[str, Artist]]:
    colour = FAINT_INK
    for traits, line in lines.items():
        look = looks.of(naming.label(traits), line.thick)
        if label := " ".join([naming.label(traits), WRONG * line.wrong]).strip():
            yield label, Line2D([], [], **look)
        if len(lines) == 1:
            colour = look["color"]
    for placement in dict.fromkeys(placement for line in lines.values() for placement in line.points if placement):
        yield placement.replace("_", " "), Line2D([], [], color=colour, linestyle=DASHES[placement], linewidth=1.3)


def draw_band(axes: Axes, sizes: Sequence[int], line: Sequence[float], edge: Sequence[float], colour: str) -> None:
    """At a single size it is a bar."""
    if len(sizes) > 1:
        axes.fill_between(sizes, line, edge, color=colour, alpha=BAND_OPACITY, linewidth=0)
    else:
        axes.vlines(sizes, line, edge, color=colour, alpha=BAND_OPACITY, linewidth=12)


def band_entries(names: Sequence[str], lines: Iterable[Line]) -> Iterator[tuple[str, Artist]]:
    """Bands lie on one another, so one looks darker for each that reaches further on its side of the line."""
    where = ", out of place" * any(len(line.points) > 1 for line in lines)
    for name in names[1:]:
        own, line = NAMES.index(name), NAMES.index(names[0])
        layers = sum((NAMES.index(other) - own) * (own - line) >= 0 for other in names[1:])
        yield (
            f"{names[0]} to {name}{where}",
            Patch(color=FAINT_INK, alpha=1 - (1 - BAND_OPACITY) ** layers, linewidth=0),
        )


def draw_sweep(page: Page, title: str, rows: Sequence[Row], looks: Looks, percentiles: Percentiles) -> None:
    bandwidth, bandwidth_title = BANDWIDTHS[rows[0].word("mode")]
    lines: dict[Traits, Line] = {}
    for row in rows:
        line = lines.setdefault(traits_of(row), Line(thick=row.text("contestant").startswith("plait")))
        line.add(row, bandwidth, percentiles)
    naming = Naming(list(lines))
    if len(lines) > MOST_LINES:
        raise crowded(f'"{title}" would have {len(lines)} lines', MOST_LINES, naming.differing)

    page.heading(title, naming.shared)
    page.legend([*legend_entries(lines, naming, looks), *band_entries(percentiles.names, lines.values())])
    left, right = page.panels(2.7, [(0.8, WIDTH / 2), (WIDTH / 2 + 0.65, WIDTH - MARGIN - 0.1)])
    all_sizes: list[int] = []
    all_times: list[float] = []
    for traits, line in lines.items():
        for placement, points in line.points.items():
            sizes = sorted(points)
            medians = ([median(part) for part in zip(*points[size], strict=True)] for size in sizes)
            bandwidths, times, *edges = zip(*medians, strict=True)
            look = looks.of(naming.label(traits), line.thick) | {"linestyle": DASHES[placement]}
            if placement == "in_place":
                look["markerfacecolor"] = "white"
            left.plot(sizes, times, **look)
            right.plot(sizes, bandwidths, clip_on=False, **look)
            if placement != next(iter(line.points)):  # two sets of bands in one colour could not be told apart
                edges = []
            for edge in edges:
                draw_band(left, sizes, times, edge, look["color"])
            all_sizes += sizes
            all_times += filter(math.isfinite, itertools.chain(times, *edges))
    if not all_times:
        raise PlotError(f'{rows[0].place}: "{title}" has no times')
    first = next(iter(percentiles.names), "")
    left.set(title=f"Latency{first and f', {percentiles.text(first)}'} (lower is better)", yscale="log")
    left.set_ylim(mark_times(left.yaxis, all_times))
    right.set_title(f"{bandwidth_title}{first and f' at {first}'}, GB/s (higher is better)")
    right.set_ylim(bottom=0)
    right.locator_params("y", nbins=6, steps=[1, 2, 5, 10])
    for axes in left, right:
        mark_sizes(axes, all_sizes)
        axes.grid()
