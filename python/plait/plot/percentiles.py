"""Which of a measurement's times are drawn."""

from argparse import ArgumentTypeError
from typing import NamedTuple

from . import PlotError
from .results import Row

NAMES = ("min", "p50", "mean", "p75", "p95", "p99", "max")
OTHER_NAMES = {"median": "p50", "avg": "mean", "p0": "min", "p100": "max"}
OVER = ("iterations", "ranks")


class Percentiles(NamedTuple):
    names: tuple[str, ...] = ()  # none leaves it to the chart
    over: str = OVER[0]

    def text(self, name: str) -> str:
        return name if name == "mean" else f"{name} over {self.over}"

    def time(self, row: Row, prefix: str, name: str) -> float:
        if name == "mean":
            return row.time(f"{prefix}time_us")
        field = f"{prefix}over_{self.over}.{name}"
        if row.get(field) is None:
            hint = "; a run with --reuse has them only over ranks: add --over ranks" * (row.word("reuse") == "true")
            raise PlotError(f"{row.place} has no percentiles over {self.over}{hint}")
        return row.time(field)


USUAL = Percentiles()


def parse_percentiles(text: str) -> tuple[str, ...]:
    words = [f"p{word}" if word.isdigit() else word for word in text.lower().replace(",", " ").split()]
    names = tuple(dict.fromkeys(OTHER_NAMES.get(word, word) for word in words))
    if not names or not set(names) <= set(NAMES):
        raise ArgumentTypeError(f"{text!r} is not a list of those that results have: {','.join(NAMES)}")
    return names
