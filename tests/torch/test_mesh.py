"""plait.Mesh: its parts, their process groups, and PyTorch's DeviceMesh of them."""

import contextlib
import os

import pytest
import torch
import torch._dynamo  # DDP imports this on first use, which would cost every rank seconds
import torch.distributed as dist
from ranks import assert_sum_works, meet, on_ranks, on_topologies
from torch.distributed.tensor import Shard, distribute_tensor

from plait import Mesh, Options, shrink


def members(group):
    gathered = torch.empty(group.size(), dtype=torch.int64)
    dist.all_gather(list(gathered.split(1)), torch.tensor([dist.get_rank()]), group=group)
    assert gathered.tolist() == dist.get_process_group_ranks(group)
    return gathered.tolist()


@on_topologies("dp=2,tp=3")
def test_dimensions_and_subslices_give_groups(mesh):
    rank = dist.get_rank()
    row, column = divmod(rank, 3)
    assert (mesh.shape, mesh.names, mesh.size, mesh.coordinates) == ((2, 3), ("dp", "tp"), 6, (row, column))
    assert members(mesh.group("tp")) == [3 * row, 3 * row + 1, 3 * row + 2]
    assert members(mesh.group(0)) == [column, column + 3]
    assert members(mesh.group("tp", "dp")) == [0, 3, 1, 4, 2, 5]
    for same in (2, 3), {"a": -1, "b": 3}, " 2 X 3":
        assert Mesh(same).shape == (2, 3)
    for part in mesh[1, ::2], mesh["tp=::2, dp=1"], mesh[-1][:, 0:3:2], mesh.subslice((1, 2), (1, 0), (1, 2)):
        assert (part.shape, part.ranks) == ((1, 2), [3, 5])
        assert part.coordinates == {3: (0, 0), 5: (0, 1)}.get(rank)
        assert (part.group() == dist.GroupMember.NON_GROUP_MEMBER) == (rank not in (3, 5))
        assert (part.device_mesh().get_coordinate() is None) == (rank not in (3, 5))
    inner = Mesh(3, mesh.group("tp"))[1:]
    assert inner.ranks == [3 * row + 1, 3 * row + 2]
    if column:
        assert members(inner.group()) == inner.ranks

    # Only some ranks have made some of these groups, which must not put PyTorch's own out of step.
    assert_sum_works(dist.new_group())

    with pytest.raises(ValueError, match="needs 8 ranks, but there are 6"):
        Mesh("2x4")
    with pytest.raises(ValueError, match="coordinate 3 of dimension tp, whose extent is 3"):
        mesh[:, 1:4]
    with pytest.raises(ValueError, match='"pp" is none'):
        mesh.group("pp")


@on_ranks(4)
def test_what_an_outsider_gets_does_not_stand_for_the_world(rank):
    row = Mesh("2x2")[0, :]
    tensor = torch.tensor([100.0 + rank])
    with pytest.warns(UserWarning, match="does not belong") if rank >= 2 else contextlib.nullcontext():
        dist.all_reduce(tensor, group=row.group())
    assert tensor.item() == [201, 201, 102, 103][rank]
    assert distribute_tensor(torch.ones(4), row.device_mesh()["1"], [Shard(0)]).to_local().numel() == 2 * (rank < 2)
    if rank >= 2:
        with pytest.raises(TypeError, match="offset is None"):
            Mesh("2x2").subslice((1, 1), row.coordinates)
        with pytest.raises(ValueError, match="NON_GROUP_MEMBER is not a process group"):
            Mesh(group=row.group())
    assert_sum_works()


@on_topologies("3", "2x3[1,:]", "3x2[::2,:]")
def test_a_subslice_trains_while_the_other_ranks_make_no_call(mesh):
    group = mesh.group()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False), process_group=group)
    model(torch.tensor([float(dist.get_rank())])).backward()
    assert model.module.weight.grad.item() == pytest.approx(sum(mesh.ranks) / mesh.size)

    whole = torch.arange(36.0).view(6, 6)
    placements = [Shard(dimension) for dimension in range(len(mesh.shape))]
    sharded = distribute_tensor(whole, mesh.device_mesh(), placements)
    assert sharded.to_local().numel() == 36 // mesh.size
    assert torch.equal((sharded @ sharded).full_tensor(), whole @ whole)


@on_ranks(4, prepare=lambda rank: os.environ.update(PLAIT_HOST=str(rank % 2)))
def test_rows_stay_within_hosts_when_ranks_are_dealt_in_turn(rank):
    assert Mesh().shape == (4,)
    mesh = Mesh("dp=2,tp=2")
    assert members(mesh.group()) == [0, 2, 1, 3]
    assert members(mesh.device_mesh()["tp"].get_group()) == [rank % 2, rank % 2 + 2]


@on_topologies("2")
def test_a_group_is_reused_until_it_is_destroyed(mesh):
    group, urgent = mesh.group(), mesh.group(pg_options=Options(is_high_priority_stream=True))
    assert group is mesh[:].group(0)
    assert len({group, urgent, mesh.group(name="other")}) == 3
    assert urgent._get_backend(torch.device("cpu")).options.is_high_priority_stream
    dist.destroy_process_group(group)
    assert_sum_works(mesh.group())
    meet("summed")
    assert shrink(mesh.group()) is mesh.group()
    meet("shrunk")
    dist.destroy_process_group()
    with pytest.raises(ValueError, match="has been destroyed"):
        mesh.group()
