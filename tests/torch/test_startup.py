"""Making a job through PyTorch's stores."""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import PATIENCE, announce, assert_sum_works, die, enter_namespaces, join, meet, on_ranks, run, wait_for
from torch.distributed import distributed_c10d as c10d

TIMEOUT = timedelta(seconds=PATIENCE)
CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1


@pytest.fixture
def port():
    """Stays bound, so that nothing else gets it, and may be listened at."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


class MinimalStore(dist.Store):
    """Has only what Gloo needs. Each key is a file."""

    def __init__(self, folder, heeds_timeouts):
        super().__init__()
        self.folder, self.heeds_timeouts = folder, heeds_timeouts

    def path(self, key):
        return self.folder / key.encode().hex()

    def set(self, key, value):
        draft = self.folder / f"draft{os.getpid()}"
        draft.write_bytes(value)
        draft.replace(self.path(key))

    def get(self, key):
        return self.path(key).read_bytes()

    def wait(self, keys, timeout=TIMEOUT):
        end = time.monotonic() + timeout.total_seconds()
        while not all(self.path(key).exists() for key in keys):
            if self.heeds_timeouts and time.monotonic() > end:
                raise TimeoutError(keys)
            time.sleep(0.002)


@pytest.mark.parametrize("heeds_timeouts", [True, False])
@on_ranks(3, backend=None)
def test_a_store_with_only_set_get_and_wait_serves(rank, tmp_path, heeds_timeouts):
    os.environ["PLAIT_HOST"] = str(rank // 2)
    store = MinimalStore(tmp_path, heeds_timeouts)
    for late in 0, 2:
        time.sleep(0.3 * (rank == late))
        dist.init_process_group("plait", store=store, rank=rank, world_size=3, timeout=TIMEOUT)
        assert_sum_works()
        dist.destroy_process_group()


@on_ranks(2, backend=None)
def test_such_a_store_shows_who_is_missing(rank, tmp_path):
    store = MinimalStore(tmp_path, heeds_timeouts=True)
    with pytest.raises(dist.DistBackendError, match="rank 2 of 3 has not joined"):
        dist.init_process_group("plait", store=store, rank=rank, world_size=3, timeout=timedelta(seconds=1 + rank))


class SlowStore(dist.Store):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def set(self, key, value):
        self.inner.set(key, value)

    def get(self, key):
        time.sleep(0.03)
        return self.inner.get(key)

    def check(self, keys):
        return self.inner.check(keys)


@pytest.mark.parametrize("holder", [0, 1])
@on_ranks(4, backend=None)
def test_the_rank_that_holds_the_store_may_exit_as_soon_as_it_has_joined(rank, port, holder):
    os.environ["PLAIT_HOST"] = str(rank // 2)
    if rank != holder:
        wait_for("listening")
    store = dist.TCPStore("127.0.0.1", port, is_master=rank == holder, wait_for_workers=False)
    announce("listening")
    store = SlowStore(store) if rank == 3 else store
    dist.init_process_group("plait", store=store, rank=rank, world_size=4, timeout=TIMEOUT)
    if rank == holder:
        os._exit(0)
    others = [other for other in range(4) if other != holder]
    meet("joined", others)


@on_ranks(3, backend=None)
def test_ranks_that_share_no_home_folder_are_all_told_the_cure(rank, port, tmp_path):
    (home := tmp_path / str(rank)).mkdir()
    os.environ["HOME"] = str(home)
    with pytest.raises(dist.DistBackendError, match=r"scp -p ~/\.plait-secret HOST:"):
        dist.init_process_group("plait", f"tcp://127.0.0.1:{port}", rank=rank, world_size=3, timeout=TIMEOUT)


@on_ranks(3, backend=None)
def test_the_world_refuses_a_rank_of_another_job(rank, tmp_path):
    os.environ["SLURM_JOB_ID"] = "18" if rank == 2 else "17"
    place = {"store": dist.FileStore(f"{tmp_path}/store"), "rank": min(rank, 1), "world_size": 2, "timeout": TIMEOUT}
    if rank == 2:
        with pytest.raises(dist.DistBackendError, match=r"SLURM_JOB_ID=18.*SLURM_JOB_ID=17.*PLAIT_JOB_ID"):
            dist.init_process_group("plait", **place)
        announce("refused")
        return
    if rank == 1:
        wait_for("refused")
    dist.init_process_group("plait", **place)
    assert_sum_works()


@pytest.mark.parametrize("world", ["plait", "gloo", None])
@on_ranks(2, backend=None)
def test_a_group_on_the_programs_own_store_joins_two_jobs(rank, tmp_path, world):
    """As trainers do to send their weights to a server."""
    os.environ.update(SLURM_JOB_ID=str(17 + rank), GLOO_SOCKET_IFNAME="lo")
    if world:
        dist.init_process_group(world, store=dist.HashStore(), rank=0, world_size=1)
    store = dist.FileStore(f"{tmp_path}/store")
    group, _ = c10d._new_process_group_helper(2, rank, [], "plait", store, "weights", timeout=TIMEOUT)
    ones = torch.ones(1)
    group.allreduce([ones]).wait()
    assert ones.item() == 2
    meet("summed")


@on_ranks(4, backend=None)
def test_a_group_beside_another_backends_world_uses_the_jobs_ranks_in_errors(rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    join("gloo")
    group = dist.new_group([2, 3], backend="plait")
    if rank == 2:
        with pytest.raises(dist.DistBackendError, match="rank 3"):
            dist.barrier(group, timeout=timedelta(seconds=0.5))
    meet("timed out")
    if rank == 2:
        with pytest.raises(dist.DistBackendError, match=r"rank 1 of 2 has not joined.*the job's ranks 2, 3$"):
            dist.new_group([2, 3], backend="plait", timeout=timedelta(seconds=0.3))


@on_ranks(2, backend=None)
def test_gloos_interface_takes_nccls_forms_too(rank):
    os.environ.update(PLAIT_REPLACE_GLOO="1", PLAIT_TRANSPORT="tcp")
    for form in "lo", "=lo", "l", "absent0,lo", "^absent", "^=l":
        os.environ["GLOO_SOCKET_IFNAME"] = form
        join("gloo")
        assert_sum_works()
        dist.destroy_process_group()


class Polled(dist.Store):
    """Calls a function in place of this rank's 20th poll, by when start-up has long registered the rank."""

    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function, self.polls = inner, function, 0

    def set(self, key, value):
        self.inner.set(key, value)

    def get(self, key):
        return self.inner.get(key)

    def check(self, keys):
        self.polls += 1
        if self.polls == 20:
            self.function()
        return self.inner.check(keys)


def open_store(kind, rank, port, folder):
    if kind == "file":
        return dist.FileStore(f"{folder}/store")
    if rank:
        wait_for("listening")
    store = dist.TCPStore("127.0.0.1", port, is_master=rank == 0, wait_for_workers=False)
    announce("listening")
    return store


@pytest.mark.parametrize("kind", ["tcp", "file"])
@on_ranks(3, backend=None)
def test_a_rank_may_be_restarted_before_the_last_one_comes(rank, port, tmp_path, kind):
    place = {"rank": rank, "world_size": 3, "timeout": TIMEOUT}
    if rank == 1:
        if not (first := os.fork()):
            store = open_store(kind, rank, port, tmp_path)
            wait_for("waiting")
            dist.init_process_group("plait", store=Polled(store, die), **place)
        assert os.waitpid(first, 0)[1] == signal.SIGKILL
    elif rank == 2:
        wait_for("restarted")
    store = open_store(kind, rank, port, tmp_path)
    if rank < 2:
        store = Polled(store, lambda: announce("restarted" if rank else "waiting"))
    dist.init_process_group("plait", store=store, **place)
    assert_sum_works()
    meet("summed")


def join_through_proxy(rank):
    os.environ["PLAIT_HOST"] = str(rank)
    _server = open_store("tcp", rank, 29500, None)
    store = dist.TCPStore("127.0.0.1", 29501, timeout=TIMEOUT)
    dist.init_process_group("plait", store=store, rank=rank, world_size=3, timeout=TIMEOUT)
    assert_sum_works()
    meet("summed")


@on_ranks(1, backend=None)
def test_start_up_outlasts_resets_of_the_connection_to_a_tcp_store(rank):
    """On a network of its own, because PyTorch looks up a name for each connection, which can be slow."""
    enter_namespaces(CLONE_NEWNET)
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    script = Path(__file__).parents[1] / "launchers" / "resetting_proxy.py"
    with subprocess.Popen([sys.executable, script, "127.0.0.1", "29501", "29500"], stdout=subprocess.PIPE) as proxy:
        try:
            assert proxy.stdout.readline()
            run(join_through_proxy, 3, backend=None)
        finally:
            proxy.kill()
        assert proxy.stdout.read().count(b"reset") > 3


@on_ranks(2, backend=None)
def test_start_up_fails_at_once_if_the_tcp_store_ends(rank, port):
    store = open_store("tcp", rank, port, None)
    if rank == 0:
        while store.num_keys() == 0:
            time.sleep(0.01)
        return
    start = time.monotonic()
    with pytest.raises(dist.DistNetworkError):
        dist.init_process_group("plait", store=store, rank=1, world_size=2, timeout=TIMEOUT)
    assert time.monotonic() - start < PATIENCE / 4
