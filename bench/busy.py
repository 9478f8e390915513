"""Times the smallest all-reduce on a machine whose CPUs are kept busy by other processes."""

import random
from collections.abc import Mapping
from dataclasses import replace
from statistics import median
from typing import Any

from bench.libraries import TITLES, Libraries
from bench.page import figure, table
from bench.peers import PEERS
from bench.process import Command, progress, run
from bench.summary import Ratio

ROUNDS_PER_RUN = 3  # a run takes as long as several of the other suites' batches


def beside_spinners(command: Command, count: int) -> Command:
    """They are in the job's session, as a data loader is. Linux may give each session its own share of the CPUs."""
    spinners = 'while :; do :; done & spinners="$spinners $!"; ' * count
    return replace(
        command, words=["sh", "-c", f'{spinners}trap "kill $spinners; wait" EXIT; "$@"', "sh", *command.words]
    )


def measure_busy(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    options = libraries.options
    if "plait" not in options.contestants:
        return None
    names = [name for name in options.contestants if name == "plait" or name in PEERS]
    commands = {TITLES[name]: libraries.timer(name, ranks, cpus, main="back_to_back.c") for name in names}
    times: dict[str, list[float]] = {title: [] for title in commands}
    for number in range(max(1, options.rounds // ROUNDS_PER_RUN)):
        progress(f"  run {number + 1}")
        for title in random.sample(list(commands), len(commands)):
            output = run(beside_spinners(commands[title], len(cpus)), 4 * options.limit)
            times[title].append(float(output.split()[-1]))
    return {"microseconds": times, "busy": len(cpus)}


def busy_ratios(result: Mapping[str, Any]) -> list[Ratio]:
    medians = {title: median(times) for title, times in result["microseconds"].items()}
    own = medians.pop("plait")
    return [Ratio(min(medians.values()) / own)] if medians else []


def busy_table(result: Mapping[str, Any]) -> str:
    runs = result["microseconds"]
    rows = [
        ["Median run", *(figure(median(times)) for times in runs.values())],
        ["Slowest run", *(figure(max(times)) for times in runs.values())],
    ]
    return (
        table(["", *runs], rows)
        + f"\n\n- Beside {result['busy']} processes that spin. A run is the mean of calls made back to back."
    )
