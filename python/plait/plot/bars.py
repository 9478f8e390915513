"""Calls that run together, as bars: each one's time alone and together with the others, and what that comes to."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from . import crowded
from .page import BLUE, GREY, INK, LETTER_WIDTH, MARGIN, VERMILION, WIDTH, WRONG, Page, fitted, mark_times
from .percentiles import Percentiles
from .results import Row
from .traits import Naming, Traits, traits_of
from .units import figure, size_text, time_text

MOST_PAIRS = 100
PAIR_HEIGHT = 0.36  # inches
URGENT = ", high priority"
LINEAR_RANGE = 30  # times further apart than this get a logarithmic axis
TIMES = "\N{MULTIPLICATION SIGN}"


class Pair(NamedTuple):
    """Two bars of µs, and a third for their outcome."""

    label: str
    alone: float
    together: float
    outcome: float | str  # or the words that stand in its place
    urgent: bool
    wrong: bool

    def colour(self) -> str:
        return VERMILION if self.urgent else BLUE


class Section(NamedTuple):
    """The bars under one heading: those of a run, and in an overlap those of one size."""

    traits: Traits
    size: int
    total: str


class Wording(NamedTuple):
    alone: str
    outcome: str
    unit: str
    ideal: float


WORDINGS = {
    "overlap": Wording("alone", "Slowdown (lower is better)", TIMES, 1),
    "compute": Wording("one after the other", "Communication hidden", "%", 100),
}


def call_text(row: Row, prefix: str) -> str:
    size = row.size(f"{prefix}size")
    return row.word(f"{prefix}collective") + (f" of {size_text(size)}" if size else "")


def overlap_pairs(row: Row, percentiles: Percentiles) -> Iterator[Pair]:
    urgent = row.word("collectives.high_priority") == "true"
    for name in percentiles.names or ("mean",):
        alone, together = (percentiles.time(row, f"collectives.{way}.", name) for way in ("alone", "together"))
        label = call_text(row, "collectives.") + f", {name}" * bool(percentiles.names)
        yield Pair(label, alone, together, together / alone, urgent, row.is_wrong("collectives.wrong"))


def compute_pairs(row: Row, percentiles: Percentiles) -> Iterator[Pair]:
    """The run has worked out the hidden share from the medians over iterations."""
    hidden = "too noisy" if row.get("hidden") is None else 100 * row.number("hidden")
    for name in percentiles.names or ("p50",):
        communication, computation, together = (
            percentiles.time(row, f"{phase}.", name) for phase in ("communication", "computation", "together")
        )
        label = call_text(row, "") + f", {name}" * bool(percentiles.names)
        outcome = hidden if (name, percentiles.over) == ("p50", "iterations") else ""
        yield Pair(label, communication + computation, together, outcome, False, row.is_wrong("wrong"))


def sections(mode: str, rows: Sequence[Row], percentiles: Percentiles) -> dict[Section, list[Pair]]:
    found: dict[Section, list[Pair]] = {}
    if mode == "compute":
        for row in rows:
            found.setdefault(Section(traits_of(row), 0, ""), []).extend(compute_pairs(row, percentiles))
    else:
        for row in sorted(rows, key=lambda row: (row.size(), row.number("collectives.index"))):
            total = f"all take {figure(row.number('ratio'))}{TIMES} the sum of their times alone"
            total += ", on average" * bool(percentiles.names)
            found.setdefault(Section(traits_of(row), row.size(), total), []).extend(overlap_pairs(row, percentiles))
    return found


def draw_times(axes: Axes, pairs: Mapping[float, Pair]) -> None:
    alone, together = [pair.alone for pair in pairs.values()], [pair.together for pair in pairs.values()]
    for shift, times, colours in (-0.19, alone, [GREY]), (0.19, together, [pair.colour() for pair in pairs.values()]):
        bars = axes.barh([place + shift for place in pairs], times, height=0.38, color=colours)
        axes.bar_label(bars, list(map(time_text, times)), padding=3, size=8)
    least, most = min(alone + together), max(alone + together)
    if most > LINEAR_RANGE * least:
        axes.set(title="Time, on a logarithmic scale", xscale="log")
        axes.set_xlim(mark_times(axes.xaxis, [least / 3, most * (most / least) ** 0.2]))
    else:
        axes.set(title="Time", xlim=(0, 1.22 * most))
        axes.xaxis.set_major_formatter(lambda time, _: time_text(time) if time else "0")
        axes.locator_params("x", nbins=5)


def draw_outcomes(axes: Axes, pairs: Mapping[float, Pair], wording: Wording) -> None:
    outcomes = [0 if isinstance(pair.outcome, str) else pair.outcome for pair in pairs.values()]
    bars = axes.barh(list(pairs), outcomes, height=0.5, color=[pair.colour() for pair in pairs.values()])
    labels = [
        pair.outcome if isinstance(pair.outcome, str) else figure(pair.outcome) + wording.unit
        for pair in pairs.values()
    ]
    axes.bar_label(bars, labels, padding=4, size=8, bbox={"color": "white", "pad": 1})
    for place in pairs:
        axes.vlines(wording.ideal, place - 0.5, place + 0.5, color=INK, linewidth=0.8)
    axes.set(title=wording.outcome, xlim=(0, 1.3 * max(*outcomes, wording.ideal)), yticks=[])
    axes.xaxis.set_major_formatter(lambda outcome, _: figure(outcome) + wording.unit)
    axes.locator_params("x", nbins=4)


def draw_bars(page: Page, title: str, rows: Sequence[Row], percentiles: Percentiles) -> None:
    mode = rows[0].word("mode")
    wording, found = WORDINGS[mode], sections(mode, rows, percentiles)
    naming = Naming([section.traits for section in found])
    if (count := sum(map(len, found.values()))) > MOST_PAIRS:
        raise crowded(f'"{title}" would have {count} pairs of bars', MOST_PAIRS, ["size", *naming.differing])
    pairs: dict[float, Pair] = {}
    headings: dict[float, str] = {}
    place = 0.0
    for section, own in found.items():
        if heading := ": ".join(filter(None, [naming.label(section.traits), section.total])):
            headings[place] = heading
            place += 0.85
        pairs |= {place + index: pair for index, pair in enumerate(own)}
        place += len(own) + 0.15

    page.heading(title + f": percentiles over {percentiles.over}" * bool(percentiles.names), naming.shared)
    entries: list[tuple[str, Artist]] = [(wording.alone, Patch(color=GREY))]
    for urgent in sorted({pair.urgent for pair in pairs.values()}):
        entries.append(("together" + URGENT * urgent, Patch(color=VERMILION if urgent else BLUE)))
    page.legend(entries)
    labels = [fitted(f"{pair.label}{URGENT * pair.urgent} {WRONG * pair.wrong}".strip(), 4) for pair in pairs.values()]
    left, middle = MARGIN + 0.2 + LETTER_WIDTH * max(map(len, labels)), WIDTH - 2.6
    times, outcomes = page.panels(PAIR_HEIGHT * place, [(left, middle), (middle + 0.35, WIDTH - MARGIN)])
    draw_times(times, pairs)
    draw_outcomes(outcomes, pairs, wording)
    times.set_yticks(list(pairs), labels, color=INK)
    for axes in times, outcomes:
        axes.set_ylim(place - 0.5, -0.5)
        axes.spines["left"].set_visible(False)
        axes.tick_params("y", length=0)
    for height, heading in headings.items():
        at = (MARGIN - left) / (middle - left), height
        times.text(*at, fitted(heading, WIDTH - 1.5), weight="bold", va="center", transform=times.get_yaxis_transform())
