"""JAX's collectives on plait and on Gloo."""

from collections.abc import Mapping
from typing import Any

from bench.comparison import run_cases, start_jobs
from bench.comparison_table import grid_ratios, grid_table
from bench.libraries import Libraries
from bench.process import Command, run
from bench.summary import Ratio

# The names in jax.lax, by those of --calls.
CALLS = {
    "allreduce": "psum",
    "reduce_scatter": "psum_scatter",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "exchange": "ppermute",
}


def compare(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    options = libraries.options
    calls = [CALLS[name] for name in options.calls if name in CALLS]
    if len(options.backends()) < 2 or not calls:
        return None
    query = "from importlib.metadata import version; print(version('jax'))"
    libraries.versions["jax"] = run(Command([options.python, "-c", query])).strip()
    launcher, harness, timer = libraries.command(), libraries.harness(), "bench.ranks.jax_timer"
    commands = {
        name: Command([launcher, "run", "-n", ranks, options.python, "-m", timer, name, harness], cpus=cpus)
        for name in options.backends()
    }
    with start_jobs(commands, ranks) as jobs:
        comparisons = {call: run_cases(jobs, call, options.sizes, options) for call in calls}
    return {"threshold": options.threshold, "comparisons": comparisons}


def ratios(result: Mapping[str, Any]) -> list[Ratio]:
    return grid_ratios(result, "`{}`".format)


def time_table(result: Mapping[str, Any]) -> str:
    return grid_table(result, "`{}`".format)
