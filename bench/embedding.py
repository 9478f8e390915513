"""Compares sharded embeddings with TorchRec, FBGEMM and PyTorch's own, and sets a rank's memory beside its shard."""

import contextlib
import dataclasses
import json
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from bench import BenchError
from bench.comparison_table import placement_line
from bench.embedding_shape import Shape, compared_shapes
from bench.job import Batch, Job, start_job
from bench.libraries import Libraries
from bench.medians import like_medians
from bench.page import figure, ratio_text, table
from bench.peers import install_torchrec
from bench.process import Command, progress, run
from bench.sizes import MIB
from bench.summary import Ratio

SPARE_BYTES = 2 << 30
LEAST_ROUNDS = 3
CASE_SECONDS = 0.3  # after which a shape's workload gets no further round
BATCH_SECONDS = 0.002  # of timed calls in a row, unless one takes longer
MOST_CALLS = 16
TITLES = {
    "plait": "plait",
    "plait_c": "plait in C",
    "torch": "torch.nn.EmbeddingBag",
    "fbgemm": "FBGEMM",
    "torchrec_table": "TorchRec by table",
    "torchrec_column": "TorchRec by column",
}
WORKLOADS = ["lookup", "step"]
# For the peers: huge pages, which plait asks for by itself, and a heap that keeps their temporaries' pages.
PEER_SETTINGS = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}


def require_memory(table_bytes: int) -> None:
    available = 1024 * int(re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[0])
    if table_bytes + SPARE_BYTES > available:
        needed = (table_bytes + SPARE_BYTES) / 1e9
        raise BenchError(f"the tables need {needed:.1f} GB, and {available / 1e9:.1f} GB are free: lower --rows")


def fitting_shape(rows: int) -> Shape:
    require_memory(Shape(rows=rows).bytes())
    return Shape(rows=rows)


def timer(libraries: Libraries, name: str, ranks: int, cpus: list[int]) -> Command:
    options = libraries.options
    c_library = libraries.plait_library("embedding_c.c") if name == "plait_c" else "unused"
    words: list[str | Path | int] = ["-m", "bench.ranks.torch_embedding", name, options.rows, c_library]
    command = libraries.torchrun([*words, libraries.harness()], ranks, cpus)
    if name == "plait":
        return command
    python = options.python
    if name.split("_")[0] in ("torchrec", "fbgemm"):
        prefix = options.peers / "torchrec"
        versions = install_torchrec(prefix, python)
        libraries.versions |= {"the peers' torch" if key == "torch" else key: own for key, own in versions.items()}
        python = str(prefix / "bin/python")
    return Command([python, *command.words[1:]], {**command.environment, **PEER_SETTINGS}, cpus)


def time_case(jobs: Mapping[str, Job], request: str, rounds: int, limit: float) -> dict[str, list[Batch]]:
    """The jobs take turns. The first call of each is not counted, and may have to make the tables."""

    def batch(job: Job, untimed: int, timed: int, seconds: float) -> Batch:
        try:
            return job.batch(request, 0, untimed, timed, seconds)
        except TimeoutError:
            raise job.process.failure(f"{job.name} took over {seconds:g} s for {request}") from None

    first = min(batch(job, 0, 1, 12 * limit).seconds for job in jobs.values())
    calls = max(1, min(MOST_CALLS, int(BATCH_SECONDS / first)))
    batches: dict[str, list[Batch]] = {name: [] for name in jobs}
    start = time.monotonic()
    for done in range(rounds):
        if done >= LEAST_ROUNDS and time.monotonic() - start > CASE_SECONDS:
            break
        for name, job in jobs.items():
            # Short calls would find their code and their buffers evicted by the other jobs.
            batches[name].append(batch(job, min(2, calls - 1), calls, limit))
    return batches


def compare(
    names: Sequence[str], workloads: Sequence[str], libraries: Libraries, ranks: int, cpus: list[int]
) -> dict[str, Any] | None:
    options = libraries.options
    if not (names := [name for name in names if name.split("_")[0] in options.contestants]):
        return None
    shapes = compared_shapes(options.rows)
    require_memory(len(names) * max(shape.bytes() for shape in shapes))
    commands = {name: timer(libraries, name, ranks, cpus) for name in names}
    cases = []
    with contextlib.ExitStack() as stack:
        jobs = {name: stack.enter_context(start_job(TITLES[name], commands[name], ranks)) for name in names}
        for number, shape in enumerate(shapes):
            progress(f"  {shape_words(shape)}")
            for workload in workloads:
                batches = time_case(jobs, f"{workload}:{number}", options.rounds, options.limit)
                cases.append({"workload": workload, "shape": dataclasses.asdict(shape), "batches": batches})
    return {"cases": cases, "threshold": options.threshold}


def compare_sharded(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    return compare(["plait", "plait_c", "torchrec_table", "torchrec_column"], WORKLOADS, libraries, ranks, cpus)


def compare_alone(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    """These peers shard nothing, so --ranks leaves nothing to measure."""
    return compare(["plait", "plait_c", "fbgemm", "torch"], ["lookup"], libraries, ranks, cpus) if ranks == 1 else None


def shape_words(shape: Shape) -> str:
    return f"{shape.tables} tables {shape.width} wide, {shape.bags:,} bags of {shape.bag_size}"


def shape_line(result: Mapping[str, Any]) -> str:
    shape = Shape(**result["shape"])
    return (
        f"- {shape.tables} float32 tables of {shape.rows:,} rows and {shape.width} columns, with Adagrad. A rank's "
        f"batch has {shape.bags:,} bags of about {shape.bag_size} ids for each table, by Zipf's law with the exponent "
        f"{shape.exponent}."
    )


def case_times(batches: Mapping[str, Sequence[Sequence[float]]], threshold: float) -> dict[str, float]:
    """Medians of the batches with a like placement, averaged if both were seen; without one, those of all batches."""
    if alike := like_medians(batches, threshold):
        return {name: geometric_mean(times[name] for times in alike.values()) for name in batches}
    return {name: median(seconds for seconds, *_ in own) for name, own in batches.items()}


def ratios(result: Mapping[str, Any], workload: str) -> list[Ratio]:
    """Of plait's PyTorch module."""
    found = []
    for case in result["cases"]:
        times = case_times(case["batches"], result["threshold"])
        peers = [seconds for name, seconds in times.items() if not name.startswith("plait")]
        if case["workload"] == workload and peers and "plait" in times:
            found.append(Ratio(min(peers) / times["plait"], size=shape_words(Shape(**case["shape"]))))
    return found


def comparison_table(result: Mapping[str, Any]) -> str:
    rows: dict[Shape, dict[str, str]] = {}
    for case in result["cases"]:
        shape, workload = Shape(**case["shape"]), case["workload"]
        times = case_times(case["batches"], result["threshold"])
        sizes = {"Tables": shape.tables, "Width": shape.width, "Bags": shape.bags, "Ids a bag": shape.bag_size}
        row = rows.setdefault(shape, {title: f"{size:,}" for title, size in sizes.items()})
        peers = [seconds for name, seconds in times.items() if not name.startswith("plait")]
        if "plait" in times:
            row[f"{workload.title()}: plait"] = figure(times["plait"] * 1e6)
        if peers:
            row[f"{workload.title()}: peer"] = figure(min(peers) * 1e6)
        for name, column in ("plait", "ratio"), ("plait_c", "ratio in C"):
            if peers and name in times:
                row[f"{workload.title()}: {column}"] = ratio_text(min(peers) / times[name])
    lines = [table(list(next(iter(rows.values()))), [list(row.values()) for row in rows.values()]), ""]
    if names := [TITLES[name] for name in result["cases"][0]["batches"] if not name.startswith("plait")]:
        lines.append(f"- A ratio is the time of the faster peer, {' or '.join(names)}, over plait's.")
    shape = next(iter(rows))
    lines.append(f"- The float32 weights take {figure(shape.bytes() / 2e6)} MB, and Adagrad's state as much again.")
    return "\n".join(
        [*lines, placement_line(result["cases"], result["threshold"])] if len(result["cpus"]) > 1 else lines
    )


def measure_memory(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    """Also with far fewer rows, to show what grows with the tables."""
    options = libraries.options
    if "plait" not in options.contestants:
        return None
    shape = fitting_shape(options.rows)
    words: list[str | Path | int] = [libraries.command(), "bench", "embedding", "--json", "--ranks", ranks]
    words += [
        "--tables",
        shape.tables,
        "--width",
        shape.width,
        "--batch-size",
        shape.bags,
        "--zipf",
        str(shape.exponent),
    ]
    # The build folder is on a disk, which the folder for temporary files may not be.
    words += ["--bag-size", shape.bag_size, "--checkpoint", options.build]
    runs = [
        json.loads(run(Command([*words, "--rows", rows], cpus=cpus))) for rows in (-(-shape.rows // 10), shape.rows)
    ]
    return {"runs": runs, "shape": dataclasses.asdict(shape)}


def memory_table(result: Mapping[str, Any]) -> str:
    rows = []
    for document in result["runs"]:
        (own,) = document["results"]
        peaks = "peak_in_steps", "peak_in_save", "peak_in_restore"
        sizes = [max(shard["bytes"] for shard in own["shards"])]
        sizes += [max(shard[peak] - shard["bytes"] for shard in own["shards"]) for peak in peaks]
        seconds = [figure(own[call] / 1e6) for call in ("save_us", "restore_us")]
        ratios = [
            ratio_text(own["save_us"] / own["plain_write_us"]),
            ratio_text(own["restore_us"] / own["cold_read_us"]),
        ]
        rows.append([f"{document['num_embs']:,}", *(figure(size / MIB) for size in sizes), *seconds, *ratios])
    header = ["Rows", "Shard and state", "More in steps", "In a save", "In a restore", "Save, s", "Restore, s"]
    header += ["Save over a plain write", "Restore over a cold read"]
    return (
        f"{table(header, rows)}\n\n{shape_line(result)}\n"
        "- From `plait bench embedding`: the peak of resident memory so far, less that before the embedding was made "
        "and less the shard, on the rank where that is most. The kernel's cache of the files does not count."
    )
