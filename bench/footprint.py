"""What plait costs besides time: its memory, and the CPU of a rank that waits."""

import json
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from bench.libraries import Libraries
from bench.page import figure, table
from bench.process import Command, run
from bench.sizes import MIB, format_size

WAIT_SECONDS = 3


def read_readings(command: Command) -> list[Any]:
    return [json.loads(line) for line in run(command, limit=300).splitlines() if line.startswith("{")]


def collect(libraries: Libraries, source: str, words: list[int], ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    if "plait" not in libraries.options.contestants:
        return None
    return {"readings": read_readings(libraries.plait([source], words, ranks, cpus))}


def group_by(result: Mapping[str, Any], key: str) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for reading in result["readings"]:
        groups.setdefault(reading[key], []).append(reading)
    return groups


def measure_memory(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    return collect(libraries, "memory.c", libraries.options.sizes, ranks, cpus)


def memory_table(result: Mapping[str, Any]) -> str:
    by_size = group_by(result, "size")
    before = by_size.pop(0)

    def growth(after: list[Any]) -> list[float]:
        means = [fmean(r[field] for r in after) - fmean(r[field] for r in before) for field in ("rss", "pss")]
        # The earliest reading is the only one sure to precede every rank's plait_init.
        shared = max(r["host_shared"] for r in after) - min(r["host_shared"] for r in before)
        return [value / MIB for value in (*means, shared / len(before))]

    lines = [[format_size(size), *map(figure, growth(after))] for size, after in sorted(by_size.items())]
    return (
        table(["Size", "Peak RSS", "PSS", "Shared memory"], lines)
        + "\n\n- The growth from before `plait_init` to after all collectives up to that size. RSS counts a shared "
        "page in every rank that touched it, and PSS divides it among them."
    )


def measure_waiting(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    return collect(libraries, "waiting.c", [WAIT_SECONDS], ranks, cpus)


def waiting_table(result: Mapping[str, Any]) -> str:
    rows = []
    for state, readings in group_by(result, "state").items():
        share = max(reading["cpu"] / reading["wall"] for reading in readings)
        rows.append([state, f"{share:.2%}"])
    return table(["State", "Share of a CPU"], rows) + "\n\n- All threads of the process count."
