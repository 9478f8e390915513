"""Times a tiny all-reduce beside large ones on another group, and what it costs them, in PyTorch and in C."""

import math
from collections.abc import Mapping
from statistics import median
from typing import Any

from bench.footprint import group_by, read_readings
from bench.libraries import SOURCES, Libraries
from bench.page import figure, ratio_text, table
from bench.sizes import format_size
from bench.summary import Ratio

URGENT, GLOO = "plait:auto:high", "gloo:auto:normal"
TITLES = {
    URGENT: "plait",
    "plait:tcp:high": "plait over TCP",
    "plait:auto:normal": "plait without priority",
    GLOO: "Gloo",
}
C_TITLE = {"c": "plait in C"}
WAYS = {
    "async": "While asynchronous all-reduces of {size} run, the same thread makes one of 8 B on a second group each "
    "millisecond.",
    "blocking": "While one thread makes all-reduces of {size}, another makes one of 8 B on a second group each "
    "millisecond.",
}


def measure_priority(way: str, libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    options = libraries.options
    names = [name for name in TITLES if name.partition(":")[0] in options.backends()]
    if not names:
        return None
    size = 2 * options.sizes[-1]
    command = libraries.torchrun([SOURCES / "torch_priority.py", way, size, options.rounds, *names], ranks, cpus)
    readings = read_readings(command)
    if way == "async" and "plait" in options.contestants:
        readings += read_readings(libraries.plait(["priority.c", "harness.c"], [size, options.rounds], ranks, cpus))
    return {"readings": readings, "size": size, "way": way}


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1] if values else math.nan


def latencies_of(result: Mapping[str, Any]) -> dict[str, list[float]]:
    batches = group_by(result, "contestant")
    return {name: [each for batch in own for each in batch["latencies"]] for name, own in batches.items()}


def priority_ratios(result: Mapping[str, Any]) -> list[Ratio]:
    """Of the p99 of the urgent call."""
    tails = {name: percentile(own, 0.99) for name, own in latencies_of(result).items()}
    return [Ratio(tails[GLOO] / tails[URGENT])] if {GLOO, URGENT} <= tails.keys() else []


def priority_table(result: Mapping[str, Any]) -> str:
    batches, latencies = group_by(result, "contestant"), latencies_of(result)
    rows = []
    for name, own in batches.items():
        rate = len(latencies[name]) / sum(batch["together"] * batch["calls"] for batch in own)
        middle, tail = (percentile(latencies[name], share) for share in (0.5, 0.99))
        ratio = [ratio_text(percentile(latencies[GLOO], 0.99) / tail)] if GLOO in batches else []
        speeds = [figure(result["size"] / median(batch[key] for batch in own) / 1e9) for key in ("alone", "together")]
        kept = median(batch["alone"] / batch["together"] for batch in own)
        title = (TITLES | C_TITLE)[name]
        rows.append([title, figure(middle * 1e6), figure(tail * 1e6), *ratio, figure(rate), *speeds, f"{kept:.0%}"])
    header = ["", "8 B: p50, µs", "p99", *(["Gloo's p99 over it"] if GLOO in batches else []), "Calls a second"]
    return (
        table([*header, "Large alone, GB/s", "Together", "Kept"], rows)
        + f"\n\n- {WAYS[result['way']].format(size=format_size(result['size']))}"
        " Kept is the share of their speed that the large ones keep."
    )
