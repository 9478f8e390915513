"""Networks that are slow, lose packets or part, and hosts that vanish."""

import signal
import time

import pytest
from jobs import PORT, ask, do, exercise, expect_success, start_job

HEARTBEAT = 2
LARGE = 4 << 20


def check_unreachable(rank, culprit, address):
    outcome = rank.outcome()
    assert (outcome["status"], outcome["faulty"]) == ("rank unreachable", [culprit]), outcome
    assert f"rank {culprit} (" in outcome["message"]
    assert f"{address}:" in outcome["message"]
    return outcome["message"]


@pytest.mark.parametrize("sockets", [1, 3])
def test_collectives_are_right_under_delay_and_loss(cluster, sockets):
    near, lossy, far = (cluster.add_host() for _ in range(3))
    far.delay(milliseconds=5, jitter=2)
    lossy.filter("numgen inc mod 50 == 49 counter drop")
    ranks = start_job([near, far, lossy, near, far], PLAIT_SOCKETS=sockets)
    exercise(ranks)
    assert lossy.counted_packets() > 0
    start = time.monotonic()
    for _ in range(10):
        do(ranks, "barrier")
    assert time.monotonic() - start > 10 * 0.003, "the delay was not in effect"
    do(ranks, "leave")


@pytest.mark.parametrize("busy", [False, True], ids=["before the call", "in a large call"])
def test_each_side_of_a_partition_names_the_other_and_its_address(cluster, busy):
    hosts = [cluster.add_host(), cluster.add_host()]
    ranks = start_job(hosts, PLAIT_HEARTBEAT=HEARTBEAT)
    exercise(ranks)
    if busy:
        ask(ranks, "allreduce_for_ever", LARGE)
        time.sleep(0.2)
    for host in hosts:
        host.filter("drop")
    if not busy:
        ask(ranks, "barrier")
    for rank in range(2):
        assert "PLAIT_HEARTBEAT" in check_unreachable(ranks[rank], 1 - rank, hosts[1 - rank].address())
    do(ranks, "leave")


def test_every_survivor_names_a_host_that_vanishes(cluster):
    first, second, lost = (cluster.add_host() for _ in range(3))
    ranks = start_job([first, second, lost, first, second], PLAIT_HEARTBEAT=HEARTBEAT)
    exercise(ranks)
    ask(ranks, "allreduce_for_ever", 100_000)
    lost.unplug()
    ranks.pop(2).process.kill()
    for rank in ranks:
        check_unreachable(rank, 2, lost.address())
    do(ranks, "leave")


def test_a_partition_shorter_than_the_heartbeat_only_delays_the_call(cluster):
    hosts = [cluster.add_host(), cluster.add_host()]
    ranks = start_job(hosts)
    exercise(ranks)
    hosts[1].unplug()
    ask(ranks, "allreduce", 100_000)
    assert not ranks[0].has_answered(within=1)
    hosts[1].plug_in()
    expect_success(ranks)


def test_stopped_and_idle_ranks_outlive_the_heartbeat(cluster):
    ranks = start_job([cluster.add_host() for _ in range(3)], PLAIT_HEARTBEAT=HEARTBEAT)
    exercise(ranks)
    caller, stopped, idle = ranks
    stopped.process.send_signal(signal.SIGSTOP)
    caller.ask("allreduce", LARGE)
    assert not caller.has_answered(within=3 * HEARTBEAT)
    stopped.process.send_signal(signal.SIGCONT)
    ask([stopped, idle], "allreduce", LARGE)
    expect_success(ranks)


@pytest.mark.parametrize("verdict", ["drop", "reject with tcp reset", "reject with icmpx admin-prohibited"])
def test_a_firewall_that_opens_only_the_rendezvous_is_reported_with_the_address(cluster, verdict):
    hosts = [cluster.add_host(), cluster.add_host()]
    for host in hosts:
        host.filter(f"tcp flags syn / syn,ack tcp dport != {PORT} {verdict}")
    ranks = start_job(hosts, PLAIT_HEARTBEAT=HEARTBEAT)
    ask(ranks, "barrier")
    for rank in range(2):
        assert "firewall" in check_unreachable(ranks[rank], 1 - rank, hosts[1 - rank].address())
