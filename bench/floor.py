"""Runs floor.c, a bare two-process all-reduce that may lie beside the repository, and picks its best way."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from bench.contestants import Contestants
from bench.options import PLACEMENT_THRESHOLD, SHARED
from bench.process import Command, run
from bench.sizes import MIB

SOURCE = SHARED / "floor.c"
PRIVATE_WAYS = {"inline", "oneshot", "swap", "staged", "relay", "cma"}
MAPPED_WAYS = {"mapped", "halves"}
INLINE_BYTES = 56

Ways = dict[str, dict[str, float]]  # seconds by placement and way


def build_floor(contestants: Contestants, ranks: int, cpus: list[int]) -> Path | None:
    """None unless the race is run as floor.c runs itself."""
    options = contestants.options
    alike = ranks == 2 and cpus == [0, 1] and options.threshold == PLACEMENT_THRESHOLD
    if not (alike and "floor" in options.contestants and SOURCE.exists()):
        return None
    return contestants.compile("floor", ["-mprefer-vector-width=512", SOURCE])


def supports(size: int) -> bool:
    return size <= 128 * MIB and size % (64 if size >= 16 * MIB else 8) == 0


def run_floor(program: Path, size: int) -> Ways:
    ways: Ways = defaultdict(dict)
    for line in run(Command([program, "fresh", size]), limit=300).splitlines():
        way, _, where, microseconds = line.split()
        ways[where][way] = float(microseconds) * 1e-6
    return ways


def best_way(times: Mapping[str, float], size: int, mapped: bool) -> tuple[float, str] | None:
    """None if a way was not seen in this placement: it might have been the best."""
    ways = (PRIVATE_WAYS | MAPPED_WAYS if mapped else PRIVATE_WAYS) - ({"inline"} if size > INLINE_BYTES else set())
    return min((times[way], way) for way in ways) if ways <= times.keys() else None
