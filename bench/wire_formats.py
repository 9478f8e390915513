"""Compares groups that have a wire format with Gloo, between hosts whose links are shaped."""

from collections.abc import Mapping
from typing import Any

from bench.libraries import Libraries
from bench.links import rank_counts, time_on_hosts
from bench.page import figure, ratio_text, table
from bench.process import progress
from bench.sizes import format_size


def compare(libraries: Libraries, _: int, cpus: list[int]) -> dict[str, Any] | None:
    options = libraries.options
    if not {"plait", "gloo"} <= set(options.contestants):
        return None
    rows = []
    for hosts in options.hosts:
        progress(f"  {hosts}")
        commands = {name: libraries.torch_on_hosts(name, hosts, 0, cpus) for name in ["gloo", *options.wire_formats]}
        rows += time_on_hosts(commands, hosts, [("all_reduce", "float32")], options)
    return {"megabits": options.megabits, "rows": rows, "ranks": rank_counts(options)}


def comparison_table(result: Mapping[str, Any]) -> str:
    formats = [name for name in result["rows"][0]["seconds"] if name != "gloo"]
    lines = []
    for row in result["rows"]:
        gloo, own = row["seconds"]["gloo"], [row["seconds"][name] for name in formats]
        cells = [f"{figure(seconds * 1e3)} ({ratio_text(gloo / seconds)})" for seconds in own]
        lines.append([row["hosts"], format_size(row["size"]), figure(gloo * 1e3), *cells])
    return (
        table(["Hosts x ranks", "Size", "Gloo", *formats], lines) + f"\n\n- Links carry {result['megabits']:,} Mbit/s."
    )
