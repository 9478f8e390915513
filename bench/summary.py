"""Sums up a comparison with a peer: in a line under its table, a row of the README, and a row of the page's losses."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any, NamedTuple

from bench.page import ratio_text

CLEAR_LOSS = 0.95  # a ratio between this and 1 may be noise
NAMED_LOSSES = 3


class Ratio(NamedTuple):
    """The peer's time over plait's in one case. The call or the size is empty if all cases have the same."""

    value: float
    call: str = ""
    size: str = ""

    def __str__(self) -> str:
        case = ", ".join(filter(None, (self.call, self.size)))
        return ratio_text(self.value) + (f" ({case})" if case else "")


def mean(ratios: Iterable[Ratio]) -> str:
    return ratio_text(geometric_mean(ratio.value for ratio in ratios))


def summary_line(title: str, ratios: Sequence[Ratio]) -> list[str]:
    if len(ratios) < 2:
        return [f"- {title}: **{ratio}**." for ratio in ratios]
    return [f"- {title}: mean **{mean(ratios)}**, worst {min(ratios)}."]


@dataclass(frozen=True)
class Comparison:
    title: str
    against: str
    ratios: Callable[[Mapping[str, Any]], list[Ratio]]
    in_readme: bool = False

    def line(self, result: Mapping[str, Any]) -> list[str]:
        return summary_line(f"{self.title}, against {self.against}", self.ratios(result))

    def readme_cells(self, result: Mapping[str, Any]) -> list[str] | None:
        ratios = self.ratios(result)
        if not ratios or not self.in_readme:
            return None
        return [self.against, mean(ratios), str(min(ratios)) if len(ratios) > 1 else ""]

    def loss_cells(self, result: Mapping[str, Any]) -> list[str] | None:
        """Names the worst case of all, and those of the next calls that clearly lose."""
        ratios = self.ratios(result)
        behind = sorted(ratio for ratio in ratios if round(ratio.value, 2) < 1)
        if not behind:
            return None
        worst = {behind[0].call: behind[0]}
        for ratio in behind:
            if ratio.value < CLEAR_LOSS and len(worst) < NAMED_LOSSES:
                worst.setdefault(ratio.call, ratio)
        return [self.against, f"{len(behind)} of {len(ratios)}", "; ".join(map(str, worst.values()))]
