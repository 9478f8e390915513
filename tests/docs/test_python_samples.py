"""Runs the manual's Python on real ranks. A test gives each fragment its names, and checks what it has done."""

import contextlib
import gzip
import importlib.util
import io
import json
import os
import time
from datetime import timedelta

import pytest
import torch
import torch._dynamo  # DDP imports this on first use, which would cost every rank seconds
import torch.distributed as dist
from manual import find, samples_in
from ranks import assert_sum_works, die, meet, on_ranks, on_topologies, shared_store
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

import plait

claims = []


def sample(page, words="", replacing=("", "")):
    """Gives a function that runs the sample among the names that it is given, and returns all names afterwards."""
    claims.append((page, words))

    def run(**names):
        found = find("python", page, words)
        names = {"torch": torch, "dist": dist, "plait": plait} | names
        exec(compile("\n" * (found.line - 1) + found.code.replace(*replacing), found.page, "exec"), names)
        return names

    return run


def launch(rank, size, folder):
    """Stands in for torchrun: the samples call init_process_group without a rank or a store."""
    os.chdir(folder)
    stores = (dist.FileStore(f"store{number}") for number in range(100))
    join = dist.init_process_group
    dist.init_process_group = lambda backend: join(backend, store=next(stores), rank=rank, world_size=size)


JOINS = [sample("README"), sample("pytorch", "no import of plait")]
SUM = sample("getting-started")
# Of its two alternatives, the second needs NCCL and so a GPU. tests/torch/test_other_backends.py has a stand-in.
FROM_GLOO = sample("gloo", replacing=('dist.init_process_group("cpu:', '# ("cpu:'))


@on_ranks(4, backend=None)
def test_the_samples_that_join_a_job(rank, tmp_path):
    launch(rank, 4, tmp_path)
    for join in *JOINS, FROM_GLOO:
        join()
        assert_sum_works()
        dist.destroy_process_group()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        SUM()
    shown = find("console", "getting-started", "torchrun").code.splitlines(keepends=True)[-1]
    assert printed.getvalue() == ("" if rank else shown)


PRIORITY = sample("pytorch", "is_high_priority_stream", replacing=('"cuda"', '"cpu"'))
WIRE_FORMAT = sample("wire-formats")
TRACES = {"nodes": sample("replay", "Observer"), "traceEvents": sample("replay", "profile(")}
SHRINK = sample("pytorch", "plait.shrink()")


@on_ranks(4, killed=[3])
def test_the_samples_of_priority_tracing_and_recovery(rank, tmp_path):
    assert PRIORITY()["urgent"].is_high_priority_stream
    model = WIRE_FORMAT(model=torch.nn.Linear(2, 2), DistributedDataParallel=DistributedDataParallel)["model"]
    assert model.process_group._get_backend(torch.device("cpu")).options.wire_format == "int8"
    os.chdir(tmp_path)
    os.makedirs("traces", exist_ok=True)
    for entries, record in TRACES.items():
        record(train_step=assert_sum_works)
        with gzip.open(f"traces/rank-{rank}.json.gz") as trace:
            assert "record_param_comms" in {entry["name"] for entry in json.load(trace)[entries]}
    dist.barrier()
    SHRINK(train=die if rank == 3 else assert_sum_works)
    assert dist.get_world_size() == 3


GROW = sample("pytorch", "plait.grow(", replacing=("trainer", f"trainer-{os.getpid()}"))


@on_ranks(2, backend=None)
def test_the_sample_of_growing(rank):
    if rank == 0:
        dist.init_process_group("plait", store=shared_store(), rank=0, world_size=1)
    model = torch.nn.Linear(1, 1)
    torch.nn.init.constant_(model.weight, rank + 1)
    GROW(is_newcomer=rank == 1, model=model)
    assert (dist.get_rank(), dist.get_world_size(), model.weight) == (rank, 2, 1)


BY_HAND = sample("torchft", "group.shutdown()")
RECONFIGURE = sample("torchft", "enable_reconfigure")


@on_ranks(2, backend=None)
def test_the_samples_of_groups_whose_members_the_program_chooses(rank):
    def ask_coordinator(handle):
        store.set(f"handle/{rank}", handle)
        return 1, [store.get(f"handle/{other}").decode() for other in (1, 0)]

    store = shared_store()
    assert BY_HAND(store=store, rank=rank, size=2, timedelta=timedelta, tensor=torch.ones(1))["tensor"] == 2
    if hasattr(dist, "_reconfigure"):
        RECONFIGURE(store=store, rank=rank, size=2, ask_coordinator=ask_coordinator)
        assert dist.get_rank() == 1 - rank
        assert_sum_works()


TORCHFT = sample("torchft", "Manager", replacing=("min_replica_size=1", "min_replica_size=1, hostname='127.0.0.1'"))


@pytest.mark.skipif(not importlib.util.find_spec("torchft"), reason="torchft is not installed")
@on_ranks(1, backend=None)
def test_the_sample_of_torchft(rank):
    import torchft.coordination

    lighthouse = torchft.coordination.LighthouseServer(bind="127.0.0.1:0", min_replicas=1)
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(store.port), RANK="0", WORLD_SIZE="1")
    os.environ["TORCHFT_LIGHTHOUSE"] = f"http://127.0.0.1:{lighthouse.address().rpartition(':')[2]}"
    model = torch.nn.Linear(1, 1)
    bias, optimizer = model.bias.item(), torch.optim.SGD(model.parameters(), lr=1)
    given = {"load_state": model.load_state_dict, "get_state": model.state_dict, "inputs": torch.ones(1), "steps": 3}
    TORCHFT(torchft=torchft, timedelta=timedelta, model=model, optimizer=optimizer, **given)["manager"].shutdown()
    assert model.bias.item() == pytest.approx(bias - 3)


MESH = sample("meshes")


@on_ranks(6, backend=None)
def test_the_sample_of_meshes(rank, tmp_path):
    launch(rank, 6, tmp_path)
    os.environ["PLAIT_TOPOLOGY"] = "dp=2,tp=3"
    library = {name.__name__: name for name in (DistributedDataParallel, distribute_tensor, Shard)}
    names = MESH(tensor=torch.tensor(rank), model=torch.nn.Linear(1, 1), weight=torch.arange(3), **library)
    assert names["tensor"] == (0 + 1 + 2 if rank < 3 else 3 + 4 + 5)
    assert rank < 3 or names["sharded"].to_local() == rank - 3
    dist.barrier()


FIRST_CALLS = sample("python", "plait.init()")
OVERLAP = sample("python", "plait.batch()")
HALO = sample("python", "world.mesh(")
RECOVER = sample("python", "world.shrink()")


@on_ranks(4, backend=None, killed=[3])
def test_the_samples_without_pytorch(rank):
    os.environ.update(PLAIT_RANK=str(rank), PLAIT_SIZE="4", PLAIT_RENDEZVOUS=f"local:samples-{os.getppid()}")
    names = FIRST_CALLS()
    world, values = names["world"], names["values"]
    assert (values.tolist(), names["names"][3]) == ([10] * 3, "rank 3 of 4")
    OVERLAP(world=world, gradients=values[:1], compute_loss=list, biases=[values[1:2], values[2:]])
    assert values.tolist() == [10, 40, 40]
    grid = names["np"].full((2, 3), rank)
    HALO(world=world, grid=grid)
    assert grid.tolist() == [[rank - rank % 2, rank, rank]] * 2
    meet("the calls have ended")
    names = RECOVER(world=world, step=rank + 5, train=lambda group: die() if rank == 3 else group.barrier())
    assert (names["world"].size, names["step"]) == (3, 5)


BAG = sample("embeddings-pytorch", "words = EmbeddingBag(", replacing=("1_000_000", "1000"))
COLLECTION = sample("embeddings-pytorch", "EmbeddingBagCollection(", replacing=("10_000_000", "1000"))
SHARD = sample("embeddings-pytorch", "shard_embeddings(")
DCP = sample("embeddings-pytorch", "dcp.save(")
CUSTOM = sample("embeddings-pytorch", "Custom(")
PREFETCH = sample("embeddings-pytorch", ".prefetch(")
READ_TABLE = sample("checkpoints")


@on_ranks(2, backend=None)
def test_the_samples_of_embeddings(rank, tmp_path):
    launch(rank, 2, tmp_path)
    ids, offsets = torch.tensor([1, 2, 3]), torch.tensor([0, 2])
    assert BAG(head=torch.sum, ids=ids, offsets=offsets)["words"].statistics().steps == 1

    library = vars(plait.embedding)
    inputs = {"ids": ids, "ids2": ids, "offsets": offsets, "offsets2": offsets, "weights": torch.ones(3)}
    names = COLLECTION(shop_ids=ids[:2], **inputs, **library)
    assert names["vectors"].shape == (2, 144)

    sparse, batch = names["sparse"], {"seen": (ids, offsets), "bought": (ids, offsets), "shop": ids[:2]}
    PREFETCH(sparse=sparse, batches=iter([batch] * 3), head=torch.sum)
    assert sparse.statistics("items").steps == 2

    model, loader = torch.nn.Sequential(torch.nn.EmbeddingBag(4, 1)), [ids[None]] * 3
    DCP(**SHARD(model=model, loader=loader, DistributedDataParallel=DistributedDataParallel, **library))
    assert model[0].statistics().steps == 3
    assert model[0].read(state="sum").flatten().ne(0).tolist() == [False, True, True, True]

    sparse.save("saved")
    assert torch.equal(READ_TABLE()["read_table"]("saved", "items"), sparse.read("items"))

    signed = plait.embedding.EmbeddingBag(4, 1, optimizer=CUSTOM(**library)["optimizer"])
    before = signed.read()
    signed(ids, offsets).sum().backward()
    signed.step()
    assert (before - signed.read()).flatten().tolist() == pytest.approx([0, 0.01, 0.01, 0.01], abs=1e-6)


TEST = sample("testing")


def test_the_example_of_a_test_passes():
    test = TEST(on_topologies=on_topologies, assert_sum_works=assert_sum_works)["test_sums_are_right"]
    (topologies,) = test.pytestmark
    test(topologies.args[1][0])


SLOW_RANKS = sample("slow-ranks")


@on_ranks(3)
def test_a_rank_learns_which_one_is_slow(rank):
    is_named = torch.zeros(1)
    while not is_named:
        if rank == 2:
            time.sleep(0.5)
        dist.barrier()
        if rank == 1:
            names = SLOW_RANKS()
            slowdowns = [(each["kind"], each["ranks"]) for each in names["job"]["slowdowns"]["recent"]]
            is_named += ("rank", [2]) in slowdowns and names["share"] > 0
        dist.broadcast(is_named, 1)
    with pytest.raises(RuntimeError, match="not a rank"):
        plait.status(os.getppid())


def test_each_sample_is_run():
    # tests/frameworks and tests/jax run those of their pages.
    assert {sample for sample in samples_in("python") if sample.page.stem not in ("frameworks", "jax")} == {
        find("python", *claim) for claim in claims
    }
