"""Starts jobs for the tests of plait status, and asks them."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from command import BUILD, PATIENCE, PLAIT, environment, output, plait


class Job:
    def __init__(self, script, ranks, hosts, scene, name, under):
        program = [sys.executable, "-S", Path(__file__).with_name(script), BUILD / "lib" / "libplait.so", scene, name]
        command = [*under, PLAIT, "run", "-n", str(ranks), "--hosts", str(hosts), "--keep-going", *program]
        self.launcher = subprocess.Popen(command, env=environment(), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        places = sorted(tuple(map(int, self.launcher.stdout.readline().split())) for _ in range(ranks))
        self.pids = [pid for _, pid in places]

    def status(self, *flags):
        return output("status", "--pid", self.pids[0], *flags)

    def until(self, condition):
        """The first answer that meets the condition."""
        deadline = time.monotonic() + PATIENCE
        while True:
            result = plait("status", "--pid", self.pids[0], "--json")
            (job,) = json.loads(result.stdout)["jobs"]
            if result.returncode == 0 and condition(job):
                return job
            assert time.monotonic() < deadline, job
            time.sleep(0.1)

    def status_socket(self, rank):
        lines = Path("/proc/net/unix").read_text(errors="replace").splitlines()
        names = {line.split()[-1] for line in lines if "@plait/status/" in line}
        (name,) = (name for name in names if name.split("/")[4] == f"{self.pids[rank]:x}")
        return "\0" + name[1:]

    def check_finishes(self):
        os.kill(self.pids[-1], signal.SIGUSR1)
        assert self.launcher.wait(PATIENCE) == 0

    def end(self):
        if self.launcher.poll() is None:
            for pid in self.pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.launcher.communicate(timeout=PATIENCE)


def starter():
    """The body of a fixture that starts jobs, and ends them after the test."""
    with contextlib.ExitStack() as jobs:

        def start_job(ranks=3, hosts=1, scene="late", name="tp", under=(), script="stuck_rank.py"):
            job = Job(script, ranks, hosts, scene, name, under)
            jobs.callback(job.end)
            return job

        yield start_job
