"""plait bench replay on the profiler's events for NCCL, which need a GPU to record. These are made with the fields that
PyTorch's ProcessGroupNCCL.cpp and profiler/util.cpp give them."""

import json

import pytest
from test_replay import replay, totals
from test_replay_errors import refusal

WORLD = {"Process Group Name": "0", "Global rank start": 0, "Global rank stride": 1, "Group size": 3}
ENDS = {"Process Group Name": "1", "Global rank start": 0, "Global rank stride": 2, "Group size": 2}


def event(name, start, duration, args, category="cpu_op", thread=1):
    return {"ph": "X", "cat": category, "name": name, "tid": thread, "ts": start, "dur": duration, "args": args}


def record(start, name, given=0, taken=0, group=WORLD, duration=4, thread=1, **more):
    counts = {"In msg nelems": given, "Out msg nelems": taken, "In split size": "[]", "Out split size": "[]"}
    args = {"Collective name": name, "dtype": "BFloat16"} | counts | group | more
    return event("record_param_comms", start, duration, args, thread=thread)


def call(start, operator, name, *arguments, thread=1, **more):
    inner = record(start + 1, name, *arguments, thread=thread, **more)
    return [
        event(f"c10d::{operator}", start, 6, {}, thread=thread),
        inner,
        event(f"nccl:{name}", start + 2, 1, {}, "user_annotation", thread),
        event("ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)", start + 3, 50, inner["args"], "kernel", 20),
        event("record_param_comms", start + 3, 50, inner["args"], "gpu_user_annotation", 20),
    ]


def wait(start, **more):
    return record(start, "wait", group={"Process Group Name": "0", "Group size": 1}, **more)


def write(folder, events_of, size=3):
    for rank in range(size):
        job = {"backend": "nccl", "rank": rank, "world_size": size}
        document = {"traceEvents": list(events_of(rank))[::-1], "distributedInfo": job}
        (folder / f"node_{900 - rank}.17{900 - rank}.pt.trace.json").write_text(json.dumps(document))
    return folder


def test_each_call_counts_once_in_the_order_of_time(tmp_path):
    def events(rank):
        yield event("c10d::symmetric_memory::barrier_kernel()", 0, 1, {}, "kernel", 7)
        yield event('aten::copy_ "}', 0, 900, {"Input Dims": [[2]]})
        yield record(5, "init")
        yield from call(10, "allreduce_", "allreduce", 10, 10, thread=2 + rank)
        yield from call(12, "broadcast_", "broadcast", 3, 3, Rank=2)
        yield wait(20)
        yield from call(30, "allgather_", "all_gather", rank + 1, 3 * (rank + 1))
        yield from call(40, "gather_", "gather", 2, 6, Rank=1)
        splits = {"In split size": "[1, 2, 3]", "Out split size": str([rank + 1] * 3)}
        yield from call(50, "alltoall_base_", "all_to_allv", 24, 12 * (rank + 1), **splits)
        if rank != 1:
            yield from call(60, "_reduce_scatter_base_", "_reduce_scatter_base", 8, 4, ENDS)
            name = "send" if rank else "recv"
            yield from call(70, name, name, 9, 9, ENDS, Rank=0 if rank else 1)
        yield from call(80, "barrier", "barrier")
        yield record(82, "allreduce", 1, 1, duration=2)

    assert totals(replay(write(tmp_path, events), 3)) == {
        "allreduce": (1, 20),
        "broadcast": (1, 6),
        "allgather": (1, 12),
        "gather": (1, 12),
        "alltoall": (1, 72),
        "reduce_scatter": (1, 16),
        "send": (1, 18),
        "recv": (1, 18),
        "barrier": (1, 0),
    }


def test_a_wait_is_for_the_later_of_a_message_and_a_collective_with_its_number(tmp_path):
    def events(rank, waits):
        pair = WORLD | {"Group size": 2}
        yield from call(10, "recv_", "recv", 1, 1, pair, Rank=1 - rank, Seq=1)
        yield from call(20, "allreduce_", "allreduce", 1, 1, pair, Seq=1)
        yield from (wait(30 + 5 * each, Seq=1) for each in range(waits))
        yield from call(40, "send", "send", 1, 1, pair, Rank=1 - rank, Seq=2)

    assert totals(replay(write(tmp_path, lambda rank: events(rank, 1), 2), 2))["send"] == (1, 2)
    assert "rank 0 waits for rank 1 in recv" in refusal(write(tmp_path, lambda rank: events(rank, 2), 2))


@pytest.mark.parametrize("kind", [bool, int])
def test_a_blocking_call_is_told_by_a_truth_value_or_by_a_number(tmp_path, kind):
    def events(rank, asynchronous):
        fields = WORLD | {"Group size": 2, "Rank": 1 - rank, "Is asynchronized op": kind(asynchronous)}
        return [record(10, "recv", 1, 1, fields), record(20, "send", 1, 1, fields)]

    assert totals(replay(write(tmp_path, lambda rank: events(rank, True), 2), 2))["send"] == (1, 2)
    assert "would deadlock" in refusal(write(tmp_path, lambda rank: events(rank, False), 2))


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ([record(0, "all_to_allv", 9, 9, **{"In split size": "[1, ..., 1]"})], "has not kept all splits"),
        ([record(0, "allreduce", dtype="QInt8")], '"QInt8" is no known dtype'),
        ([record(0, "send", 1, 1)], "the trace lacks the peer of this send"),
        ([record("0", "barrier")], "ts and dur must be numbers"),
        ([event("c10d::allsum_", 0, 1, {})], "c10d::allsum_ is no call"),
        (
            [event("c10d::allreduce_", 0, 1, {"Input type": ["TensorList"], "Input Dims": [[[4]]]})],
            "no rank's trace gives the type of this allreduce",
        ),
    ],
)
def test_what_the_profiler_has_left_out_is_not_guessed(tmp_path, events, words):
    error = refusal(write(tmp_path, lambda _: events), 3)
    assert ".pt.trace.json, event 1: " in error
    assert words in error
