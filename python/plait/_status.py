"""What ``plait status`` tells, for a program."""

import json
import os
import subprocess
from typing import Any

from plait._command import PROGRAM


def status(pid: int | None = None, *, timeout: float = 1.0) -> list[dict[str, Any]]:
    """Asks the jobs that have a rank in a process, by default this one, what they wait for and what slows them down.

    Gives one dictionary for each job, as in ``plait status --json``. Most processes are in one job. This is not a
    collective: one rank or thread may ask at any time. ``timeout`` is the seconds that ranks may take to answer.
    """
    command = [PROGRAM, "status", "--json", f"--pid={os.getpid() if pid is None else pid}", f"--timeout={timeout}s"]
    answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if answer.returncode:
        raise RuntimeError(answer.stderr.decode(errors="replace").strip())
    jobs: list[dict[str, Any]] = json.loads(answer.stdout)["jobs"]
    return jobs
