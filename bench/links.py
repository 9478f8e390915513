"""Compares every collective with Gloo between hosts whose links are shaped."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from bench.comparison import run_cases, start_jobs
from bench.hosts import parse_hosts
from bench.libraries import Libraries
from bench.options import Options
from bench.page import figure, ratio_text, table
from bench.process import Command, progress
from bench.sizes import format_size
from bench.summary import Ratio
from bench.torch_call_titles import TORCH_CALLS

REDUCTIONS = ["all_reduce", "reduce", "reduce_scatter_single"]
COLLECTIVES = [*REDUCTIONS, "broadcast", "all_gather_single", "gather", "scatter", "all_to_all_single", "barrier"]


def time_on_hosts(
    commands: Mapping[str, Command], hosts: str, workloads: Sequence[tuple[str, str]], options: Options
) -> list[dict[str, Any]]:
    """For each pair of call and type and for each size, every command's median in seconds."""
    sizes = options.sizes
    options = replace(options, threshold=math.inf)  # beside a link, the cores' placement does not matter
    rows = []
    with start_jobs(commands, sum(parse_hosts(hosts))) as jobs:
        for call, dtype in workloads:
            for case in run_cases(jobs, f"{call},{dtype}", sizes[:1] if call == "barrier" else sizes, options):
                seconds = {name: median(batch[0] for batch in own) for name, own in case["batches"].items()}
                rows.append({"hosts": hosts, "call": call, "type": dtype, "size": case["size"], "seconds": seconds})
    return rows


def rank_counts(options: Options) -> str:
    return " or ".join(map(str, sorted({sum(parse_hosts(hosts)) for hosts in options.hosts})))


def compare(libraries: Libraries, _: int, cpus: list[int]) -> dict[str, Any] | None:
    options = libraries.options
    calls = [call for call in options.torch_calls if call in COLLECTIVES]
    # A call that does not reduce only moves bytes, whatever their type.
    workloads = [(call, dtype) for call in calls for dtype in options.types[: None if call in REDUCTIONS else 1]]
    if not workloads or "plait" not in options.contestants:
        return None
    rows = []
    for hosts in options.hosts:
        for delay in options.delays:
            progress(f"  {hosts}, {delay:g} ms")
            commands = {name: libraries.torch_on_hosts(name, hosts, delay, cpus) for name in options.backends()}
            rows += [row | {"delay": delay} for row in time_on_hosts(commands, hosts, workloads, options)]
    return {"megabits": options.megabits, "rows": rows, "ranks": rank_counts(options)}


def call_title(row: Mapping[str, Any]) -> str:
    return TORCH_CALLS[row["call"]] + (f" of {row['type']}" if row["call"] in REDUCTIONS else "")


def link_ratios(result: Mapping[str, Any]) -> list[Ratio]:
    rows = (row for row in result["rows"] if "gloo" in row["seconds"])
    return [Ratio(row["seconds"]["gloo"] / row["seconds"]["plait"], call_title(row), row["hosts"]) for row in rows]


def link_table(result: Mapping[str, Any]) -> str:
    cells: dict[str, dict[str, str]] = {}
    usual = result["rows"][0]["size"]
    for row in result["rows"]:
        seconds = row["seconds"]
        title = call_title(row) + (f", {format_size(row['size'])}" if row["size"] != usual else "")
        cell = figure(seconds["plait"] * 1e3)
        cell += f" ({ratio_text(seconds['gloo'] / seconds['plait'])})" if "gloo" in seconds else ""
        cells.setdefault(title, {})[row["hosts"] + (f", {row['delay']:g} ms" if row["delay"] else "")] = cell
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    lines = ([title, *(row.get(column, "") for column in columns)] for title, row in cells.items())
    note = f"- Columns: hosts x ranks on each, and the delay each way. Links carry {result['megabits']:,} Mbit/s."
    return "\n".join([table([f"Call of {format_size(usual)}", *columns], lines), "", note])
