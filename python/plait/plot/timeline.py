"""A job's trace: what each rank did over time, and how long the ranks waited for each culprit."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from .culprits import Culprits
from .page import BLUE, GREY, INK, LETTER_WIDTH, MARGIN, VERMILION, WIDTH, Page, fitted
from .shares import Floats, View, stacked_shares
from .trace import LINK
from .units import figure, time_text, time_unit

CULPRIT_COLOURS = [VERMILION, BLUE, "#009e73", "#cc79a7", "#e69f00"]
OTHERS, IN_CALL, OUTSIDE = "#57606a", GREY, "#f1f3f5"
MOST_ROWS = 256
COLUMNS = 700
ROW_HEIGHT, MOST_HEIGHT = 0.34, 5.4  # inches
LABEL_HEIGHT = 0.15
PIXELS_PER_INCH = 192


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(share: float) -> str:
    return f"{100 * share:.{0 if share >= 0.0995 else 1}f}%"


def ranks_text(ranks: Sequence[int]) -> str:
    blocks = [[rank for _, rank in block] for _, block in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    texts = [f"{block[0]}-{block[-1]}" if len(block) > 1 else str(block[0]) for block in blocks]
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(texts[:8])}" + ", \N{HORIZONTAL ELLIPSIS}" * (len(texts) > 8)


def warnings(view: View, culprits: Culprits) -> Iterator[str]:
    ranks = view.job.ranks
    highest = max([*ranks, *culprits.times.keys() - {LINK}])
    if missing := [rank for rank in range(highest + 1) if rank not in ranks]:
        yield f"These files lack {ranks_text(missing)}."
    if cut := [str(path) for path in view.trace.cut_off if any(rank.path == path for rank in ranks.values())]:
        yield f"Cut off, as by a job that was killed: {', '.join(cut)}"
    if left_out := sum(ranks[rank].left_out for rank in view.ranks):
        yield f"The trace has left out {counted(left_out, 'event')}, so the ranks look less busy than they were."
    if failures := [(failure, rank) for rank in view.ranks if (failure := ranks[rank].failure)]:
        (time, error), rank = min(failures)
        yield f"The first call to fail was rank {rank}'s, at {time_text(time - view.job.begin())}: {error}"


def paint(shares: Floats, colours: Sequence[str], row_pixels: int) -> Floats:
    """Each row is a stacked chart, filled from below. In a row that is too low for that, the colours blend."""
    gap = row_pixels // 8
    height = row_pixels - 2 * gap
    _, rows, columns = shares.shape
    image = np.ones((rows, row_pixels, columns, 3))
    image[:, gap : gap + height] = to_rgb(OUTSIDE)
    below = np.arange(height)[::-1, None]
    for share, colour, next_colour in zip(shares, colours, [*colours[1:], OUTSIDE], strict=True):
        filled = (share[:, None, :] * height - below).clip(0, 1)
        image[:, gap : gap + height] += filled[..., None] * np.subtract(to_rgb(colour), to_rgb(next_colour))
    return image.reshape(-1, columns, 3).clip(0, 1)


def mark_ranks(axes: Axes, ranks: Sequence[int], height: float, colours: Mapping[int, str]) -> None:
    """Labels the culprits in their colours, and as many other ranks as there is room for."""
    room = LABEL_HEIGHT * len(ranks) / height
    step = 1 << max(0, math.ceil(math.log2(room * (1 if room <= 1 else 2))))
    culprits = [(ranks.index(culprit), colour) for culprit, colour in colours.items() if culprit in ranks]
    marks: dict[int, str | None] = {}
    for place, colour in [*culprits, *((place, None) for place in range(0, len(ranks), step))]:
        if all(abs(place - other) >= room for other in marks):
            marks[place] = colour
    axes.set_yticks(list(marks), [f"rank {ranks[place]}" for place in marks])
    for label, colour in zip(axes.get_yticklabels(), marks.values(), strict=True):
        label.set(color=colour or INK, weight="bold" if colour else "normal")


def draw_ranks(page: Page, view: View, culprits: Culprits, colours: Mapping[int, str]) -> None:
    start, ranks = view.job.begin(), view.ranks
    failures = [
        (failure.time - start, place)
        for place, rank in enumerate(ranks)
        if (failure := view.job.ranks[rank].failure) and view.begin <= failure.time <= view.end
    ]
    cross: dict[str, Any] = {"marker": "X", "color": INK, "markeredgecolor": "white", "markersize": 9, "linestyle": ""}
    entries: list[tuple[str, Artist]] = [
        (f"waiting for {culprits.name(culprit, with_host=False)}", Patch(color=colour))
        for culprit, colour in colours.items()
    ]
    entries += [("other waiting" if colours else "waiting", Patch(color=OTHERS))] * (len(culprits.times) > len(colours))
    entries += [("in a call", Patch(color=IN_CALL)), ("not in a call", Patch(facecolor=OUTSIDE, edgecolor=GREY))]
    entries += [("first failed call", Line2D([], [], **cross))] * bool(failures)
    page.legend(entries)

    rows = min(len(ranks), MOST_ROWS)
    height = min(ROW_HEIGHT * max(rows, 2), MOST_HEIGHT)
    (axes,) = page.panels(height, [(1, WIDTH - MARGIN - 0.2)])
    shares = stacked_shares(view, list(colours), rows, COLUMNS)
    row_pixels = round(height * PIXELS_PER_INCH / rows)
    image = paint(shares, [*colours.values(), OTHERS, IN_CALL], row_pixels if row_pixels >= 8 else 1)
    extent = view.begin - start, view.end - start, len(ranks) - 0.5, -0.5
    axes.imshow(image, extent=extent, aspect="auto", interpolation="nearest")
    if failures:
        axes.plot(*zip(*failures, strict=True), clip_on=False, scalex=False, scaley=False, zorder=3, **cross)
    axes.set_title(f"What each rank did, as shares of every {time_text((view.end - view.begin) / COLUMNS)}")
    scale, unit = time_unit(view.end - start)
    axes.xaxis.set_major_formatter(lambda time, _: f"{time / scale:,.10g} {unit}")
    axes.locator_params("x", nbins=7, steps=[1, 2, 5, 10])
    axes.spines["right"].set_visible(True)
    mark_ranks(axes, ranks, height, colours)


def draw_culprits(page: Page, view: View, culprits: Culprits, colours: Mapping[int, str]) -> None:
    bars = [(culprits.name(one, with_host=True), culprits.times[one], colour) for one, colour in colours.items()]
    if rest := [time for culprit, time in culprits.times.items() if culprit not in colours]:
        bars.append(
            (f"{len(rest):,} {'other' if colours else 'small'} culprit{'s' * (len(rest) > 1)}", sum(rest), OTHERS)
        )
    labels = [fitted(label, 4.2) for label, _, _ in bars]
    total = view.total_time()
    left = max(1, MARGIN + 0.2 + LETTER_WIDTH * max(map(len, labels)))
    (axes,) = page.panels(0.28 * len(bars), [(left, WIDTH - MARGIN - 0.2)])
    shares = [100 * time / total for _, time, _ in bars]
    drawn = axes.barh(range(len(bars)), shares, height=0.65, color=[colour for _, _, colour in bars])
    texts = [f"{percent(time / total)}, {time_text(time / len(view.ranks))} per rank" for _, time, _ in bars]
    axes.bar_label(drawn, texts, padding=4, size=8)
    axes.set(title="Share of all ranks' time", xlim=(0, max(100, 1.45 * max(shares))), xticks=range(0, 101, 25))
    axes.xaxis.set_major_formatter(lambda share, _: f"{figure(share)}%")
    axes.set_yticks(range(len(bars)), labels, color=INK)
    axes.set_ylim(len(bars) - 0.5, -0.5)
    axes.tick_params("y", length=0)


def draw_trace(page: Page, title: str, view: View) -> None:
    culprits, job = Culprits(view), view.job
    colours = dict(zip(culprits.large, CULPRIT_COLOURS, strict=False))
    hosts = sorted({rank.host for rank in job.ranks.values()} - {""})
    page.heading(
        title,
        f"{counted(len(job.ranks), 'rank')} on {hosts[0] if len(hosts) == 1 else counted(len(hosts), 'host')}, "
        f"{counted(sum(rank.calls for rank in job.ranks.values()), 'call')} in {time_text(job.end() - job.begin())}",
    )
    for warning in warnings(view, culprits):
        page.note(warning, colour=INK)
    draw_ranks(page, view, culprits, colours)
    page.heading("Waiting time by culprit", culprits.verdict())
    if culprits.times:
        draw_culprits(page, view, culprits, colours)
