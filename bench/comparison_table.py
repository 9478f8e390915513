"""Turns the raw batches of comparisons over sizes into tables."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bench.libraries import TITLES
from bench.medians import placement, ratios_by_size, worst_placement
from bench.page import figure, ratio_text, table
from bench.sizes import format_size
from bench.summary import Ratio


def placement_line(cases: Iterable[Mapping[str, Any]], threshold: float) -> str:
    seen = [placement(batch, threshold) for case in cases for own in case["batches"].values() for batch in own]
    return f"- Batches: {seen.count('near')} near, {seen.count('far')} far."


def comparison_ratios(result: Mapping[str, Any]) -> list[Ratio]:
    return ratios_by_size(result["cases"], result["threshold"])


def comparison_table(result: Mapping[str, Any]) -> str:
    """For one call: a row for each size, and a column for each library."""
    rows, notes = [], []
    for case in result["cases"]:
        size = format_size(case["size"])
        if not (timing := worst_placement(case, result["threshold"])):
            notes.append(f"- {size} is left out: no placement held for enough batches of all libraries.")
            continue
        ratio, where, times = timing
        cells = [figure(times[name] * 1e6) if name in times else "dropped" for name in result["names"]]
        rows.append([size, where, *cells, ratio_text(ratio) if ratio else ""])
    if any("dropped" in row for row in rows):
        notes.append(f"- A peer is dropped once a batch takes it more than {result['limit']:g} s.")
    return "\n".join([table(["Size", "Cores", *(TITLES[name] for name in result["names"]), "Ratio"], rows), "", *notes])


def all_cases(result: Mapping[str, Any]) -> list[Any]:
    return [case for cases in result["comparisons"].values() for case in cases]


def grid_ratios(
    result: Mapping[str, Any], title: Callable[[str], str], size_text: Callable[[int], str] = format_size
) -> list[Ratio]:
    return [
        ratio
        for key, cases in result["comparisons"].items()
        for ratio in ratios_by_size(cases, result["threshold"], title(key), size_text)
    ]


def grid_table(
    result: Mapping[str, Any], title: Callable[[str], str], size_text: Callable[[int], str] = format_size
) -> str:
    """For several comparisons, a row each. A cell has plait's time, and its ratio in brackets."""
    sizes = sorted({case["size"] for case in all_cases(result)})
    rows = []
    for key, cases in result["comparisons"].items():
        timings = {case["size"]: worst_placement(case, result["threshold"]) for case in cases}
        rows.append([title(key), *(str(timings.get(size) or "") for size in sizes)])
    return f"{table(['', *map(size_text, sizes)], rows)}\n\n{placement_line(all_cases(result), result['threshold'])}"
