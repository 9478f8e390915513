"""Times how soon a group that has grown has its first result, and shows what rounds of that leave behind."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from bench import BenchError
from bench.footprint import read_readings
from bench.libraries import Libraries
from bench.page import figure, table
from bench.process import Command, progress
from bench.sizes import MIB

# Each of these is multiplied by --rounds.
TIMED_GROWS = 2
GROWS_IN_A_ROW = 67
# Long enough for the others to be waiting, and for a newcomer to be trying at its slowest rate.
LATE_MILLISECONDS = 80
DELAYS = {"the newcomer": (0, LATE_MILLISECONDS), "the members": (LATE_MILLISECONDS, 0)}

ROUND = "In each round a rank gets SIGKILL, the others shrink, and a new process from `plait run --respawn` joins."


def replace_ranks(
    libraries: Libraries, ranks: int, cpus: list[int], hosts: int, count: int, delays: tuple[int, int]
) -> list[Any]:
    launcher, run, *rest = libraries.plait(["growth.c", "harness.c"], [count, *delays], ranks, cpus).words
    readings = read_readings(Command([launcher, run, "--respawn", count, "--hosts", hosts, *rest], cpus=cpus))
    if len(readings) != count:
        raise BenchError(f"the job ended after {len(readings)} of {count} deaths")
    return readings


def measure_growth(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    if "plait" not in libraries.options.contestants:
        return None
    count, rows = TIMED_GROWS * libraries.options.rounds, []
    for links, hosts in ("Shared memory", 1), ("2 hosts", 2), ("A host a rank", ranks):
        progress(f"  {links}")
        for last, delays in DELAYS.items():
            readings = replace_ranks(libraries, ranks, cpus, hosts, count, delays)
            rows.append({"links": links, "last": last, "seconds": [reading["result"] for reading in readings]})
    return {"rows": rows}


def growth_table(result: Mapping[str, Any]) -> str:
    cells: dict[str, list[str]] = {}
    for row in result["rows"]:
        times = row["seconds"]
        cells.setdefault(row["links"], []).append(f"{figure(median(times) * 1e3)} ({figure(max(times) * 1e3)})")
    return (
        table(["Links", *(f"Last: {last}" for last in DELAYS)], ([links, *own] for links, own in cells.items()))
        + f"\n\n- {ROUND} The time runs from the last call to grow or join to the end of the first all-reduce: the "
        "median, and in brackets the slowest."
    )


def measure_rounds(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    if "plait" not in libraries.options.contestants:
        return None
    count, layouts = GROWS_IN_A_ROW * libraries.options.rounds, {}
    for links, hosts in ("Shared memory", 1), ("2 hosts", 2):
        progress(f"  {links}")
        layouts[links] = replace_ranks(libraries, ranks, cpus, hosts, count, (0, 0))
    return {"layouts": layouts}


def early_and_late(values: Sequence[float], unit: float) -> str:
    """The medians of the second tenth of the rounds, and of the last."""
    tenth = len(values) // 10
    return " → ".join(figure(median(part) / unit) for part in (values[tenth : 2 * tenth], values[-tenth:]))


def rounds_table(result: Mapping[str, Any]) -> str:
    rows = []
    for links, readings in result["layouts"].items():
        row = [links, str(len(readings)), early_and_late([reading["round"] for reading in readings], 1e-3)]
        for process in 0, 1:
            row.append(early_and_late([reading["memory"][process] for reading in readings], MIB))
            row.append(early_and_late([reading["descriptors"][process] for reading in readings], 1))
        rows.append(row)
    return (
        table(["Links", "Rounds", "A round, ms", "Rank 0: MiB", "descriptors", "Launcher: MiB", "descriptors"], rows)
        + f"\n\n- {ROUND} Each cell has the median of the second tenth of the rounds, and that of the "
        "last tenth. Memory is resident."
    )
