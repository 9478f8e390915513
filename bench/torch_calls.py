"""Compares every call of torch.distributed with Gloo, and small ones with a backend that does nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bench.comparison import run_cases, start_jobs
from bench.comparison_table import grid_ratios, grid_table
from bench.libraries import Libraries
from bench.medians import like_medians
from bench.page import figure, table
from bench.summary import Ratio
from bench.torch_call_titles import TORCH_CALLS

# Otherwise it depends on the heap's history whether PyTorch's copies of a large pickle fault in new pages at each call,
# and that takes longer than either library does.
KEEP_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
FREE_CALLS = [
    "all_reduce",
    "all_reduce_async",
    "all_to_all_single",
    "all_to_all_uneven",
    "send_recv",
    "ping_pong",
    "isend_irecv",
    "all_reduce_future",
    "all_reduce_callback",
    "all_reduce_coalesced",
]


def compare(
    peer: str, calls: Sequence[str], libraries: Libraries, ranks: int, cpus: list[int]
) -> dict[str, Any] | None:
    options = libraries.options
    calls = [call for call in options.torch_calls if call in calls]
    if not calls or not {"plait", peer} <= set(options.contestants):
        return None
    sizes = options.sizes
    commands = {name: libraries.torch_workloads(name, ranks, cpus) for name in ("plait", peer)}
    commands = {name: replace(own, environment={**own.environment, **KEEP_HEAP}) for name, own in commands.items()}
    with start_jobs(commands, ranks) as jobs:
        comparisons = {
            call: run_cases(jobs, call, sizes[:1] if "barrier" in call else sizes, options) for call in calls
        }
    return {"threshold": options.threshold, "comparisons": comparisons}


def decimal_size(size: int) -> str:
    unit, name = next(pair for pair in [(10**6, "MB"), (10**3, "KB"), (1, "B")] if size % pair[0] == 0)
    return f"{size // unit:,} {name}"


def gloo_ratios(result: Mapping[str, Any], on_objects: bool) -> list[Ratio]:
    ratios = grid_ratios(result, TORCH_CALLS.__getitem__, decimal_size)
    return [ratio for ratio in ratios if ("object" in ratio.call) == on_objects]


def gloo_table(result: Mapping[str, Any]) -> str:
    return grid_table(result, TORCH_CALLS.__getitem__, decimal_size)


def free_table(result: Mapping[str, Any]) -> str:
    rows = [
        [TORCH_CALLS[call], decimal_size(case["size"]), where]
        + [figure(seconds * 1e6) for seconds in (times["plait"], times["free"], times["plait"] - times["free"])]
        for call, cases in result["comparisons"].items()
        for case in cases
        for where, times in like_medians(case["batches"], result["threshold"]).items()
    ]
    return table(["Call", "Size", "Cores", "plait", "Free", "plait adds"], rows) + "\n"
