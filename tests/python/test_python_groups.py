"""Starting a job, making groups and meshes, failures, and recovery."""

import os
import pickle
import re
import signal

import numpy as np
import pytest
from command import REPOSITORY
from processes import FORK
from worlds import assert_sum_works, new_address, on_world, run_ranks

import plait
from plait import _options


def fields_of(struct):
    header = re.sub(r"/\*.*?\*/", "", (REPOSITORY / "include/plait/group.h").read_text(), flags=re.DOTALL)
    body = re.search(rf"struct {struct} {{(.*?)}}", header, re.DOTALL)[1]
    return set(re.findall(r"(\w+);", body)) - {"struct_size", "store", "interrupted_context"}


@on_world(1)
def test_each_option_of_c_is_a_keyword_with_a_type(world):
    assert set(_options.JobOptions.__annotations__) == fields_of("plait_options")
    assert set(_options.GroupOptions.__annotations__) == fields_of("plait_group_options")
    assert plait.init(**dict.fromkeys(fields_of("plait_options"))).size == 1
    assert world.split(0, **dict.fromkeys(fields_of("plait_group_options"))).size == 1
    for error, words, options in [
        (TypeError, "no option 'timeouts'", {"timeouts": 1}),
        (TypeError, "transport must be a str", {"transport": 1}),
        (TypeError, "high_priority must be True or False", {"high_priority": "no"}),
        (ValueError, "rank is -1", {"rank": -1}),
        (ValueError, "0 seconds or more", {"timeout": float("nan")}),
        (ValueError, "null", {"name": "a\0b"}),
        (ValueError, "wire_format is 'int4'", {"wire_format": "int4"}),
        (TypeError, "as rendezvous", {"store": "local:name"}),
        (plait.Error, "PLAIT_TRANSPORT", {"transport": "pigeon"}),
    ]:
        with pytest.raises(error, match=words):
            plait.init(**options)


@on_world(4, hosts=2, name="all")
def test_groups_by_color_and_by_list(world):
    rank = world.rank
    assert repr(world) == f"<plait.Group 'all', rank {rank} of 4>"
    assert [world.host(other) for other in range(4)] == [0, 0, 1, 1]
    half = world.split(rank % 2, -rank, name="half", high_priority=True, timeout=30, wire_format="fp8")
    assert (world.wire_format, half.wire_format) == (None, "fp8")
    assert (half.name, half.rank, half.size) == ("half", 1 - rank // 2, 2)
    assert (half.translate_rank(half.rank), world.translate_rank(rank ^ 1, half)) == (rank, None)
    assert_sum_works(half)
    assert half.counters("shm").bytes_sent == 0 < half.counters("tcp").bytes_sent == half.counters().bytes_sent
    assert (world.split(None if rank else 0) is None) == (rank > 0)
    if rank in (3, 0):
        with world.from_ranks([3, 0]) as pair:
            assert pair.allgather_object(rank) == [3, 0]
        assert pair.closed
        with pytest.raises(ValueError, match="has been closed"):
            pair.barrier()
    with pytest.raises(plait.Error, match="line 1"):
        world.set_tuning("no table")
    world.barrier()
    world.finalize()
    assert half.closed


@on_world(6, topology="dp=2,tp=3")
def test_meshes(world):
    mesh, (row, column) = world.mesh(), divmod(world.rank, 3)
    assert (mesh.shape, mesh.names, mesh.coordinates) == ((2, 3), ("dp", "tp"), (row, column))
    assert mesh.group("tp").allgather_object(world.rank) == mesh.along("tp").ranks == mesh[row].ranks
    assert mesh.neighbor("tp", 1) == (plait.NOBODY if column == 2 else world.rank + 1)
    assert mesh.neighbor(0, -1, periodic=True) == (world.rank + 3) % 6
    corners = mesh["tp=::2"]
    assert repr(corners) == "GroupMesh('dp=2,tp=2', ranks=[0, 2, 3, 5])"
    assert corners.ranks == mesh.subslice((2, 2), stride=(1, 2)).ranks
    if column == 1:
        assert corners.group() is corners.along("dp") is corners.coordinates is None
        with pytest.raises(ValueError, match="outside the mesh"):
            corners.neighbor("dp", 1)
    else:
        assert_sum_works(corners.group(name="corners"))
    assert world.mesh({"x": -1, "y": 2}).shape == (3, 2)
    with pytest.raises(ValueError, match="needs 4 ranks"):
        world.mesh((2, 2))
    with pytest.raises(ValueError, match="no dimension pp"):
        mesh.neighbor("pp", 1)


@on_world(2)
def test_an_error_tells_its_kind_and_the_group_who_is_at_fault(world):
    mismatched, late, by_call, dropped = (world.split(0) for _ in range(4))
    assert (world.status, world.faulty_ranks) == ("ok", [])
    with pytest.raises(plait.Error, match="float32") as raised:
        mismatched.allreduce(np.zeros(2, "f4" if world.rank else "i4"))
    assert pickle.loads(pickle.dumps(raised.value)).status == mismatched.status == "ranks disagree"
    if world.rank == 0:
        late.set_timeout(0.05)
        for group, options in (late, {}), (by_call, {"timeout": 0.05}):
            with pytest.raises(plait.Error, match="rank 1"):
                group.barrier(**options)
            assert (group.status, group.faulty_ranks) == ("timeout", [1])
        del dropped
    else:
        with pytest.raises(plait.Error, match="rank 0") as raised:
            dropped.barrier()
        assert raised.value.status == "rank left"
    assert_sum_works(world)


@on_world(2)
def test_an_exception_that_leaves_a_with_statement_reaches_the_peers(world):
    expected = (KeyError, "key") if world.rank else (plait.Error, "it raised KeyError")
    with pytest.raises(expected[0], match=expected[1]), world:
        {}["key"] if world.rank else world.barrier()


@on_world(1)
def test_closing_reports_the_work_that_it_cancels(world):
    work = world.irecv(bytearray(1))
    world.set_linger(0)
    for call in world.close, work.wait:
        with pytest.raises(plait.Error):
            call()
    world.close()


@on_world(2)
def test_a_forked_child_has_no_groups_and_disturbs_none(world):
    work = world.irecv(bytearray(1))

    def child():
        for call in world.barrier, work.wait:
            with pytest.raises(ValueError, match="forked"):
                call()
        assert plait.init().size == 1

    run_ranks(lambda _: child(), 1)
    world.send(b"x", 1 - world.rank)
    assert work.wait() == 1 - world.rank


def test_survivors_shrink_and_grow_again():
    first, second = new_address(), new_address()

    def run(rank):
        if rank == 3:
            world = plait.Group.join(second)
        else:
            failed = plait.init(rank=rank, size=3, rendezvous=first)
            if rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            with pytest.raises(plait.Error, match="rank 1"):
                failed.barrier()
            assert (failed.status, failed.faulty_ranks, failed.agree(rank - 5)) == ("rank died", [1], -5)
            world = failed.shrink(name="survivors")
            assert (world.name, world.translate_rank(1)) == ("survivors", 2)
            assert_sum_works(world)
            world = world.grow(second, 1, timeout=30)
        assert world.allgather_object(rank) == [0, 2, 3]
        assert world.rank == 0 or world.shrink(excluded=[0]).allgather_object(rank) == [2, 3]

    run_ranks(run, 4, killed=[1])


class FolderStore:
    def __init__(self, folder):
        self.folder = folder

    def set(self, key, value):
        (made := self.folder / str(os.getpid())).write_bytes(value)
        made.replace(self.folder / key.replace("/", "-"))

    def get(self, key):
        path = self.folder / key.replace("/", "-")
        return path.read_bytes() if path.exists() else None


def test_ranks_meet_and_grow_through_a_store_of_the_programs(tmp_path):
    def run(rank):
        store = FolderStore(tmp_path)
        if rank == 2:
            assert_sum_works(plait.Group.join(store, secret="shared"))
            with pytest.raises(FileNotFoundError):
                plait.init(store=FolderStore(tmp_path / "absent"), rank=0, size=2)
        else:
            assert_sum_works(plait.init(store=store, rank=rank, size=2, secret="shared").grow(store, 1))

    run_ranks(run, 3)


@on_world(2)
def test_a_forked_worker_that_ends_has_left_and_not_died(world):
    world.barrier()
    if world.rank == 1:
        FORK.current_process().still_open = world
        return
    with pytest.raises(plait.Error, match="rank 1"):
        world.barrier()
    assert world.status == "rank left"
