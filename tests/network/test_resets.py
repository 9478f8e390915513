"""Resets and outages that both ranks outlive. They may delay a call, but none may fail."""

import signal
import time

import pytest
from jobs import PORT, ask, do, exercise, expect_success, start_job, start_ranks
from namespaces import await_true

both_ways = pytest.mark.parametrize("encrypt", ["on", "off"], ids=["encrypted", "clear"])


def reset_connections(host):
    """Gives their number."""
    return len(host.run("ss", "--kill", "--no-header", "--tcp", "--numeric", "state", "established").splitlines())


@both_ways
def test_a_job_goes_on_when_its_connections_are_reset(cluster, encrypt):
    hosts = [cluster.add_host(), cluster.add_host()]
    ranks = start_job([*hosts, hosts[0]], PLAIT_ENCRYPT=encrypt, PLAIT_SOCKETS=2)
    exercise(ranks)
    assert reset_connections(hosts[0]) > 0
    exercise(ranks)
    resets = 0
    while resets < 100:
        ask(ranks, "collectives", 100_000)
        while not ranks[0].has_answered(within=0):
            resets += reset_connections(hosts[resets % 2])
        expect_success(ranks)
    do(ranks, "leave")


@both_ways
def test_a_firewall_that_resets_each_new_connection_for_a_while_only_delays_the_call(cluster, encrypt):
    hosts = [cluster.add_host(), cluster.add_host()]
    ranks = start_job(hosts, PLAIT_ENCRYPT=encrypt)
    exercise(ranks)
    for host in hosts:
        host.filter("tcp flags psh counter reject with tcp reset")
    ask(ranks, "collectives", 50_000)
    await_true(lambda: sum(host.counted_packets() for host in hosts) > 20)
    for host in hosts:
        host.filter()
    expect_success(ranks)


def test_an_outage_just_as_two_ranks_first_need_each_other_only_delays_them(cluster):
    """Each job has another reason to connect. The last one's root has sent all its data, and finalises."""
    hosts = [cluster.add_host(), cluster.add_host()]
    requests = [("allreduce", 100_000), ("message", 100_000), ("shrink", 20)]
    requests += [("urgent_barrier",), ("broadcast_and_leave", 100)]  # these ranks have a connection for normal calls
    cases = [(request, encrypt) for request in requests for encrypt in ("on", "off")]
    jobs = [start_ranks(hosts, MASTER_PORT=PORT + i, PLAIT_ENCRYPT=case[1]) for i, case in enumerate(cases)]
    everyone = [rank for job in jobs for rank in job]
    do(everyone, "join")
    assert not hosts[0].peers()
    do(everyone[-8:], "allreduce", 1)
    hosts[1].unplug()
    for job, (request, _) in zip(jobs, cases, strict=True):
        ask(job, *request)
    time.sleep(5)
    assert not any(rank.has_answered(within=0) for rank in everyone)
    hosts[1].plug_in()
    expect_success(everyone)


def test_a_death_during_an_outage_is_reported_when_the_outage_ends(cluster):
    """The heartbeat is longer than the test waits."""
    hosts = [cluster.add_host(), cluster.add_host()]
    survivor, victim = start_job(hosts, PLAIT_HEARTBEAT="10m")
    exercise([survivor, victim])
    hosts[1].unplug()
    victim.process.send_signal(signal.SIGKILL)
    victim.process.wait()
    survivor.ask("barrier")
    assert not survivor.has_answered(within=0.3)
    hosts[1].plug_in()
    outcome = survivor.outcome()
    assert outcome["status"] in ("rank died", "rank unreachable")
    assert outcome["faulty"] == [1]
