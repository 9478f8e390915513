"""Compares the all-reduce of 16-bit floats with that of as many bytes of float32."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bench.comparison import compare_sizes
from bench.libraries import TITLES, Libraries
from bench.medians import like_medians
from bench.page import figure, ratio_text, table
from bench.sizes import format_size

NARROW_TYPES = ("bfloat16", "float16")


def compare_types(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    options = libraries.options
    if "plait" not in options.contestants:
        return None
    timer = libraries.timer("plait", ranks, cpus)
    commands = {"plait": timer} | {name: replace(timer, environment={"BENCH_TYPE": name}) for name in NARROW_TYPES}
    cases = compare_sizes(commands, ranks, "allreduce", options.sizes, options)
    return {"threshold": options.threshold, "cases": cases}


def types_table(result: Mapping[str, Any]) -> str:
    rows = []
    ratios: dict[str, list[tuple[float, int]]] = {name: [] for name in NARROW_TYPES}
    for case in result["cases"]:
        for where, times in like_medians(case["batches"], result["threshold"]).items():
            rows.append([format_size(case["size"]), where, figure(times["plait"] * 1e6)])
            for name in NARROW_TYPES:
                ratios[name].append((times[name] / times["plait"], case["size"]))
                rows[-1].append(f"{figure(times[name] * 1e6)} ({ratio_text(ratios[name][-1][0])})")
    lines = [table(["Size", "Cores", "float32", *(TITLES[name] for name in NARROW_TYPES)], rows), ""]
    for name, own in ratios.items():
        if own:
            worst, size = max(own)
            lines.append(f"- {name} takes at most **{ratio_text(worst)}** float32's time, at {format_size(size)}.")
    return "\n".join(lines)
