"""Sets up the comparisons that time one all-reduce over a range of sizes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bench import encryption, fabric
from bench.comparison import compare_sizes
from bench.libraries import Libraries
from bench.loopback import OVER_TCP, tcp_timer
from bench.options import Options
from bench.peers import PEERS
from bench.process import Command
from bench.sizes import MIB

CROWDED_RANKS = (3, 8, 16)
CROWDED_BYTES = 1024 * MIB  # of all ranks' inputs; five libraries hold twice that each


def compare(commands: Mapping[str, Command], ranks: int, options: Options) -> dict[str, Any] | None:
    if not commands:
        return None
    cases = compare_sizes(commands, ranks, "allreduce", options.sizes, options)
    return {"threshold": options.threshold, "limit": options.limit, "names": list(commands), "cases": cases}


def compare_mpi(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    return compare(libraries.timers(ranks, cpus), ranks, libraries.options)


def compare_crowded(libraries: Libraries, _: int, cpus: list[int]) -> dict[str, Any] | None:
    options = libraries.options
    names = [name for name in options.contestants if name == "plait" or name in PEERS]
    if "plait" not in names:
        return None
    comparisons = {}
    for ranks in [options.ranks] if options.ranks else CROWDED_RANKS:
        commands = {name: libraries.timer(name, ranks, cpus) for name in names}
        sizes = [size for size in options.sizes if size <= CROWDED_BYTES // ranks]
        comparisons[str(ranks)] = compare_sizes(commands, ranks, "allreduce", sizes, options)
    return {"threshold": options.threshold, "comparisons": comparisons}


def compare_gloo(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    options = libraries.options
    return compare({name: libraries.torch_timer(name, ranks, cpus) for name in options.backends()}, ranks, options)


def compare_encrypted(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    options = libraries.options
    if "plait" not in options.contestants:
        return None
    commands = {name: tcp_timer(libraries, name, ranks, cpus) for name in options.contestants if name in OVER_TCP}
    commands["plait"] = encryption.on_own_hosts(commands["plait"], ranks)
    return compare(commands, ranks, options)


def compare_fabric(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    options = libraries.options
    names = [name for name in options.contestants if name in fabric.OVER_FABRIC]
    return compare({name: fabric.fabric_timer(libraries, name, ranks, cpus) for name in names}, ranks, options)


def compare_subslice(
    shape: str, ranges: str, hosts: int, libraries: Libraries, ranks: int, cpus: list[int]
) -> dict[str, Any] | None:
    """The subslice is half of a mesh whose shape has a place for the number of ranks."""
    if "plait" not in libraries.options.contestants:
        return None
    whole = libraries.timer("plait", ranks, cpus)
    launcher, run, _, _, *program = whole.words
    words = [launcher, run, "--topology", shape.format(ranks), "--hosts", hosts, "--bind", "none", *program]
    commands = {
        "plait": replace(whole, words=words, environment={"BENCH_SUBSLICE": ranges}),
        "whole": replace(whole, words=[launcher, run, "-n", ranks, "--bind", "none", *program]),
    }
    return compare(commands, ranks, libraries.options)
