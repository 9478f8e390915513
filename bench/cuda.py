"""The suites that need a GPU: plait against Gloo and NCCL, the kernels against a copy, and the time to queue a call."""

import dataclasses
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any

from bench import BenchError
from bench.comparison import compare_sizes
from bench.libraries import SOURCES, TITLES, Libraries
from bench.page import figure, ratio_text, table
from bench.process import Command, run
from bench.sizes import MIB, format_size
from bench.summary import Ratio, summary_line

WAYS = ("direct", "staged")
LIMIT = 60
DEFAULT_SM_PERCENT = 25


def find_gpus(libraries: Libraries) -> int:
    """Gives their number, and notes the first GPU and its driver among the versions."""
    facts = json.loads(run(Command([libraries.options.build / "bin/plait", "info", "--json"])))
    if facts["cuda"]["error"]:
        raise BenchError(facts["cuda"]["error"])
    gpu = f"{facts['cuda']['devices'][0]['name']} with CUDA"
    libraries.versions |= {"plait": facts["version"], gpu: facts["cuda"]["driver"]}
    return len(facts["cuda"]["devices"])


def first_gpu(libraries: Libraries) -> dict[str, str]:
    """The environment that hides all other GPUs."""
    if "plait" not in libraries.versions:
        find_gpus(libraries)
    return {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}


def plait_json(libraries: Libraries, flags: str, way: str, cpus: list[int]) -> dict[str, Any]:
    """What `plait bench` reports of an all-reduce, with all ranks on one GPU."""
    bench = [str(libraries.options.build / "bin/plait"), "bench", "allreduce", "--device", "cuda", *flags.split()]
    with tempfile.NamedTemporaryFile("r", prefix="plait-bench-") as report:
        run(Command([*bench, "-J", report.name], {"PLAIT_DEVICE_WAY": way, **first_gpu(libraries)}, cpus), LIMIT)
        return dict(json.load(report))


def timer(libraries: Libraries, backend: str, ranks: int, cpus: list[int], **settings: str) -> Command:
    command = libraries.torchrun([SOURCES / "torch_cuda_timer.py", backend, libraries.harness()], ranks, cpus)
    return dataclasses.replace(command, environment={**command.environment, **settings})


def time_paths(libraries: Libraries, ranks: int, cpus: list[int], what: str, sizes: Sequence[int]) -> list[Any]:
    gpu = first_gpu(libraries)
    commands = {way: timer(libraries, "plait", ranks, cpus, PLAIT_DEVICE_WAY=way, **gpu) for way in WAYS}
    commands["gloo"] = timer(libraries, "gloo", ranks, cpus, **gpu)
    return compare_sizes(commands, ranks, what, sizes, libraries.options)


def medians(case: Mapping[str, Any]) -> dict[str, float]:
    return {name: median(batch[0] for batch in batches) for name, batches in case["batches"].items()}


def compare_paths(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    sizes = [size for size in libraries.options.sizes if size >= MIB]
    if not sizes:
        return None
    trial = plait_json(libraries, f"--ranks {ranks} -b 1M -e 1M -n 1 -w 0", "direct", cpus)
    refusal = None if trial["direct_calls"] else trial["direct_refusal"] or "no call took it"
    return {"refusal": refusal, "cases": time_paths(libraries, ranks, cpus, "allreduce", sizes)}


def time_cells(times: Mapping[str, float], names: Sequence[str]) -> list[str]:
    return [figure(times[name] * 1e6) if name in times else "dropped" for name in names]


def by_size(ratios: Mapping[int, float]) -> list[Ratio]:
    return [Ratio(ratio, size=format_size(size)) for size, ratio in ratios.items()]


def comparison_table(result: Mapping[str, Any]) -> str:
    times = {case["size"]: medians(case) for case in result["cases"]}
    ratios = {way: {size: t["gloo"] / t[way] for size, t in times.items() if {"gloo", way} <= t.keys()} for way in WAYS}
    names = [*WAYS, "gloo"]
    rows = (
        [
            format_size(size),
            *time_cells(own, names),
            *(ratio_text(ratios[way][size]) if size in ratios[way] else "" for way in WAYS),
        ]
        for size, own in times.items()
    )
    lines = [table(["Size", *(TITLES[name] for name in names), *(f"Ratio, {way}" for way in WAYS)], rows), ""]
    for way in WAYS:
        lines += summary_line(f"Ratio, the time of Gloo over that of the {way} way", by_size(ratios[way]))
    if result["refusal"]:
        lines.append(f"- **The direct way was refused,** so its column shows staged calls: {result['refusal']}.")
    return "\n".join(lines)


def compare_nccl(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any]:
    if (gpus := find_gpus(libraries)) < ranks:
        raise BenchError(f"NCCL needs a GPU for each of the {ranks} ranks, and there are {gpus}")
    commands = {backend: timer(libraries, backend, ranks, cpus) for backend in ("plait", "nccl")}
    return {"cases": compare_sizes(commands, ranks, "allreduce", libraries.options.sizes, libraries.options)}


def nccl_table(result: Mapping[str, Any]) -> str:
    times = {case["size"]: medians(case) for case in result["cases"]}
    ratios = {size: own["nccl"] / own["plait"] for size, own in times.items() if "nccl" in own}
    rows = (
        [format_size(size), *time_cells(own, ["plait", "nccl"]), ratio_text(ratios[size]) if size in ratios else ""]
        for size, own in times.items()
    )
    summary = summary_line("Ratio, the time of NCCL over that of plait", by_size(ratios))
    return "\n".join([table(["Size", "plait", "NCCL", "Ratio"], rows), "", *summary])


def measure_kernels(libraries: Libraries, _ranks: int, cpus: list[int]) -> dict[str, Any]:
    options = libraries.options
    program = options.build / "bin/kernel_cuda_bandwidth"
    if not program.exists():
        raise BenchError(f"{program} does not exist: build plait with nvcc and -DPLAIT_TESTS=ON")
    whole, bounded = (
        run(Command([program, options.sizes[-1], options.rounds, percent], first_gpu(libraries), cpus), LIMIT)
        for percent in (100, DEFAULT_SM_PERCENT)
    )
    pairs = zip(whole.splitlines(), bounded.splitlines(), strict=True)
    cases = [json.loads(one) | {"bounded": json.loads(other)["kernel"]} for one, other in pairs]
    return {"size": options.sizes[-1], "cases": cases}


def kernel_table(result: Mapping[str, Any]) -> str:
    rows = (
        [
            f"{case['op']} of {case['type']}" + (f", {case['shift']} B off alignment" if case["shift"] else ""),
            str(case["sources"]),
            *(figure(case[name] / 1e9) for name in ("kernel", "copy")),
            f"{case['kernel'] / case['copy']:.0%}",
            figure(case["bounded"] / 1e9),
        ]
        for case in result["cases"]
    )
    note = f"- Bytes read and written, with operands of {format_size(result['size'])}."
    titles = ["", "Sources", "Kernel", "Copy", "Share", f"Kernel on {DEFAULT_SM_PERCENT}% of the SMs"]
    return f"{table(titles, rows)}\n\n{note}"


def measure_waiting(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any]:
    command = libraries.torchrun([SOURCES / "torch_cuda_waiting.py", libraries.options.rounds], ranks, cpus)
    output = run(dataclasses.replace(command, environment={**command.environment, **first_gpu(libraries)}), LIMIT)
    return {"cases": [json.loads(line) for line in output.splitlines() if line.startswith("[")]}


def waiting_table(result: Mapping[str, Any]) -> str:
    rows = ([figure(kernel * 1e3), figure(call * 1e6), f"{cpu:.0%}"] for kernel, call, cpu in result["cases"])
    return table(["Behind a kernel of, ms", "The whole call, µs", "CPU meanwhile, of a core"], rows)


def queue_times(libraries: Libraries, ranks: int, cpus: list[int]) -> Iterator[tuple[str, str, float]]:
    """Yields a kind of call, a way and the seconds."""
    options = libraries.options
    for way in WAYS:
        for size in dict.fromkeys([min(MIB, options.sizes[-1]), options.sizes[-1]]):
            for blocking, kind in enumerate(["asynchronous", "on the current stream"]):
                flags = f"--ranks {ranks} -b {size} -e {size} -n {options.rounds} -w 2 -z {blocking} -C 1 -a 3"
                (row,) = plait_json(libraries, flags, way, cpus)["results"]
                yield f"C, {kind}, {format_size(size)}", way, row["in_place"]["time_us"] / 1e6
    (case,) = time_paths(libraries, ranks, cpus, "queue", [MIB])
    for name, seconds in medians(case).items():
        yield f"PyTorch, asynchronous, {format_size(MIB)}", name, seconds


def measure_queueing(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any]:
    calls: dict[str, dict[str, float]] = {}
    for kind, name, seconds in queue_times(libraries, ranks, cpus):
        calls.setdefault(kind, {})[name] = seconds
    return {"calls": calls}


def queueing_table(result: Mapping[str, Any]) -> str:
    names = [*WAYS, "gloo"]
    rows = (
        [kind, *(figure(times[name] * 1e6) if name in times else "" for name in names)]
        for kind, times in result["calls"].items()
    )
    return f"{table(['', *(TITLES[name] for name in names)], rows)}\n\n- The slowest rank's mean for an all-reduce."
