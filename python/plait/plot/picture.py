"""Draws charts one below the other: those into which rows are sorted, or those of a trace's jobs."""

import io
from collections.abc import Callable, Mapping, Sequence

import matplotlib.style
from matplotlib.figure import Figure

from . import crowded
from .bars import draw_bars
from .conditions import draw_conditions, separate_runs
from .page import SETTINGS, Page
from .percentiles import USUAL, Percentiles
from .results import Row
from .shares import View
from .sweep import BANDWIDTHS, Looks, draw_sweep
from .timeline import draw_trace

MOST_CHARTS = 24
TITLES = {"pt2pt": "Point to point", "overlap": "Collectives together", "compute": "Collectives beside computation"}
CORES = {"near": "cores that share a cache", "far": "cores with separate caches"}
# Without dates and versions, the same results give the same bytes.
METADATA = {
    "png": {"Software": None},
    "svg": {"Creator": None, "Date": None},
    "pdf": {"Creator": None, "Producer": None, "CreationDate": None},
}


def chart_title(row: Row) -> str:
    """Rows with one title share a chart. So a comparison's placements of cores never do."""
    mode = row.word("mode")
    if mode == "comparison":
        return row.text("title") + (f": {CORES.get(cores, cores)}" if (cores := row.word("cores")) else "")
    if mode == "sweep":
        if not row.word("collective"):
            raise row.fault("collective", "a name")
        return row.word("collective")
    if mode not in TITLES:
        raise row.fault("mode", f"one that can be drawn: sweep, {', '.join(TITLES)}")
    return TITLES[mode]


def draw(rows: Sequence[Row], percentiles: Percentiles = USUAL) -> Figure:
    rows = separate_runs(rows)
    charts: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        charts.setdefault((row.word("mode"), chart_title(row)), []).append(row)
    if len(charts) > MOST_CHARTS:
        raise crowded(f"the picture would have {len(charts)} charts", MOST_CHARTS, ["collective", "suite", "cores"])
    page, looks = Page(), Looks()
    for (mode, title), own in charts.items():
        if mode in BANDWIDTHS:
            draw_sweep(page, title, own, looks, percentiles)
        else:
            draw_bars(page, title, own, percentiles)
    draw_conditions(page, rows)
    return page.figure


def draw_views(views: Mapping[str, View]) -> Figure:
    page = Page()
    for title, view in views.items():
        draw_trace(page, title, view)
    return page.figure


def render(make_figure: Callable[[], Figure], kind: str) -> bytes:
    """The user's own settings for matplotlib have no effect."""
    with matplotlib.style.context(["default", SETTINGS]):
        picture = io.BytesIO()
        make_figure().savefig(picture, format=kind, metadata=METADATA[kind])
    return picture.getvalue()
