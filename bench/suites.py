"""The table of suites: what each measures, with which defaults, and how it is summed up."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from bench import (
    allreduce,
    calls,
    cuda,
    embedding,
    encryption,
    fabric,
    footprint,
    jax_calls,
    links,
    overlap,
    python_calls,
    torch_calls,
    wire_formats,
)
from bench.busy import busy_ratios, busy_table, measure_busy
from bench.comparison_table import comparison_ratios, comparison_table, grid_ratios, grid_table
from bench.dips import dip_table, measure_dips
from bench.growth import growth_table, measure_growth, measure_rounds, rounds_table
from bench.libraries import Libraries
from bench.narrow_types import compare_types, types_table
from bench.options import BASIC_CALLS, MPI_CALLS, Options
from bench.priority import measure_priority, priority_ratios, priority_table
from bench.recovery import measure_recovery, recovery_table
from bench.scaling import measure_scaling, scaling_ratios, scaling_table
from bench.sizes import KIB, MIB
from bench.startup import measure_startup, startup_table
from bench.summary import Comparison
from bench.torch_call_titles import TORCH_CALLS
from bench.workloads import compare_workloads, workload_ratios, workload_table

Result = dict[str, Any]

SIX_SIZES = [8, 256, 4 * KIB, 64 * KIB, MIB, 16 * MIB]
NINE_SIZES = sorted([*SIX_SIZES, 16 * KIB, 256 * KIB, 4 * MIB])


@dataclass(frozen=True)
class Suite:
    title: str
    # Takes the rank count and the CPUs, and gives None if the flags leave nothing to measure.
    measure: Callable[[Libraries, int, list[int]], Result | None]
    render: Callable[[Mapping[str, Any]], str] = comparison_table
    comparisons: Sequence[Comparison] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for the flags that are not given
    is_brief: bool = False  # the page gets only its summary
    ranks: int = 2
    cpus: int | None = None  # cpus_per_rank for each rank by default
    cpus_per_rank: int = 1

    def layout(self, options: Options) -> tuple[int, list[int]]:
        ranks = options.ranks or self.ranks
        return ranks, (options.cpus or sorted(os.sched_getaffinity(0))[: self.cpus])[: ranks * self.cpus_per_rank]


# These write docs/performance.md. The most important come first, and all must fit in half an hour on two cores.
PAGE_SUITES = {
    "allreduce": Suite(
        "All-reduce, µs",
        allreduce.compare_mpi,
        comparisons=[Comparison("All-reduce", "MPI", comparison_ratios, in_readme=True)],
        defaults={"sizes": [*NINE_SIZES, 128 * MIB]},
    ),
    "calls": Suite(
        "Every call, as ratios",
        partial(calls.compare_on_host, BASIC_CALLS),
        calls.ratio_table,
        [Comparison("Every collective and message", "MPI", calls.ratios, in_readme=True)],
        {"sizes": SIX_SIZES, "rounds": 7},
    ),
    "torch": Suite(
        "`dist.all_reduce`, µs",
        allreduce.compare_gloo,
        comparisons=[Comparison("`dist.all_reduce`", "Gloo", comparison_ratios)],
        defaults={"sizes": [8, 4 * KIB, MIB, 16 * MIB, 128 * MIB], "rounds": 9},
    ),
    "torch_calls": Suite(
        "Every call of `torch.distributed`, µs",
        partial(torch_calls.compare, "gloo", list(TORCH_CALLS)),
        torch_calls.gloo_table,
        [
            Comparison(
                "PyTorch's calls on tensors", "Gloo", partial(torch_calls.gloo_ratios, on_objects=False), in_readme=True
            ),
            Comparison(
                "PyTorch's calls on objects", "Gloo", partial(torch_calls.gloo_ratios, on_objects=True), in_readme=True
            ),
        ],
        {"sizes": [400, 300_000, 24_000_000], "rounds": 3},
        is_brief=True,
    ),
    "torch_steps": Suite(
        "A GPT of 34 million parameters, ms",
        compare_workloads,
        workload_table,
        [Comparison("Training and decoding a GPT", "Gloo", workload_ratios, in_readme=True)],
        {"rounds": 7},
    ),
    "calls_tcp": Suite(
        "Every call over loopback TCP, as ratios",
        partial(calls.compare_over_tcp, BASIC_CALLS),
        calls.ratio_table,
        [Comparison("Every call over loopback TCP", "Open MPI", calls.ratios, in_readme=True)],
        {"sizes": NINE_SIZES, "rounds": 7},
        is_brief=True,
    ),
    "encrypted": Suite(
        "All-reduce over loopback TCP, encrypted by plait alone, µs",
        allreduce.compare_encrypted,
        comparisons=[Comparison("Encrypted all-reduce", "unencrypted Open MPI", comparison_ratios, in_readme=True)],
        defaults={"sizes": SIX_SIZES, "rounds": 9},
        is_brief=True,
    ),
    "crowded": Suite(
        "All-reduce with ranks that share cores, µs",
        allreduce.compare_crowded,
        partial(grid_table, title="{} ranks".format),
        [
            Comparison(
                "All-reduce with more ranks than cores",
                "MPI",
                partial(grid_ratios, title="{} ranks".format),
                in_readme=True,
            )
        ],
        {"sizes": SIX_SIZES, "rounds": 5},
        ranks=max(allreduce.CROWDED_RANKS),
        cpus=2,
    ),
    "busy": Suite(
        "All-reduce of 8 B on a busy machine, µs",
        measure_busy,
        busy_table,
        [Comparison("All-reduce on a busy machine", "MPI", busy_ratios)],
        is_brief=True,
        ranks=4,
        cpus=2,
    ),
    "links": Suite(
        "Every collective between hosts, ms",
        links.compare,
        links.link_table,
        [Comparison("Collectives on slow links", "Gloo", links.link_ratios, in_readme=True)],
        {"sizes": [8 * MIB], "hosts": ["4x1", "4x2"], "delays": [1], "rounds": 3},
        ranks=8,
    ),
    "death": Suite("Recovery from a death, ms", measure_recovery, recovery_table, defaults={"rounds": 8}, ranks=4),
    "growth": Suite(
        "The first result of a grown group, ms", measure_growth, growth_table, defaults={"rounds": 5}, ranks=8
    ),
    "memory": Suite(
        "Memory of the library, MiB a rank",
        footprint.measure_memory,
        footprint.memory_table,
        defaults={"sizes": [8, 64 * KIB, MIB, 128 * MIB]},
        ranks=8,
    ),
    "waiting": Suite("CPU use of a rank that waits", footprint.measure_waiting, footprint.waiting_table),
    "python": Suite(
        "Every call on NumPy arrays, as ratios",
        python_calls.compare_on_arrays,
        calls.ratio_table,
        [Comparison("Python's calls on arrays", "mpi4py", calls.ratios, in_readme=True)],
        {"sizes": SIX_SIZES, "rounds": 5},
        is_brief=True,
    ),
    "jax": Suite(
        "JAX's collectives, µs",
        jax_calls.compare,
        jax_calls.time_table,
        [Comparison("JAX's collectives", "Gloo", jax_calls.ratios, in_readme=True)],
        {"sizes": [8, KIB, 64 * KIB, MIB, 16 * MIB], "rounds": 5},
        is_brief=True,
    ),
    "embedding": Suite(
        "Sharded embeddings, µs",
        embedding.compare_sharded,
        embedding.comparison_table,
        [
            Comparison(
                "Sharded embeddings: lookups", "TorchRec", partial(embedding.ratios, workload="lookup"), in_readme=True
            ),
            Comparison(
                "Sharded embeddings: training", "TorchRec", partial(embedding.ratios, workload="step"), in_readme=True
            ),
        ],
        is_brief=True,
    ),
    "embedding_alone": Suite(
        "Embedding lookups on one thread, µs",
        embedding.compare_alone,
        embedding.comparison_table,
        [Comparison("Lookups on one thread", "FBGEMM or `EmbeddingBag`", partial(embedding.ratios, workload="lookup"))],
        is_brief=True,
        ranks=1,
    ),
    "mpi_calls": Suite(
        "Calls for MPI programs, as ratios",
        partial(calls.compare_on_host, MPI_CALLS),
        calls.ratio_table,
        [Comparison("Calls for MPI programs", "MPI", calls.ratios)],
        {"sizes": SIX_SIZES, "rounds": 5},
        is_brief=True,
    ),
    "encrypted_link": Suite(
        "All-reduce on a link of 10 Gbit/s, Gbit/s each way",
        encryption.measure_on_link,
        encryption.link_table,
        [Comparison("Encrypted all-reduce at 10 Gbit/s", "unencrypted plait", encryption.link_ratios)],
        {"sizes": [MIB, 16 * MIB, 128 * MIB], "rounds": 7},
        is_brief=True,
    ),
    "fabric": Suite(
        "All-reduce over libfabric's tcp provider, µs",
        allreduce.compare_fabric,
        comparisons=[Comparison("All-reduce over libfabric", "Open MPI or MPICH", comparison_ratios)],
        defaults={"sizes": NINE_SIZES, "rounds": 7},
        is_brief=True,
    ),
    "wire": Suite(
        "`dist.all_reduce` of float32 with a wire format, ms",
        wire_formats.compare,
        wire_formats.comparison_table,
        defaults={"sizes": [8 * MIB], "hosts": ["2x1", "4x2"], "rounds": 3},
        ranks=8,
    ),
    "priority": Suite(
        "An urgent `dist.all_reduce` beside large asynchronous ones",
        partial(measure_priority, "async"),
        priority_table,
        [Comparison("The urgent call's p99", "Gloo", priority_ratios)],
        {"rounds": 5},
        is_brief=True,
    ),
    "mpi_calls_tcp": Suite(
        "Calls for MPI programs over loopback TCP, as ratios",
        partial(calls.compare_over_tcp, MPI_CALLS),
        calls.ratio_table,
        [Comparison("Calls for MPI programs over TCP", "Open MPI", calls.ratios)],
        {"sizes": SIX_SIZES, "rounds": 5},
        is_brief=True,
    ),
    "python_objects": Suite(
        "Every call on pickled objects, as ratios",
        python_calls.compare_on_objects,
        calls.ratio_table,
        [Comparison("Python's calls on objects", "mpi4py", calls.ratios)],
        {"sizes": SIX_SIZES, "rounds": 5},
        is_brief=True,
    ),
    "fabric_ping_pong": Suite(
        "Round trip over libfabric's tcp provider, µs",
        fabric.measure_ping_pong,
        fabric.ping_pong_table,
        [Comparison("Round trips over libfabric", "`fi_pingpong`", fabric.ping_pong_ratios)],
        {"sizes": NINE_SIZES, "rounds": 5},
        is_brief=True,
    ),
}

# These only print. They are for work on one part of the library, or need a GPU.
OTHER_SUITES = {
    "types": Suite("All-reduce of the same bytes in three types, µs", compare_types, types_table),
    "cliffs": Suite("Dips in speed between sizes and kinds of buffer", measure_dips, dip_table, ranks=16, cpus=2),
    "subslice": Suite(
        "All-reduce on a column of a mesh on one host, µs", partial(allreduce.compare_subslice, "{}x2", ":,1", 1)
    ),
    "subslice_hosts": Suite(
        "All-reduce on a row of a mesh on two hosts, µs", partial(allreduce.compare_subslice, "2x{}", "1", 2)
    ),
    "overlap": Suite("Large all-reduces together, ms", overlap.measure_overlap, overlap.overlap_table),
    "hidden": Suite("Communication hidden on a slow link, ms", overlap.measure_hidden, overlap.hidden_table),
    "priority_blocking": Suite(
        "An urgent `dist.all_reduce` beside large blocking ones", partial(measure_priority, "blocking"), priority_table
    ),
    "torch_free": Suite(
        "Small calls against a backend that does nothing, µs",
        partial(torch_calls.compare, "free", torch_calls.FREE_CALLS),
        torch_calls.free_table,
        defaults={"sizes": [400]},
    ),
    "scaling": Suite(
        "Very many messages, groups or callbacks",
        measure_scaling,
        scaling_table,
        [Comparison("Large counts", "linear growth", scaling_ratios)],
        ranks=3,
    ),
    "startup": Suite("Start-up, ms", measure_startup, startup_table, ranks=64),
    "growth_rounds": Suite("Rounds of death, shrink and grow", measure_rounds, rounds_table, ranks=4),
    "embedding_memory": Suite("Memory of embeddings, MiB a rank", embedding.measure_memory, embedding.memory_table),
    "cuda": Suite("`dist.all_reduce` on one GPU, µs", cuda.compare_paths, cuda.comparison_table, cpus_per_rank=4),
    "cuda_four": Suite(
        "`dist.all_reduce` on one GPU, µs", cuda.compare_paths, cuda.comparison_table, ranks=4, cpus_per_rank=4
    ),
    "cuda_nccl": Suite(
        "`dist.all_reduce` with a GPU for each rank, µs", cuda.compare_nccl, cuda.nccl_table, cpus_per_rank=4
    ),
    "cuda_kernels": Suite("CUDA kernels against a copy, GB/s", cuda.measure_kernels, cuda.kernel_table, ranks=1),
    "cuda_waiting": Suite(
        "An all-reduce of 8 B behind a long kernel", cuda.measure_waiting, cuda.waiting_table, ranks=1, cpus_per_rank=4
    ),
    "cuda_queueing": Suite("Time to queue a call, µs", cuda.measure_queueing, cuda.queueing_table, cpus_per_rank=4),
}

SUITES = PAGE_SUITES | OTHER_SUITES
