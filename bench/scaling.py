"""Times workloads that hand plait very many messages, groups or callbacks, at one size and at ten times that."""

from collections.abc import Iterator, Mapping
from typing import Any

from bench.footprint import read_readings
from bench.libraries import Libraries
from bench.page import figure, table
from bench.process import progress
from bench.sizes import KIB
from bench.summary import Ratio

WORKLOADS = {
    "sends": ("Sends to a busy rank, and as many to another", 30_000),
    "receives": ("Receives from a busy rank, and as many from any rank", 30_000),
    "timeouts": ("Groups that wait for an absent rank, timeout 1 s", 3_000),
    "shrinks": ("Shrinks in a row", 10_000),
    "callbacks": ("Callbacks that hold one mutex for 200 µs", 3_000),
}


def measure_scaling(libraries: Libraries, _: int, cpus: list[int]) -> dict[str, Any] | None:
    if "plait" not in libraries.options.contestants:
        return None
    readings = []
    for name, (title, count) in WORKLOADS.items():
        progress(f"  {title}")
        for size in count, 10 * count:
            (reading,) = read_readings(libraries.plait(["scaling.c"], [name, size], 3, cpus))
            readings.append(reading | {"title": title, "count": size})
    return {"readings": readings}


def pairs(result: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Each workload's readings at its count and at ten times that."""
    return zip(result["readings"][::2], result["readings"][1::2], strict=True)


def scaling_ratios(result: Mapping[str, Any]) -> list[Ratio]:
    """1 if the time grows as the count does."""
    return [Ratio(10 * few["seconds"] / many["seconds"], few["title"].lower()) for few, many in pairs(result)]


def scaling_table(result: Mapping[str, Any]) -> str:
    rows = (
        [few["title"], f"{few['count']:,}", figure(few["seconds"]), figure(many["seconds"])]
        + [f"{reading['heap'] / KIB:,.0f}" for reading in (few, many)]
        + [str(many["threads"])]
        for few, many in pairs(result)
    )
    return table(["Workload", "Count", "Seconds", "Tenfold", "Heap kept, KiB", "Tenfold", "Threads"], rows) + "\n"
