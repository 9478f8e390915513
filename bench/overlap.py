"""Runs `plait bench overlap` and `compute`: what collectives cost one another, and how much of them can hide."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.libraries import Libraries, on_shaped_hosts
from bench.page import figure, table
from bench.process import Command, progress, run
from bench.sizes import KIB, MIB, format_size

LIMIT = 1800
LARGE = 32 * MIB
PAIRED = [1, 2, 4, 8]
TRANSPORTS = {"Shared memory": "auto", "TCP": "tcp"}
KERNELS = {"Matrix product": "--kernel gemm --mm-dim 256", "Embedding lookup": "--kernel emb_lookup --ntables 1"}
# The title, the megabits a second and milliseconds of delay, and the size of the all-reduce.
SLOW_LINKS = [("20 ms each way", (0, 20), 16 * KIB), ("1 Gbit/s", (1000, 0), 4 * MIB)]


def plait_row(
    libraries: Libraries,
    flags: str,
    size: int,
    cpus: list[int],
    under: Sequence[str | Path | int] = (),
    **settings: str,
) -> dict[str, Any]:
    """The row of `plait bench` for all-reduces of this size, or of the largest in --sizes if that is less."""
    options = libraries.options
    words = [*flags.split(), "--sizes", str(min(size, options.sizes[-1])), "-n", str(options.rounds), "-w", "1"]
    with tempfile.NamedTemporaryFile("r", prefix="plait-bench-") as report:
        run(Command([*under, libraries.command(), "bench", *words, "-J", report.name], settings, cpus), LIMIT)
        (row,) = json.load(report)["results"]
    return dict(row)


def median_ms(time: Mapping[str, Any]) -> float:
    return float(time["over_iterations"]["p50"]) / 1e3


def measure_overlap(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    if "plait" not in libraries.options.contestants:
        return None
    rows = []
    for title, transport in TRANSPORTS.items():
        for paired in PAIRED:
            progress(f"  {title}, 1 + {paired}")
            flags = f"overlap --ranks {ranks} --overlap-pair-pgs --collective-pair{' allreduce' * paired}"
            rows.append(plait_row(libraries, flags, LARGE, cpus, PLAIT_TRANSPORT=transport) | {"link": title})
    return {"rows": rows}


def overlap_table(result: Mapping[str, Any]) -> str:
    lines = []
    for row in result["rows"]:
        alone, together = sum(median_ms(part["alone"]) for part in row["collectives"]), median_ms(row["together"])
        paired = len(row["collectives"]) - 1
        lines.append([row["link"], f"1 + {paired}", figure(alone), figure(together), f"{together / alone:.2f}"])
    return (
        table(["Links", "All-reduces", "Sum alone", "Together", "Ratio"], lines)
        + f"\n\n- Each has {format_size(result['rows'][0]['size'])} and a group of its own. Times are medians of the "
        "slowest rank; runs alone and together take turns."
    )


def measure_hidden(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    if "plait" not in libraries.options.contestants or ranks != 2:
        return None
    rows = []
    for title, link, size in SLOW_LINKS:
        progress(f"  {title}")
        under = on_shaped_hosts("2x1", *link)
        for kernel, flags in KERNELS.items():
            rows.append(plait_row(libraries, f"compute {flags}", size, cpus, under) | {"link": title, "kernel": kernel})
    return {"rows": rows}


def hidden_table(result: Mapping[str, Any]) -> str:
    lines = []
    for row in result["rows"]:
        times = [median_ms(row[phase]) for phase in ("communication", "computation", "together")]
        hidden = "too noisy" if row["hidden"] is None else f"{row['hidden']:.0%}"
        lines.append([row["link"], row["kernel"], format_size(row["size"]), *map(figure, times), hidden])
    return (
        table(["Link", "Beside", "Size", "All-reduce", "Computation", "Together", "Hidden"], lines)
        + "\n\n- Hidden is the share of the all-reduce's time that does not add to the computation's. Times are "
        "medians of the slowest rank."
    )
