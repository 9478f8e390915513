"""Survivors go on: through dist.shrink_group where they know who is gone, and through plait.shrink where not."""

import os
import re
import runpy
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch._dynamo  # DDP imports this on first use, which would cost every rank seconds
import torch.distributed as dist
from command import BUILD, REPOSITORY
from ranks import PATIENCE, announce, assert_sum_works, die, join, meet, on_ranks, run, wait_for
from torch.distributed.distributed_c10d import SHRINK_ABORT, SHRINK_DEFAULT
from torch.nn.parallel import DistributedDataParallel

import plait

EXAMPLE = REPOSITORY / "examples/survive.py"


def assert_fails(group=None):
    with pytest.raises(dist.DistBackendError):
        assert_sum_works(group)


def assert_world_is(survivors, rank):
    """The default group is a complete one, of these ranks under new numbers."""
    size = len(survivors)
    assert (dist.get_rank(), dist.get_world_size()) == (survivors.index(rank), size)
    assert dist.get_process_group_ranks(dist.group.WORLD) == list(range(size))
    assert plait.original_ranks() == survivors
    assert plait.faulty_ranks() == []
    gathered = [None] * size
    dist.all_gather_object(gathered, rank)
    assert gathered == survivors
    assert_sum_works(dist.new_group())
    model = DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([float(rank)])).backward()
    assert model.module.weight.grad.item() == pytest.approx(sum(survivors) / size)


@pytest.mark.parametrize("flags", [SHRINK_DEFAULT, SHRINK_ABORT], ids=["default", "abort"])
@on_ranks(4)
def test_shrink_group_leaves_out_living_ranks_one_after_another(rank, flags):
    dist.new_group()
    survivors = [0, 1, 2, 3]
    for excluded in 1, 2:
        meet(f"before {excluded}", survivors)
        if rank == excluded:
            break
        assert dist.shrink_group([survivors.index(excluded)], shrink_flags=flags) is dist.group.WORLD
        survivors.remove(excluded)
        assert_world_is(survivors, rank)
    meet("done")


@on_ranks(4, killed=[1, 2])
def test_shrink_group_also_drops_dead_ranks_that_were_not_named(rank):
    meet("joined")
    if rank in (1, 2):
        die()
    assert_fails()
    dist.shrink_group([1])
    assert_world_is([0, 3], rank)


@pytest.mark.parametrize("named", [True, False], ids=["shrink_group", "plait.shrink"])
@on_ranks(4, killed=[2])
def test_shrinking_a_subgroup_leaves_the_others_and_the_numbers_alone(rank, named):
    group, other = dist.new_group([1, 2, 3]), dist.new_group([0, 3])
    meet("joined")
    if rank == 2:
        die()
    if rank != 0:
        assert_fails(group)
        assert plait.faulty_ranks(group) == [1]
        group = dist.shrink_group([1], group) if named else plait.shrink(group)
        assert dist.get_process_group_ranks(group) == [1, 3]
        assert_sum_works(group)
    if rank != 1:
        assert_sum_works(other)
    assert_sum_works(dist.new_group([0, 1, 3]))


@pytest.mark.parametrize("named", [True, False], ids=["shrink_group", "plait.shrink"])
@on_ranks(3, backend=None, killed=[0])
def test_survivors_need_neither_rank_0_nor_its_store(rank, named, tmp_path):
    if rank == 0:
        store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        (tmp_path / "port").write_text(str(store.port))
    meet("serving")
    if rank != 0:
        store = dist.TCPStore("127.0.0.1", int((tmp_path / "port").read_text()))
    dist.init_process_group("plait", store=store, rank=rank, world_size=3)
    meet("joined")
    if rank == 0:
        die()
    assert_fails()
    assert plait.faulty_ranks() == [0]
    dist.shrink_group([0]) if named else plait.shrink()
    assert_world_is([1, 2], rank)


@on_ranks(4, killed=[0, 3])
def test_survivors_shrink_again_after_another_death(rank):
    survivors = [0, 1, 2, 3]
    for victim in 3, 0:
        meet(f"before {victim}", survivors)
        if rank == victim:
            die()
        assert_fails()
        plait.shrink()
        survivors.remove(victim)
        assert_world_is(survivors, rank)


@on_ranks(3, killed=[2])
def test_shrinking_frees_a_survivor_that_is_blocked_on_another_group(rank):
    pair = dist.new_group([0, 1])
    meet("joined")
    if rank == 2:
        die()
    assert_fails(pair if rank == 1 else None)
    plait.shrink()
    assert_world_is([0, 1], rank)


@on_ranks(3)
def test_a_stopped_rank_is_evicted_and_told_when_it_wakes(rank):
    processes = [None] * 3
    dist.all_gather_object(processes, os.getpid())
    meet("gathered")
    if rank == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
        with pytest.raises(dist.DistBackendError, match=r"evicted|without"):
            plait.shrink()
    else:
        while Path(f"/proc/{processes[1]}/stat").read_text().rpartition(")")[2].split()[0] != "T":
            os.sched_yield()
        meet("stopped", [0, 2])
        plait.shrink(patience=timedelta(seconds=1))
        meet("shrunk", [0, 2])
        os.kill(processes[1], signal.SIGCONT)
        assert_world_is([0, 2], rank)
    meet("done")


@on_ranks(3, killed=[0])
def test_survivors_agree_on_the_least_value(rank):
    assert plait.agree(10 + rank) == 10
    meet("agreed")
    if rank == 0:
        die()
    assert plait.agree(10 + rank, timeout=PATIENCE) == 11


@on_ranks(2)
def test_aborting_every_group_frees_the_peer_and_a_new_job_can_start(rank):
    group = dist.new_group()
    if rank == 0:
        wait_for("started")
        dist.distributed_c10d._abort_process_group()
    else:
        work = dist.barrier(group, async_op=True)
        announce("started")
        with pytest.raises(dist.DistBackendError, match="abort"):
            work.wait()
        assert plait.faulty_ranks(group) == [0]
        dist.destroy_process_group()
    join()
    assert_sum_works()


@on_ranks(2, backend=None)
def test_bad_arguments_are_refused_and_leave_the_group_working(rank, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with pytest.raises(ValueError, match="not been initialized"):
        plait.shrink()
    join()
    gloo = dist.new_group(backend="gloo")
    for error, text, call in [
        (ValueError, "not a process group of plait's", lambda: plait.shrink(gloo)),
        (ValueError, "patience is -1", lambda: plait.shrink(patience=-1)),
        (ValueError, "timeout is nan", lambda: plait.agree(1, timeout=float("nan"))),
        (TypeError, "plait.Options.*gloo", lambda: dist.shrink_group([1 - rank], pg_options=gloo_options(gloo))),
        (TypeError, "does not support shrinking", lambda: dist.shrink_group([1 - rank], gloo)),
    ]:
        with pytest.raises(error, match=text):
            call()
        assert_sum_works()
    dist.monitored_barrier(gloo)


def gloo_options(group):
    return group._get_backend(torch.device("cpu")).options


def example_words(folder, store, *more):
    return [str(EXAMPLE), f"--init-method=file://{folder}/{store}", "--steps=20", "--wait=500", *more]


def final_loss(output, ranks):
    return float(re.search(rf"finished 20 steps on {ranks} ranks with loss (\S+)", output)[1])


def fork_example(words, size, capfd, **options):
    def train(rank):
        os.environ.update(PLAIT_RANK=str(rank), PLAIT_SIZE=str(size))
        sys.argv = words
        runpy.run_path(str(EXAMPLE), run_name="__main__")

    run(train, size, backend=None, **options)
    return capfd.readouterr().out


FATE = "--kill-rank=0", "--kill-step=7"


def test_the_example_loses_rank_0_and_finishes_as_one_process_does(tmp_path, capfd):
    output = fork_example(example_words(tmp_path, "three", *FATE), 3, capfd, killed=[0])
    assert re.search("going on from step [67] with 2 ranks", output)
    alone = fork_example(example_words(tmp_path, "alone"), 1, capfd)
    assert final_loss(output, 2) == pytest.approx(final_loss(alone, 1), rel=1e-4)


def test_the_example_takes_in_a_replacement_and_finishes_with_exactly_the_undisturbed_loss(tmp_path, capfd):
    launcher = [BUILD / "bin/plait", "run", "-n", "3", "--respawn=1", sys.executable]
    output = subprocess.check_output([*launcher, *example_words(tmp_path, "killed", *FATE)], text=True, timeout=600)
    assert re.search("going on from step [67] with 3 ranks", output)
    assert final_loss(output, 3) == final_loss(fork_example(example_words(tmp_path, "undisturbed"), 3, capfd), 3)


@on_ranks(1)
def test_shrinking_again_and_again_does_not_deepen_the_store(rank):
    def depth():
        store, layers = dist.distributed_c10d._get_default_store(), 0
        while isinstance(store, dist.PrefixStore):
            store, layers = store.underlying_store, layers + 1
        return layers

    plait.shrink()
    first = depth()
    for _ in range(20):
        plait.shrink()
    assert depth() == first


RESUMING = """
import os, pathlib, signal, sys, time
import torch, torch.distributed as dist

is_restart, rank = os.environ["TORCHELASTIC_RESTART_COUNT"] != "0", int(os.environ["RANK"])
if is_restart and rank == 0:
    time.sleep(1)  # so that its peer finds only the first attempt's entries in torchrun's store
dist.init_process_group("plait")
saved = pathlib.Path(sys.argv[1])
for step in range(int(saved.read_text()) if is_restart else 0, 4):
    dist.barrier()
    if (step, rank, is_restart) == (2, 1, False):
        saved.write_text(str(step))
        os.kill(os.getpid(), signal.SIGKILL)
    value = torch.tensor(step + rank)
    dist.all_reduce(value)
    if rank == 0:
        print(f"step {step} sums to {value}", flush=True)
dist.destroy_process_group()
"""


def test_torchrun_restarts_a_job_whose_worker_was_killed(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--no-python"]
    command = [*torchrun, "--nproc-per-node=2", "--max-restarts=1", sys.executable, "-c", RESUMING, tmp_path / "step"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stderr
    assert "exitcode: -9" in result.stderr
    assert result.stdout.splitlines() == [f"step {step} sums to {2 * step + 1}" for step in range(4)]
