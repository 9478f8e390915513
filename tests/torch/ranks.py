"""Runs a test as the ranks of a job. They are forked from pytest, so PyTorch is imported once for all tests.

pytest's own process must therefore compute nothing with PyTorch: OpenMP's threads do not survive a fork.
"""

import contextlib
import ctypes
import functools
import gc
import inspect
import math
import os
import re
import signal
import sys
import tempfile
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from processes import FORK, assert_ranks_end, forked

PATIENCE = 120  # seconds after which a test counts as hung
CLONE_NEWUSER = 0x10000000

_store = None
_seat = None

both_ways = pytest.mark.parametrize("async_op", [False, True], ids=["blocking", "async"])


def join(backend="plait", timeout=PATIENCE, **options):
    rank, size = _seat
    limit = timedelta(seconds=timeout)
    dist.init_process_group(backend, store=_store, rank=rank, world_size=size, timeout=limit, **options)


def forget_extension():
    """Other tests' modules have loaded it into the process from which this rank is forked."""
    for name in [name for name in sys.modules if name.startswith("plait._") and name != "plait._register"]:
        del sys.modules[name]
        vars(sys.modules["plait"]).pop(name.removeprefix("plait."), None)


def shared_store():
    return _store


def announce(event):
    """Tells the other ranks something without using plait."""
    _store.set(f"test/{event}", "")


def wait_for(*events):
    _store.wait([f"test/{event}" for event in events], timedelta(seconds=PATIENCE))


def meet(event, ranks=None):
    announce(f"{event}/{_seat[0]}")
    wait_for(*(f"{event}/{rank}" for rank in ranks or range(_seat[1])))


def finish(work):
    """Waits for a call that may have been asynchronous."""
    if work is not None:
        work.wait()


def assert_sum_works(group=None):
    members = dist.get_process_group_ranks(group or dist.group.WORLD)
    tensor = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(tensor, group=group)
    assert tensor.item() == sum(members) + len(members)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def call_libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def enter_namespaces(flags):
    """Needs no privileges, since it makes a user namespace too."""
    user, group = os.getuid(), os.getgid()
    call_libc("unshare", CLONE_NEWUSER | flags)
    for file, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
        Path("/proc/self", file).write_text(text)


def assert_ctrl_c_ends(blocking_call):
    def block_until_interrupted():
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        blocking_call()

    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        block_until_interrupted()
    # Python would also raise it once the call had timed out.
    assert time.monotonic() - start < 30


def assert_flat(do_turn):
    """Running do_turn(0), do_turn(1) and so on takes ever the same descriptors, threads, mappings and memory."""
    warm_up, turns = 3, 1000 if os.environ.get("PLAIT_TEST_LONG") else 12

    def usage():
        gc.collect()
        shared = sum("memfd:" in line for line in Path("/proc/self/maps").read_text().splitlines())
        counts = len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), shared
        return counts, int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    for turn in range(warm_up + turns):
        if turn == warm_up:
            counts, memory = usage()
        do_turn(turn)
    later_counts, later_memory = usage()
    # A thread or a connection may just be ending. A leak would take one in each turn.
    assert later_counts == pytest.approx(counts, abs=4)
    assert later_memory - memory < 4 << 20


def _run_rank(body, rank, size, store_path, backend, prepare, gate):
    global _store, _seat
    torch.set_num_threads(1)
    torch.manual_seed(0)
    _store, _seat = dist.FileStore(store_path), (rank, size)
    if prepare:
        prepare(rank)
    gate.acquire()
    if backend:
        join(backend)
    body(rank=rank)
    if dist.is_initialized():
        dist.destroy_process_group()


@contextlib.contextmanager
def started(body, size, backend="plait", prepare=None):
    """Starts body(rank) on each rank, and kills whichever are left at the end. With no backend, body must join().

    prepare(rank) runs before the rank joins.
    """
    # Ranks that already poll the store would slow down the forking of the rest.
    gate = FORK.Semaphore(0)
    with tempfile.TemporaryDirectory() as folder:
        shared = (size, f"{folder}/store", backend, prepare, gate)
        with forked(lambda rank: _run_rank(body, rank, *shared), size) as processes:
            for _ in processes:
                gate.release()
            yield processes


def run(body, size, killed=(), **options):
    with started(body, size, **options) as processes:
        assert_ranks_end(processes, PATIENCE, killed)


def on_ranks(size, **options):
    """Makes a test, whose first parameter is its rank, run on each rank of a new job."""

    def decorate(body):
        @functools.wraps(body)
        def test(**arguments):
            run(functools.partial(body, **arguments), size, **options)

        test.__signature__ = inspect.Signature(list(inspect.signature(body).parameters.values())[1:])
        test.size = size
        return test

    return decorate


def on_topologies(*topologies, **options):
    """Makes a test, whose first parameter is its mesh, run on a new job for each topology, such as "dp=2,tp=2".

    With a subslice, as in "2x3[1,:]", that is the mesh. The ranks outside it make no call until the test has ended.
    """

    def decorate(body):
        def run_rank(rank, ranges, **arguments):
            import plait

            mesh = plait.Mesh()[ranges or ":"]
            if rank in mesh.ranks:
                body(mesh=mesh, **arguments)
            meet("the test has ended")

        @functools.wraps(body)
        def test(topology, **arguments):
            shape, bracket, ranges = topology.partition("[")
            size = math.prod(int(extent) for extent in re.findall(r"(\d+)(?=[x,]|$)", shape))
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("PLAIT_TOPOLOGY", shape)
                run(functools.partial(run_rank, ranges=bracket + ranges, **arguments), size, **options)

        mesh, *others = inspect.signature(body).parameters.values()
        test.__signature__ = inspect.Signature([mesh.replace(name="topology"), *others])
        return pytest.mark.parametrize("topology", topologies)(test)

    return decorate
