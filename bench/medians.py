"""Statistics: medians of batches that saw the same placement, and ratios between them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from bench.page import figure, ratio_text
from bench.sizes import format_size
from bench.summary import Ratio

PLACEMENTS = ("near", "far")
ENOUGH_BATCHES = 3


class Timing(NamedTuple):
    ratio: float
    where: str
    seconds: Mapping[str, float]  # by library

    def __str__(self) -> str:
        return figure(self.seconds["plait"] * 1e6) + (f" ({ratio_text(self.ratio)})" if self.ratio else "")


def placement(batch: Sequence[float], threshold: float) -> str | None:
    """None if the cores moved during the batch. The threshold is in µs."""
    _, before, after = batch
    far = before * 1e6 >= threshold
    return PLACEMENTS[far] if far == (after * 1e6 >= threshold) else None


def like_medians(batches: Mapping[str, Sequence[Sequence[float]]], threshold: float) -> dict[str, dict[str, float]]:
    """Each library's median, for those placements in which all of them have enough batches."""
    needed = min([ENOUGH_BATCHES, *map(len, batches.values())])
    medians = {}
    for where in PLACEMENTS:
        times = {name: [b[0] for b in own if placement(b, threshold) == where] for name, own in batches.items()}
        if times and all(len(own) >= needed for own in times.values()):
            medians[where] = {name: median(own) for name, own in times.items()}
    return medians


def peer_ratio(times: Mapping[str, float]) -> float:
    """The fastest peer's time over plait's, or 0 if either side is missing."""
    peers = [seconds for name, seconds in times.items() if name != "plait"]
    return min(peers) / times["plait"] if peers and "plait" in times else 0


def worst_placement(case: Mapping[str, Any], threshold: float) -> Timing | None:
    """The placement in which plait does worst against the fastest peer, if any held for long enough."""
    medians = like_medians(case["batches"], threshold).items()
    return min((Timing(peer_ratio(times), where, times) for where, times in medians), default=None)


def ratios_by_size(
    cases: Iterable[Mapping[str, Any]], threshold: float, call: str = "", size_text: Callable[[int], str] = format_size
) -> list[Ratio]:
    timings = ((case["size"], worst_placement(case, threshold)) for case in cases)
    return [Ratio(timing.ratio, call, size_text(size)) for size, timing in timings if timing and timing.ratio]
