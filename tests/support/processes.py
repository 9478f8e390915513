"""Forks the ranks of a job from pytest, and waits for what other processes and threads do."""

import contextlib
import multiprocessing
import multiprocessing.connection
import signal
import time

FORK = multiprocessing.get_context("fork")


@contextlib.contextmanager
def forked(body, size):
    """Starts body(rank) in a process for each rank, and kills whichever are left at the end."""

    def run(rank):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        body(rank)

    processes = [FORK.Process(target=run, args=(rank,), name=f"rank {rank}") for rank in range(size)]
    with contextlib.ExitStack() as stack:
        for process in processes:
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        yield processes


def assert_ranks_end(processes, seconds, killed=()):
    """The ranks in killed must die of SIGKILL, and the others succeed."""
    running = {process.sentinel: rank for rank, process in enumerate(processes)}
    deadline = time.monotonic() + seconds
    while running:
        ended = multiprocessing.connection.wait(running, deadline - time.monotonic())
        assert ended, f"ranks {sorted(running.values())} hang"
        for rank in map(running.pop, ended):
            processes[rank].join()
            status = processes[rank].exitcode
            assert status == (-signal.SIGKILL if rank in killed else 0), f"rank {rank} has ended with status {status}"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition has not held within {seconds} s"
        time.sleep(0.01)
