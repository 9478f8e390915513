"""What all charts share: colours, text, logarithmic axes, and places measured in inches."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox, BboxTransformTo, ScaledTranslation, TransformedBbox

from .units import time_text

WIDTH = 8.6  # at 96 pixels an inch, the width of a README's text
MARGIN = 0.2
LINE_HEIGHT = 0.22
LETTER_WIDTH = 0.072  # generous, since a viewer of SVG picks its own font
LABEL_WIDTH = 1.6
MOST_NOTE_LINES = 10
WRONG = "(WRONG RESULTS)"

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
VERMILION, BLUE = "#d55e00", "#0072b2"
COLOURS = [BLUE, "#009e73", "#cc79a7", "#56b4e9", "#444444", "#e69f00"]
INK, FAINT_INK, GREY = "#1f2328", "#59636e", "#b4bac1"

SETTINGS = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "grid.color": "#e6e8eb",
    "xtick.color": GREY,
    "xtick.labelcolor": FAINT_INK,
    "ytick.color": GREY,
    "ytick.labelcolor": FAINT_INK,
    "savefig.dpi": 192,
    "svg.fonttype": "none",
    "svg.hashsalt": "plait",
}


def fitted(text: str, inches: float) -> str:
    """One line of that width at most, without the control characters that SVG forbids."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    room = int(inches / LETTER_WIDTH)
    return text if len(text) <= room else f"{text[: room // 2]}…{text[-((room - 1) // 2) :]}"


def legend_shape(labels: Sequence[str]) -> tuple[int, int]:
    """Rows and columns."""
    widths = [0.6 + LETTER_WIDTH * len(label) for label in labels]
    room = WIDTH - 2 * MARGIN
    columns = len(labels) if sum(widths) <= room else int(room / max(widths))
    return math.ceil(len(labels) / max(columns, 1)), max(columns, 1)


def mark_times(axis: Axis, times: Sequence[float]) -> tuple[float, float]:
    """Puts round ticks on a logarithmic axis of µs, and gives its limits."""
    least, most = min(times) / 1.25, max(times) * 1.25
    powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
    if most / least > 100:
        ticks = [10.0**power for power in powers if least <= 10.0**power <= most]
    else:
        ticks = [step * 10.0**power for power in powers for step in (1, 2, 5)]
        least, most = max(tick for tick in ticks if tick <= least), min(tick for tick in ticks if tick >= most)
        ticks = [tick for tick in ticks if least <= tick <= most]
    axis.set_ticks(ticks, list(map(time_text, ticks)))
    axis.set_ticks([], minor=True)
    return least, most


class Page:
    """Fills a figure from the top down. Things hang from its top left corner, so it can grow as they come."""

    def __init__(self) -> None:
        self.figure = Figure(figsize=(WIDTH, 1))
        self._inches = self.figure.dpi_scale_trans + ScaledTranslation(0, 1, BboxTransformTo(self.figure.bbox))
        self._used = 0.0

    def _take(self, height: float) -> float:
        """Gives the lower edge of a new strip."""
        self._used += height
        self.figure.set_figheight(self._used + MARGIN)
        return -self._used

    def heading(self, title: str, note: str) -> None:
        room = WIDTH - 2 * MARGIN
        place = MARGIN, self._take(0.55 if self._used else 0.36)
        self.figure.text(*place, fitted(title, room / 1.4), size=11.5, weight="bold", transform=self._inches)
        self.note(note)

    def note(self, text: str, label: str = "", colour: str = FAINT_INK) -> None:
        """A label stands to the left of the text."""
        left = MARGIN + (LABEL_WIDTH + 0.2 if label else 0)
        room = WIDTH - MARGIN - left
        lines = textwrap.wrap(text, int(room / LETTER_WIDTH), max_lines=MOST_NOTE_LINES, break_on_hyphens=False)
        for index, line in enumerate(lines):
            height = self._take(LINE_HEIGHT)
            self.figure.text(left, height, fitted(line, room), color=colour, transform=self._inches)
            if label and index == 0:
                self.figure.text(MARGIN, height, fitted(label, LABEL_WIDTH), transform=self._inches)

    def legend(self, entries: Sequence[tuple[str, Artist]]) -> None:
        if not entries:
            return
        labels = [fitted(label, WIDTH - 1) for label, _ in entries]
        rows, columns = legend_shape(labels)
        legend = self.figure.legend(
            [sample for _, sample in entries],
            ["x"] * len(labels),  # some releases of matplotlib leave out a label that starts with an underscore
            loc="lower left",
            bbox_to_anchor=(MARGIN, self._take(0.1 + 0.2 * rows)),
            bbox_transform=self._inches,
            ncols=columns,
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            columnspacing=1.5,
            handlelength=2.6,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)

    def panels(self, height: float, spans: Sequence[tuple[float, float]]) -> list[Axes]:
        """Side by side, each between a left and a right edge, with room for a title above and ticks below."""
        bottom = self._take(0.38 + height)
        self._take(LINE_HEIGHT)
        panels = []
        for left, right in spans:
            box = TransformedBbox(Bbox.from_extents(left, bottom, right, bottom + height), self._inches)
            axes = self.figure.add_axes((0, 0, 1, 1))
            axes.set_axes_locator(lambda *_, box=box: box.transformed(self.figure.transFigure.inverted()))
            panels.append(axes)
        return panels
