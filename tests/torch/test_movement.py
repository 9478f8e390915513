"""The collectives that only move data put each element in its place."""

import pytest
import torch
import torch.distributed as dist
from ranks import announce, both_ways, finish, on_ranks, wait_for


def blanks(*lengths):
    return [torch.full((length,), -1) for length in lengths]


def as_lists(tensors):
    return [tensor.tolist() for tensor in tensors]


@both_ways
@on_ranks(3)
def test_broadcast_scatter_and_gather_from_every_root(rank, async_op):
    for root in range(3):
        tensor = torch.tensor([rank, 7])
        finish(dist.broadcast(tensor, root, async_op=async_op))
        assert tensor.tolist() == [root, 7]

        parts = [torch.tensor([root, to]) for to in range(3)] if rank == root else None
        finish(dist.scatter(tensor, parts, root, async_op=async_op))
        assert tensor.tolist() == [root, rank]

        parts = blanks(2, 2, 2) if rank == root else None
        finish(dist.gather(tensor, parts, root, async_op=async_op))
        assert rank != root or as_lists(parts) == [[root, 0], [root, 1], [root, 2]]


@pytest.mark.skipif(not hasattr(dist, "gather_single"), reason="this PyTorch gathers only into lists")
@on_ranks(3)
def test_gather_into_one_tensor(rank):
    whole = torch.full((3,), -1)
    dist.gather_single(torch.tensor([rank]), whole, 1)
    assert whole.tolist() == ([0, 1, 2] if rank == 1 else [-1] * 3)


@both_ways
@on_ranks(3)
def test_all_gather_of_uneven_lengths(rank, async_op):
    parts = blanks(1, 2, 3)
    finish(dist.all_gather(parts, torch.full((rank + 1,), rank), async_op=async_op))
    assert as_lists(parts) == [[0], [1, 1], [2, 2, 2]]


@both_ways
@on_ranks(3)
def test_all_gather_in_place(rank, async_op):
    whole = torch.full((3, 2), rank)
    finish(dist.all_gather_into_tensor(whole.view(6), whole[rank], async_op=async_op))
    parts = [torch.full((2,), rank) for _ in range(3)]
    finish(dist.all_gather(parts, parts[rank], async_op=async_op))
    assert whole.tolist() == as_lists(parts) == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@both_ways
@on_ranks(2)
def test_coalesced_all_gathers(rank, async_op):
    inputs = [torch.tensor([rank]), torch.tensor([10 + rank, 20 + rank])]
    lists = [blanks(1, 2), blanks(1, 2)]
    finish(dist.all_gather_coalesced(lists, inputs, async_op=async_op))
    assert [as_lists(of_rank) for of_rank in lists] == [[[0], [10, 20]], [[1], [11, 21]]]

    wholes = blanks(2, 4)
    with dist._coalescing_manager(async_ops=async_op) as manager:
        for whole, part in zip(wholes, inputs, strict=True):
            dist.all_gather_into_tensor(whole, part)
    manager.wait()
    assert as_lists(wholes) == [[0, 1], [10, 20, 11, 21]]


@on_ranks(2)
def test_every_8_bit_pattern_travels_unchanged_also_in_types_that_plait_lacks(rank):
    patterns = torch.arange(256).to(torch.uint8)
    for dtype in [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e8m0fnu]:
        whole = torch.zeros(512, dtype=torch.uint8)
        dist.all_gather_into_tensor(whole.view(dtype), patterns.view(dtype))
        assert torch.equal(whole, patterns.repeat(2)), dtype


@both_ways
@on_ranks(3)
def test_all_to_all_of_uneven_lists(rank, async_op):
    received = blanks(*[rank + 1] * 3)
    finish(dist.all_to_all(received, [torch.full((to + 1,), 10 * rank + to) for to in range(3)], async_op=async_op))
    assert as_lists(received) == [[10 * source + rank] * (rank + 1) for source in range(3)]


@both_ways
@on_ranks(3)
def test_all_to_all_of_one_tensor_with_and_without_splits(rank, async_op):
    received = torch.full((3,), -1)
    finish(dist.all_to_all_single(received, torch.arange(3) + 10 * rank, async_op=async_op))
    assert received.tolist() == [rank, 10 + rank, 20 + rank]

    # Rank d gets d rows from everyone. Its shares are equal, so it need not spell them out.
    sent = torch.tensor([[rank, 1], [rank, 2], [rank, 2]])
    received = torch.full((3 * rank, 2), -1)
    finish(dist.all_to_all_single(received, sent, None, [0, 1, 2], async_op=async_op))
    assert received.tolist() == [[source, rank] for source in range(3) for _ in range(rank)]


@both_ways
@on_ranks(3)
def test_barrier_waits_for_the_last_rank(rank, async_op, tmp_path):
    if rank == 2:
        wait_for("entering/0", "entering/1")
        (tmp_path / "arrived").touch()
    announce(f"entering/{rank}")
    finish(dist.barrier(async_op=async_op))
    assert (tmp_path / "arrived").exists()


@on_ranks(3)
def test_objects_travel(rank):
    gathered = [None] * 3
    dist.all_gather_object(gathered, {"text": "x" * rank})
    assert gathered == [{"text": ""}, {"text": "x"}, {"text": "xx"}]
    own = [None]
    dist.scatter_object_list(own, gathered, src=1)
    assert own == [gathered[rank]]


@on_ranks(2)
def test_more_than_2_gib_reach_one_rank(rank):
    words = (2**31 + 8) // 8
    if rank == 0:
        dist.send(torch.arange(words).view(torch.uint8), 1)
        return
    received = torch.empty(words, dtype=torch.int64)
    dist.recv(received.view(torch.uint8), 0)
    for start in range(0, words, 1 << 20):
        assert torch.equal(received[start : start + (1 << 20)], torch.arange(start, min(start + (1 << 20), words)))
