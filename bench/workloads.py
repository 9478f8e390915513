"""Compares PyTorch's workloads on plait, on Gloo, and on a backend that does nothing."""

import random
from collections.abc import Mapping
from typing import Any, NamedTuple

from bench.comparison import start_jobs
from bench.job import Batch, Job
from bench.libraries import TITLES, Libraries
from bench.medians import ENOUGH_BATCHES, like_medians, worst_placement
from bench.options import Options
from bench.page import figure, ratio_text, table
from bench.process import progress
from bench.summary import Ratio

WARM_CALLS = 2  # DDP rebuilds its buckets in the second step
SET_UP_LIMIT = 300


class Workload(NamedTuple):
    title: str
    calls: int  # in a batch


WORKLOADS = {
    "decode": Workload("Decoding a token", 16),
    "fsdp": Workload("FSDP2 step", 1),
    "ddp": Workload("DDP step", 1),
}


def take_turns(jobs: Mapping[str, Job], workload: str, options: Options) -> dict[str, list[Batch]]:
    """Goes on for up to three times the rounds while the libraries have no placement in common."""
    calls = WORKLOADS[workload].calls
    batches: dict[str, list[Batch]] = {name: [] for name in jobs}

    def batch(job: Job, untimed: int, limit: float) -> Batch:
        try:
            return job.batch(workload, 0, untimed, calls, limit)
        except TimeoutError:
            raise job.process.failure(f"{job.name} took over {limit:g} s for a batch of {workload}") from None

    for job in jobs.values():
        batch(job, WARM_CALLS, SET_UP_LIMIT)
    for done in range(1, max(options.rounds, ENOUGH_BATCHES) * 3 + 1):
        for name in random.sample(list(jobs), len(jobs)):
            batches[name].append(batch(jobs[name], calls // 4, options.limit))
        if done >= options.rounds and like_medians(batches, options.threshold):
            break
    return batches


def compare_workloads(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    options = libraries.options
    if not (names := options.backends()):
        return None
    if "free" in options.contestants:
        names.append("free")
    cases = []
    commands = {name: libraries.torch_workloads(name, ranks, cpus) for name in names}
    with start_jobs(commands, ranks) as jobs:
        for workload in WORKLOADS:
            progress(f"  {workload}")
            cases.append({"workload": workload, "batches": take_turns(jobs, workload, options)})
    return {"cases": cases, "threshold": options.threshold}


def workload_ratios(result: Mapping[str, Any]) -> list[Ratio]:
    ratios = []
    for case in result["cases"]:
        batches = {name: own for name, own in case["batches"].items() if name != "free"}
        if (timing := worst_placement({"batches": batches}, result["threshold"])) and timing.ratio:
            ratios.append(Ratio(timing.ratio, WORKLOADS[case["workload"]].title))
    return ratios


def workload_table(result: Mapping[str, Any]) -> str:
    rows, notes = [], []
    for case in result["cases"]:
        title = WORKLOADS[case["workload"]].title
        medians = like_medians(case["batches"], result["threshold"])
        if not medians:
            notes.append(f"- {title}: left out, since no placement held for enough batches of all libraries.")
        for where, times in medians.items():
            row = {"": title, "Cores": where} | {TITLES[name]: figure(time * 1e3) for name, time in times.items()}
            if {"plait", "gloo"} <= times.keys():
                row["Ratio"] = ratio_text(times["gloo"] / times["plait"])
            rows.append(row)
    lines = [table(list(rows[0]), [list(row.values()) for row in rows]), ""] if rows else []
    return "\n".join([*lines, *notes])
