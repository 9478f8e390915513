"""What plait status tells of ranks that are slow, but not stuck."""

import os
import signal
import socket

import pytest
from asked_jobs import starter

start = pytest.fixture(starter, name="start")


@pytest.fixture
def run(start):
    return lambda scene, ranks=4, hosts=1: start(ranks, hosts, scene, script="slow_rank.py")


def blamed(job, period="whole"):
    """The tests share their CPUs with other programs, so what is said of those is left out."""
    return [(each["kind"], each["ranks"]) for each in job["slowdowns"][period] if each["kind"] != "cpus"]


def share_for(job, rank, culprit, period="whole"):
    reasons = job["ranks"][rank]["waiting"][period]["reasons"]
    return sum(each["share"] for each in reasons if (each["cause"], each["ranks"]) == ("late", [culprit]))


def lasted(seconds):
    return lambda job: all(rank["waiting"] and rank["waiting"]["whole"]["seconds"] > seconds for rank in job["ranks"])


@pytest.mark.parametrize(("scene", "ranks", "hosts"), [("late", 4, 1), ("late", 8, 4), ("late_and_large", 6, 2)])
def test_a_late_rank_is_named_with_its_host(run, scene, ranks, hosts):
    job = run(scene, ranks, hosts)
    others = set(range(ranks)) - {2}
    seen = job.until(lambda seen: lasted(1)(seen) and all(share_for(seen, rank, 2) > 0.3 for rank in others))
    assert blamed(seen)[0] == ("rank", [2])
    assert all(share_for(seen, rank, 2) <= seen["ranks"][rank]["waiting"]["whole"]["share"] <= 1 for rank in others)
    assert seen["ranks"][0]["waiting"]["whole"]["reasons"][0]["hosts"] == [socket.gethostname()]
    text = job.status("--timeout", "1min")
    assert f"Slow since the start: rank 2 (host {socket.gethostname()}, pid {job.pids[2]}) is late: ranks 0, 1" in text
    assert f"% for rank 2 (host {socket.gethostname()})" in text
    assert "No call is being held up" not in text


@pytest.mark.parametrize("hosts", [1, 4])
def test_a_chain_of_groups_and_messages_is_followed_to_its_end(run, hosts):
    seen = run("chain", hosts=hosts).until(lambda seen: all(share_for(seen, rank, 3) > 0.7 for rank in range(3)))
    assert all(share_for(seen, rank, 3) > 3 * share_for(seen, rank, rank + 1) for rank in range(2))


def test_a_chain_leads_through_a_rank_that_does_not_wait_itself(run):
    run("relayed", hosts=2).until(lambda seen: share_for(seen, 0, 3) > 0.25)


def test_an_earlier_culprit_is_named_only_since_the_start(run):
    job = run("changing")
    job.until(lambda seen: ("rank", [1]) in blamed(seen, "recent"))
    seen = job.until(lambda seen: blamed(seen, "recent") == [("rank", [2])] and share_for(seen, 0, 1, "recent") < 0.05)
    assert share_for(seen, 0, 1) * seen["ranks"][0]["waiting"]["whole"]["seconds"] > 1
    assert 5 <= seen["ranks"][0]["waiting"]["recent"]["seconds"] < 10.5
    assert "Slow in the last seconds: rank 2 " in job.status("--timeout", "1min")


@pytest.mark.parametrize(("scene", "hosts"), [("balanced", 1), ("balanced", 2), ("early_calls", 1)])
def test_a_balanced_job_blames_nobody(run, scene, hosts):
    seen = run(scene, hosts=hosts).until(lasted(3))
    assert blamed(seen) == blamed(seen, "recent") == []
    assert all(0 < rank["waiting"]["whole"]["share"] < 0.5 for rank in seen["ranks"])


@pytest.mark.parametrize("hosts", [1, 4])
def test_a_stopped_rank_is_late_and_has_not_waited(run, hosts):
    job = run("balanced", hosts=hosts)
    os.kill(job.pids[1], signal.SIGSTOP)
    job.until(lambda seen: seen["ranks"][1]["state"] != "alive" and share_for(seen, 0, 1) > 0.5)
    os.kill(job.pids[1], signal.SIGCONT)
    assert blamed(job.until(lasted(0)))[0] == ("rank", [1])


def test_threads_that_outnumber_their_cpus_are_pointed_out(run):
    def is_pointed_out(job):
        texts = [each["text"] for each in job["slowdowns"]["whole"] if (each["kind"], each["ranks"]) == ("cpus", [1])]
        return any("have 1 CPU," in text and "use fewer threads (OMP_NUM_THREADS)" in text for text in texts)

    run("threads", ranks=3, hosts=3).until(is_pointed_out)
