"""gpu/run ends a step at its limit, keeps the diagnosis, and closes with the lines that name the causes."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from command import BUILD, PLAIT, REPOSITORY
from gpu.report import Report
from gpu.steps import Step, Verdict, run_step
from processes import wait_until

# Rank 0 waits for rank 1, which never calls.
HANGING_RANK = """
import ctypes, os, pathlib, sys, time
plait, world, work = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p(), ctypes.c_void_p()
assert plait.plait_init(None, ctypes.byref(world)) == 0
if plait.plait_rank(world) == 0:
    assert plait.plait_barrier(world, ctypes.byref(work)) == 0
pathlib.Path(sys.argv[2], str(os.getpid())).touch()
time.sleep(600)
"""


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("limit", [0, 600], ids=["its own limit", "the end of the run"])
def test_a_hung_job_is_ended_and_diagnosed_at_its_own_limit(tmp_path, limit):
    questions = itertools.count()

    def has_time():
        """Lets the job start, and runs out once both ranks stand still."""
        if next(questions) == 0:
            return True
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        return False

    rank = [sys.executable, "-c", HANGING_RANK, BUILD / "lib/libplait.so", tmp_path]
    outcome = run_step(Step("c", "hang", [PLAIT, "run", "-n", 2, *rank], limit), Path(PLAIT), has_time)
    wait_until(lambda: not any(is_alive(file.name) for file in tmp_path.iterdir()))
    if limit:
        assert outcome.verdict is Verdict.NOT_RUN
        return
    assert outcome.verdict is Verdict.HUNG
    status, _, stacks = outcome.diagnosis.partition("--- stacks")
    assert "barrier" in status
    assert "libplait.so" in stacks


def test_the_closing_lines_count_each_part_and_name_the_cause(tmp_path):
    noise = "echo 'plait host:1 info: no error: here'; echo 'order.c:7: rank 1: 3 is not 4'; seq 99; exit 1"
    report = Report(tmp_path)
    for name, script in {"good": "true", "bad": noise}.items():
        report.add(run_step(Step("c", name, ["sh", "-c", script], 60), Path(PLAIT), lambda: True), aloud=False)
    report.add(run_step(Step("torch", "late", ["true"], 60), Path(PLAIT), lambda: False), aloud=False)
    assert not report.close()
    closing = ["c: 1 passed, 1 FAILED", "torch: 1 not run", "FAILED bad", "    order.c:7: rank 1: 3 is not 4"]
    assert (tmp_path / "summary.txt").read_text().splitlines()[-4:] == closing
    assert "98\n99\nexit status 1" in (tmp_path / "failures.log").read_text()


def test_a_part_that_the_machine_cannot_run_is_refused(tmp_path):
    command = [REPOSITORY / "gpu/run", "--stand-in", "--parts", "nccl", tmp_path]
    done = subprocess.run(command, env={**os.environ, "PYTHON": sys.executable}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "gpu/run: the part nccl needs two GPUs\n")
