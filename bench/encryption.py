"""Sets up jobs whose traffic is encrypted, and measures how much of a fast link they fill."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import median
from typing import Any

from bench.comparison import compare_sizes
from bench.libraries import TITLES, Libraries, on_shaped_hosts
from bench.page import table
from bench.process import Command
from bench.sizes import MIB, format_size
from bench.summary import Ratio

LINK_MEGABITS = 10_000
ENCRYPT = {"plait": "on", "clear": "off"}


def on_own_hosts(timer: Command, ranks: int) -> Command:
    """Only traffic between hosts is encrypted."""
    launcher, run, *rest = timer.words
    environment = {**timer.environment, "PLAIT_ENCRYPT": "on"}
    return replace(timer, words=[launcher, run, "--hosts", ranks, *rest], environment=environment)


def measure_on_link(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    options = libraries.options
    sizes = [size for size in options.sizes if size >= MIB]
    if "plait" not in options.contestants or ranks != 2 or not sizes:
        return None
    _, _, _, _, *program = libraries.timer("plait", ranks, cpus).words
    words = [*on_shaped_hosts("2x1", LINK_MEGABITS, 0), *program]
    commands = {name: Command(words, {"PLAIT_ENCRYPT": setting}, cpus) for name, setting in ENCRYPT.items()}
    return {"cases": compare_sizes(commands, ranks, "allreduce", sizes, options)}


def gigabits(case: Mapping[str, Any], name: str) -> float:
    """Each of two ranks sends as many bytes as the all-reduce has."""
    return float(case["size"] * 8e-9 / median(batch[0] for batch in case["batches"][name]))


def link_ratios(result: Mapping[str, Any]) -> list[Ratio]:
    return [
        Ratio(gigabits(case, "plait") / gigabits(case, "clear"), size=format_size(case["size"]))
        for case in result["cases"]
    ]


def link_table(result: Mapping[str, Any]) -> str:
    rows = (
        [format_size(case["size"]), *(f"{gigabits(case, name):.2f}" for name in ENCRYPT)] for case in result["cases"]
    )
    return table(["Size", *(TITLES[name] for name in ENCRYPT)], rows) + "\n"
