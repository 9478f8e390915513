"""plait status on real jobs. Each test asks only its own: by a pid, or inside a network namespace of its own."""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest
from asked_jobs import starter
from command import PATIENCE, PLAIT, environment, output, plait

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user or making a namespace takes root")
start = pytest.fixture(starter, name="start")


def states(job):
    return [rank["state"] for rank in job["ranks"]]


def is_settled(job):
    """All ranks but the last have been in their call for long enough to count as stuck."""
    return all(rank["calls"] and rank["calls"][0]["age"] > 0.6 for rank in job["ranks"][:-1]) and job["culprits"]


def connected(name):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(PATIENCE)
    client.connect(name)
    return client


@contextlib.contextmanager
def as_another_user():
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.mark.parametrize("hosts", [1, 3])
def test_a_late_rank_is_shown_and_the_job_goes_on(start, hosts):
    began = time.monotonic()
    job = start(hosts=hosts)
    seen = job.until(is_settled)
    assert [(rank["pid"], rank["host"]) for rank in seen["ranks"]] == [(pid, socket.gethostname()) for pid in job.pids]
    assert states(seen) == ["alive"] * 3
    for rank in seen["ranks"][:2]:
        (call,) = rank["calls"]
        assert call.pop("age") < time.monotonic() - began
        assert call == {
            "group": "tp",
            "call": "barrier #1",
            "description": "barrier",
            "queued": False,
            "blocking": True,
        }
    named, world = seen["groups"]
    assert named["waits"] == [{"call": "barrier #1", "ranks": [0, 1], "waiting_for": [2]}]
    assert all(member.pop("counters")["total"]["calls"] == 1 for member in world["members"])
    assert world["members"] == [{"rank": rank, "last_call": "group_split #1"} for rank in range(3)]
    assert ([culprit["rank"] for culprit in seen["culprits"]], seen["cycles"]) == ([2], [])
    text = job.status("--timeout", "1min")
    assert f"Culprit: rank 2 (host {socket.gethostname()}, pid {job.pids[2]}) has not arrived" in text
    assert "ranks 0-1 wait for rank 2 in barrier #1" in text
    job.check_finishes()


def test_each_ranks_counters_are_shown_by_transport(start):
    """Ranks 0 and 1 share a host, and rank 2 is alone."""
    began = time.monotonic()
    job = start(hosts=2, scene="messages")
    named, _ = job.until(lambda seen: states(seen) == ["alive"] * 3)["groups"]
    counters = [member["counters"] for member in named["members"]]
    counts = [
        {key: (each["calls"], each["bytes_sent"], each["bytes_received"]) for key, each in rank.items()}
        for rank in counters
    ]
    assert counts == [
        {"total": (2, 100, 300), "shm": (1, 100, 0), "tcp": (1, 0, 300), "ofi": (0, 0, 0)},
        {"total": (2, 200, 100), "shm": (1, 0, 100), "tcp": (1, 200, 0), "ofi": (0, 0, 0)},
        {"total": (2, 300, 200), "shm": (0, 0, 0), "tcp": (2, 300, 200), "ofi": (0, 0, 0)},
    ]
    assert counters[2]["shm"]["wait_seconds"] == 0
    assert 0 < counters[2]["tcp"]["wait_seconds"] <= counters[2]["total"]["wait_seconds"] < time.monotonic() - began


def test_a_cycle_is_shown(start):
    job = start(ranks=2, scene="cycle")
    seen = job.until(lambda seen: seen["cycles"])
    assert (sorted(seen["cycles"][0]["ranks"]), seen["culprits"]) == ([0, 1], [])
    assert "Deadlock: " in job.status("--timeout", "1min")


def test_no_timeout_makes_a_call_look_younger(start):
    job = start(ranks=2)
    job.until(is_settled)
    answers = [json.loads(job.status("--json", "--timeout", limit))["jobs"][0] for limit in ("0.4s", "1min") * 3]
    ages = [answer["ranks"][0]["calls"][0]["age"] for answer in answers]
    assert ages == sorted(ages)


def test_stopped_and_dead_ranks_are_told_apart_and_make_nothing_hang(start):
    job = start(ranks=4, hosts=2)
    job.until(is_settled)
    for rank in (0, 3):
        os.kill(job.pids[rank], signal.SIGSTOP)
    seen = job.until(lambda seen: states(seen) == ["stopped", "alive", "alive", "stopped"])
    assert [culprit["rank"] for culprit in seen["culprits"]] == [0, 3]
    assert seen["groups"][1]["members"][3] == {"rank": 3, "last_call": "group_split #1", "counters": None}
    os.kill(job.pids[2], signal.SIGSTOP)
    job.until(lambda seen: states(seen)[:2] == ["stopped", "alive"] and "alive" not in states(seen)[2:])
    os.kill(job.pids[1], signal.SIGSTOP)
    deadline = time.monotonic() + PATIENCE
    while "stopped: 4" not in (result := plait("status", "--pid", job.pids[0], "--timeout", "50ms")).stderr:
        assert time.monotonic() < deadline, result
    assert result.returncode == 1


def test_a_rank_that_hangs_up_late_does_not_hide_those_that_have_greeted_meanwhile(start):
    job = start(ranks=2)
    job.until(is_settled)
    with connected(job.status_socket(0)) as client:
        greeting = client.recv(64)
    with socket.socket(socket.AF_UNIX) as last_rank:
        last_rank.bind(job.status_socket(0).rsplit("/", 2)[0] + "/7fffffff/0")  # the highest pid is tried last
        last_rank.listen()
        last_rank.settimeout(PATIENCE)
        for pid in job.pids:
            os.kill(pid, signal.SIGSTOP)
            while Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "T":
                time.sleep(0.01)
        command = [PLAIT, "status", "--pid", str(job.pids[0]), "--json", "--timeout", "1s"]
        with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) as status:
            with last_rank.accept()[0] as asked:
                asked.sendall(greeting)
                assert asked.recv(64)
                for pid in job.pids:
                    os.kill(pid, signal.SIGCONT)
                with connected(job.status_socket(0)) as client:
                    assert client.recv(64) == greeting  # so the command, which connected earlier, has one too
                time.sleep(1)
            answer = status.communicate(timeout=PATIENCE)[0]
    assert status.returncode == 0
    assert len(json.loads(answer)["jobs"][0]["ranks"]) == 2


def test_a_dead_rank_and_the_group_that_it_has_failed_are_shown(start):
    job = start()
    job.until(is_settled)
    os.kill(job.pids.pop(0), signal.SIGKILL)
    job.pids.reverse()  # only the last rank outlives the error
    seen = job.until(lambda seen: states(seen)[0] == "dead" and seen["groups"][0]["failure"])
    assert "has died" in seen["groups"][0]["failure"]


@pytest.mark.parametrize(
    ("name", "in_json", "in_text"),
    [
        ('a"\\\n\x1b[2J\x9bé%s', 'a"\\\n\x1b[2J\x9bé%s', 'a"\\\\x0a\\x1b[2J\\x9bé%s'),
        (os.fsdecode(b"a\xff"), "a?", "a?"),
    ],
)
def test_names_stay_text(start, name, in_json, in_text):
    job = start(ranks=2, name=name)
    assert job.until(is_settled)["groups"][0]["name"] == in_json
    text = job.status("--timeout", "1min")
    assert f'Group "{in_text}": ranks 0-1' in text
    assert not {"\x1b", "\x9b"} & set(text)


def test_silent_slow_and_confused_clients_hold_nothing_up(start):
    job = start(ranks=2, scene="many groups")
    with contextlib.ExitStack() as clients:
        for rank in range(2):
            for request in [b""] * 40 + [b"x", b"\xff" * 64, struct.pack("d", 1)]:
                clients.enter_context(connected(job.status_socket(rank))).sendall(request)
        assert len(job.until(is_settled)["groups"]) == 1002
        assert "and 970 more groups" in job.status("--timeout", "1min")
        assert job.status("--timeout", "1min", "--all").count("Group ") == 1002
        job.check_finishes()


@needs_root
def test_another_user_is_told_nothing(start):
    job = start(ranks=1)
    status_socket = job.status_socket(0)
    with connected(status_socket) as own:
        assert own.recv(8)
    with as_another_user():
        other_user = connected(status_socket)
    with other_user:
        assert other_user.recv(8) == b""


@needs_root
def test_another_users_socket_under_a_ranks_name_is_asked_nothing():
    with socket.socket(socket.AF_UNIX) as listener:
        with as_another_user():
            listener.bind(f"\0plait/status/0/{os.urandom(8).hex()}/{os.getpid():x}/0")
            listener.listen()
        result = plait("status", "--pid", os.getpid())
        assert (result.returncode, result.stdout) == (1, "")
        assert "not a rank of a job of yours" in result.stderr
        with listener.accept()[0] as client:
            assert client.recv(8) == b""


@needs_root
def test_without_arguments_it_finds_every_job(start):
    nothing = plait("status", "--json", under=("unshare", "--net"))
    assert (nothing.returncode, json.loads(nothing.stdout)) == (1, {"jobs": []})
    assert "no job" in nothing.stderr
    first = start(ranks=1, under=("unshare", "--net"))
    inside = ("nsenter", "--net", "--target", str(first.pids[0]))
    second = start(ranks=2, under=inside)
    jobs = json.loads(output("status", "--json", "--timeout", "1min", under=inside))["jobs"]
    assert sorted([rank["pid"] for rank in job["ranks"]] for job in jobs) == sorted([first.pids, second.pids])


@pytest.mark.parametrize("arguments", [["4711"], ["--timeout", "never"], ["--timeout", "0"], ["--pid", "x"]])
def test_a_bad_command_line_is_refused(arguments):
    assert plait("status", "--pid", os.getpid(), *arguments).returncode == 2
