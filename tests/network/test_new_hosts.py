"""Growing onto other hosts. Each newcomer is started as the only rank of a job of its own."""

import os

import pytest
from jobs import Rank, ask, do, exercise, expect_success, start_job
from namespaces import await_true

SECRET = {"PLAIT_SECRET": "known to the test's ranks"}
PORT = 29600


def start_newcomers(hosts, address, **settings):
    newcomers = [Rank(host, 0, 1, host.address(), **SECRET, **settings) for host in hosts]
    ask(newcomers, "join_at", address)
    return newcomers


def grow(members, newcomers, address):
    do(members, "grow", address, len(newcomers))
    expect_success(newcomers)
    exercise(members + newcomers)


def test_a_job_outlives_its_first_host_with_the_store_and_all_first_processes(cluster):
    first, second, third = (cluster.add_host() for _ in range(3))
    founders = start_job([first, first], "127.0.0.1", **SECRET)
    address = f"tcp:{first.address()}:{PORT}"
    ranks = start_newcomers([second, third, third], address)
    grow(founders, ranks, address)
    first.unplug()
    for founder in founders:
        founder.process.kill()
    do(ranks, "shrink", 1.5)
    for host in (second, third):  # at least one of them does not have rank 0
        address = f"tcp:{host.address()}:{PORT}"
        newcomers = start_newcomers([second], address)
        grow(ranks, newcomers, address)
        ranks += newcomers
    do(ranks, "leave")


@pytest.mark.skipif("PLAIT_TEST_LONG" not in os.environ, reason="it waits for two heartbeats")
def test_a_newcomer_whose_leader_vanishes_finds_the_next(cluster):
    lost, heir, other = (cluster.add_host() for _ in range(3))
    other.set_names("other", {"leader": [lost.address(), heir.address()]})
    address = f"tcp:leader:{PORT}"
    ask(start_job([lost], **SECRET), "grow", address, 2)
    await_true(lost.listeners)
    newcomers = start_newcomers([other], address, PLAIT_HEARTBEAT=2)
    await_true(lambda: "bytes_received" in other.run("ss", "--tcp", "--info"))  # the leader has answered
    lost.unplug()
    grow(start_job([heir], **SECRET), newcomers, address)
