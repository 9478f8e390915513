"""Runs a test of plait.init() as the ranks of a job: forked from pytest, or as a script under a launcher."""

import functools
import inspect
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

from command import PLAIT, environment
from processes import assert_ranks_end, forked

import plait

PATIENCE = 60  # seconds after which a test counts as hung


def new_address():
    return f"local:test-{uuid.uuid4()}"


def run_ranks(body, size, killed=()):
    """Runs body(rank) in a process for each rank."""
    with forked(body, size) as processes:
        assert_ranks_end(processes, PATIENCE, killed)


def on_world(size, hosts=1, killed=(), **options):
    """Makes a test, whose first parameter is its world, run on each rank of a new job."""

    def decorate(body):
        @functools.wraps(body)
        def test(**arguments):
            def run(rank):
                host = f"host{rank * hosts // size}"
                settings = {"timeout": PATIENCE} | options
                body(plait.init(rank=rank, size=size, rendezvous=address, host=host, **settings), **arguments)

            address = new_address()
            run_ranks(run, size, killed)

        test.__signature__ = inspect.Signature(list(inspect.signature(body).parameters.values())[1:])
        return test

    return decorate


def assert_sum_works(group):
    values = memoryview(bytearray(8)).cast("q")
    values[0] = group.rank + 1
    group.allreduce(values)
    assert values[0] == group.size * (group.size + 1) // 2


def plait_run(size, *flags):
    return [PLAIT, "run", "-n", str(size), *flags]


def start_script(launcher, source, **variables):
    """source is a program's text, or its path."""
    program = [source] if isinstance(source, Path) else ["-c", textwrap.dedent(source)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([*launcher, sys.executable, *program], env=environment(**variables), text=True, **streams)


def finish_script(process, status=0):
    try:
        printed, _ = process.communicate(timeout=PATIENCE)
    finally:
        process.terminate()
    assert process.returncode == status, printed
    return printed


def run_script(launcher, source, status=0, **variables):
    return finish_script(start_script(launcher, source, **variables), status)
