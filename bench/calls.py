"""Compares every call with the MPI libraries, and gives one table of ratios by call and size."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from bench.comparison import run_cases, start_jobs
from bench.comparison_table import all_cases, grid_ratios, placement_line
from bench.libraries import Libraries
from bench.loopback import OVER_TCP, tcp_timer
from bench.medians import ratios_by_size
from bench.options import CALLS, Options
from bench.page import table
from bench.process import Command
from bench.sizes import format_size
from bench.summary import Ratio, mean

FLOAT_BYTES = 4
CALLS_AT_ONCE = 16  # as in ranks/adapter.h


def sizes_for(call: str, sizes: Sequence[int], ranks: int) -> Sequence[int]:
    """Leaves out the sizes that would give a block, or one of several calls, no element."""
    if call == "barrier":
        return sizes[:1]
    has_blocks = any(word in call for word in ("scatter", "gather", "alltoall"))
    parts = CALLS_AT_ONCE if call == "async_allreduces" else ranks if has_blocks else 1
    parts = 2 if call.startswith(("halo", "maxloc")) else parts
    return [size for size in sizes if size >= FLOAT_BYTES * parts]


def compare_calls(
    calls: Collection[str], commands: Mapping[str, Command], ranks: int, options: Options
) -> dict[str, Any] | None:
    chosen = [call for call in options.calls if call in calls]
    if "plait" not in commands or not chosen:
        return None
    with start_jobs(commands, ranks) as jobs:
        comparisons = {
            call: run_cases(
                jobs, call.replace("_in_place", ",in_place"), sizes_for(call, options.sizes, ranks), options
            )
            for call in chosen
        }
    return {"threshold": options.threshold, "comparisons": comparisons}


def compare_on_host(calls: Collection[str], libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    return compare_calls(calls, libraries.timers(ranks, cpus), ranks, libraries.options)


def compare_over_tcp(
    calls: Collection[str], libraries: Libraries, ranks: int, cpus: list[int]
) -> dict[str, Any] | None:
    names = [name for name in libraries.options.contestants if name in OVER_TCP]
    return compare_calls(
        calls, {name: tcp_timer(libraries, name, ranks, cpus) for name in names}, ranks, libraries.options
    )


def title(call: str) -> str:
    return CALLS[call.removesuffix("_object")]


def ratios(result: Mapping[str, Any]) -> list[Ratio]:
    return grid_ratios(result, lambda call: title(call).lower())


def ratio_table(result: Mapping[str, Any]) -> str:
    sizes = [format_size(size) for size in sorted({case["size"] for case in all_cases(result)})]
    rows = []
    for call, cases in result["comparisons"].items():
        if own := ratios_by_size(cases, result["threshold"]):
            cells = {ratio.size: f"{ratio.value:.2f}" for ratio in own}
            rows.append([title(call), *(cells.get(size, "") for size in sizes), f"**{mean(own)}**"])
    return f"{table(['Call', *sizes, 'Mean'], rows)}\n\n{placement_line(all_cases(result), result['threshold'])}"
