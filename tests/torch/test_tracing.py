"""PLAIT_TRACE under PyTorch, where processes fork and die."""

import json
import os
import subprocess
import sys
import textwrap
import time

import pytest
import torch.distributed as dist
from ranks import assert_sum_works, die, meet, run


def calls_by_rank(path):
    events = json.loads(path.read_text())
    ranks = {event["pid"]: event["args"]["name"].split()[1] for event in events if event["name"] == "process_name"}
    calls = {int(rank): [] for rank in ranks.values()}
    for event in events:
        if event.get("cat") == "call":
            calls[int(ranks[event["pid"]])].append((event["name"], event["args"]["status"] == "ok"))
    return calls


def test_a_killed_rank_leaves_its_earlier_calls_and_the_survivor_adds_its_failure(tmp_path, monkeypatch):
    path = tmp_path / "trace.json"
    monkeypatch.setenv("PLAIT_TRACE", str(path))

    def body(rank):
        assert_sum_works()
        while path.read_text().count('"cat":"call"') < 2:
            time.sleep(0.01)
        meet("written")
        if rank == 1:
            die()
        with pytest.raises(dist.DistBackendError):
            dist.barrier()

    run(body, 2, killed=[1])
    assert calls_by_rank(path) == {0: [("allreduce", True), ("barrier", False)], 1: [("allreduce", True)]}


def test_a_forked_child_neither_writes_nor_holds_the_trace(tmp_path, monkeypatch):
    path = tmp_path / "trace.json"
    monkeypatch.setenv("PLAIT_TRACE", str(path))

    def holds_it():
        return any(os.path.realpath(f"/proc/self/fd/{name}") == str(path) for name in os.listdir("/proc/self/fd"))

    def body(rank):
        assert_sum_works()
        if (child := os.fork()) == 0:
            dist.destroy_process_group()
            os._exit(holds_it())
        assert holds_it()
        assert os.waitpid(child, 0)[1] == 0

    run(body, 2)
    assert calls_by_rank(path) == {0: [("allreduce", True)], 1: [("allreduce", True)]}


def test_a_trace_that_could_not_be_written_decides_the_exit_status(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_TRACE", str(tmp_path / "trace.json"))
    program = """
        import resource, torch.distributed as dist
        dist.init_process_group("plait", store=dist.HashStore(), rank=0, world_size=1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for _ in range(100):
            dist.barrier()
        dist.destroy_process_group()
        print("trained")
    """
    job = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True, check=False)
    assert (job.returncode, job.stdout) == (1, "trained\n")
    assert "cannot write the trace" in job.stderr
