"""plait bench replay on traces that the installed PyTorch records, as the manual says to."""

import gzip
import json
import os
import re
from functools import partial

import pytest
import ranks
import torch
import torch._inductor.config  # the profiler imports this on first use, which would cost every rank seconds
import torch.distributed as dist
from command import REPOSITORY
from test_replay import replay, totals
from test_replay_chakra import converted
from test_replay_errors import refusal

PROFILER, OBSERVER = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/replay.md").read_text(), re.DOTALL)
WITHOUT_SHAPES = PROFILER.replace("record_shapes=True", "")
FOR_TENSORBOARD = """
from torch.profiler import profile, tensorboard_trace_handler
with profile(on_trace_ready=tensorboard_trace_handler("traces")):
    train_step()
"""
both_recorders = pytest.mark.parametrize("snippet", [PROFILER, OBSERVER], ids=["profiler", "observer"])


def record(folder, backend, size, prepare_step, snippet=OBSERVER):
    """prepare_step(rank) makes the groups, and gives the step."""

    def body(rank):
        os.chdir(folder)
        exec(snippet, {"train_step": prepare_step(rank)})

    (folder / "traces").mkdir(parents=True)
    ranks.run(body, size, backend=backend, prepare=lambda _: os.environ.update(GLOO_SOCKET_IFNAME="lo"))
    return folder / "traces"


@both_recorders
@pytest.mark.parametrize("backend", ["plait", "gloo"])
def test_every_collective_replays_with_its_sizes(tmp_path, backend, snippet):
    def step(rank):
        def rows(count, dtype=torch.float32):
            return torch.ones(count, 4, dtype=dtype)

        work = dist.all_reduce(rows(6, torch.bfloat16), async_op=True)
        dist.broadcast(rows(1, torch.int64), 1)
        work.wait()
        dist.reduce(rows(2, torch.int32), 1)
        dist.all_gather([rows(1), rows(1)], rows(1))
        dist.all_gather_into_tensor(rows(4, torch.uint8), rows(2, torch.uint8))
        dist.reduce_scatter_tensor(rows(3), rows(6))
        dist.reduce_scatter(rows(1), [rows(1), rows(1)])
        dist.all_to_all_single(rows(10 if rank else 2), rows(6), [5, 5] if rank else [1, 1], [1, 5])
        dist.all_to_all_single(rows(2), rows(2))
        dist.all_to_all([rows(1), rows(1)], [rows(1), rows(1)])
        dist.gather(rows(3), [rows(3), rows(3)] if rank else None, 1)
        dist.scatter(rows(5), [rows(5), rows(5)] if rank else None, 1)
        dist.scatter(rows(5, torch.int64), None if rank else [rows(5, torch.int64)] * 2, 0)
        dist.all_reduce(torch.tensor(1.0, dtype=torch.float64))
        # The tags cross, so the messages match only if the tags are read.
        tags = [1, 2] if rank else [2, 1]
        for each in [(dist.isend if rank else dist.irecv)(rows(tag), 1 - rank, tag=tag) for tag in tags]:
            each.wait()
        dist.barrier()

    traces = record(tmp_path, backend, 2, lambda rank: partial(step, rank), snippet)
    expected = {
        "allreduce": (2, 48 + 8),
        "broadcast": (1, 32),
        "reduce": (1, 32),
        "allgather": (2, 32 + 16),
        "reduce_scatter": (2, 96 + 32),
        "alltoall": (3, 160 + 32 + 32),
        "gather": (1, 96),
        "scatter": (2, 80 + 320),
        "send": (2, 48),
        "recv": (2, 48),
        "barrier": (1, 0),
    }
    assert totals(replay(traces, 2)) == expected
    if snippet == OBSERVER:
        for rank in range(2):
            nodes = json.loads(gzip.decompress((traces / f"rank-{rank}.json.gz").read_bytes()))["nodes"]
            (tmp_path / f"job.{rank}.et").write_bytes(converted(nodes))
        assert totals(replay(tmp_path, 2)) == expected


def test_the_profilers_defaults_and_names_do_for_plait(tmp_path):
    def step(rank):
        dist.all_gather([torch.ones(1), torch.ones(4)], torch.ones(4 if rank else 1))
        dist.reduce_scatter(torch.ones(2 + rank), [torch.ones(2), torch.ones(3)])
        dist.reduce(torch.ones(3, dtype=torch.complex64), 1)
        (dist.send if rank else dist.recv)(torch.ones(7, dtype=torch.bool), 1 - rank)

    traces = record(tmp_path, "plait", 2, lambda rank: partial(step, rank), FOR_TENSORBOARD)
    expected = {"allgather": (1, 20), "reduce_scatter": (1, 20), "reduce": (1, 24), "send": (1, 7), "recv": (1, 7)}
    assert totals(replay(traces, 2)) == expected


def test_gloo_needs_the_shapes(tmp_path):
    traces = record(tmp_path, "gloo", 2, lambda _: partial(dist.all_reduce, torch.ones(1)), WITHOUT_SHAPES)
    assert "lacks the sizes of this allreduce; profile with record_shapes=True" in refusal(traces)


def with_subgroups(rank):
    pair = dist.new_group([0, 2])

    def step():
        late = dist.new_group([1, 2])
        if rank != 1:
            dist.broadcast(torch.ones(5), 2, group=pair)
        if rank != 0:
            dist.all_gather_into_tensor(torch.ones(6), torch.ones(3), group=late)
            (dist.send if rank == 1 else dist.recv)(torch.ones(7), 3 - rank, group=late)
        dist.all_reduce(torch.ones(2))

    return step


@both_recorders
def test_subgroups_replay_from_a_trace_for_each_rank_but_not_from_one(tmp_path, snippet):
    traces = record(tmp_path, "plait", 3, with_subgroups, snippet)
    expected = {"allreduce": (1, 8), "allgather": (1, 24), "broadcast": (1, 20), "send": (1, 28), "recv": (1, 28)}
    assert totals(replay(traces, 3)) == expected
    assert "has 2 of the 3 ranks; one trace cannot serve all" in refusal(traces / "rank-0.json.gz", 3)


@both_recorders
def test_subgroups_that_gloo_does_not_name_are_refused(tmp_path, snippet):
    assert "did not record which group" in refusal(record(tmp_path, "gloo", 3, with_subgroups, snippet), 3)


def test_recorded_waits_are_where_a_deadlock_shows(tmp_path):
    def two_groups(order, _):
        groups = [dist.new_group(), dist.new_group()][::order]
        return lambda: [dist.all_reduce(torch.ones(1), group=group, async_op=True).wait() for group in groups]

    forward, backward = (record(tmp_path / str(order), "plait", 2, partial(two_groups, order)) for order in (1, -1))
    (backward / "rank-1.json.gz").replace(forward / "rank-1.json.gz")
    assert "the traces would deadlock" in refusal(forward)


@both_recorders
def test_a_receive_from_any_rank_is_refused(tmp_path, snippet):
    def step(rank):
        return lambda: dist.recv(torch.ones(1)) if rank else dist.send(torch.ones(1), 1)

    assert "a receive from any rank" in refusal(record(tmp_path, "plait", 2, step, snippet))
