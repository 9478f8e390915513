"""What PLAIT_LOG prints in real jobs."""

import re
import subprocess

import pytest
from cluster import PATIENCE, failure, plain
from command import BUILD

SECRET = "correct-horse-battery"


def alone(*command, **variables):
    """Runs a command on this host, outside any namespace."""
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=PATIENCE, check=False)


def plait_run(member, *flags, **variables):
    done = alone(BUILD / "bin" / "plait", "run", "-n", "3", *flags, member, **variables)
    assert done.returncode == 0, done.stderr
    return done.stderr


def logs(*ranks):
    printed = [rank.communicate(timeout=PATIENCE)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * len(ranks), printed
    return printed


def levels(log):
    return set(re.findall(r"plait \S+:\d+ (\w+): ", log))


@pytest.mark.parametrize("variables", [{}, {"PLAIT_LOG": "off"}, {"PLAIT_LOG": "error"}, {"PLAIT_LOG": "warn"}])
def test_a_healthy_job_prints_nothing_below_info(member, variables):
    assert plait_run(member, "--hosts", "2", **variables) == ""


def test_a_bad_level_is_refused_with_the_good_ones(member):
    done = alone(member, PLAIT_LOG="verbose")
    assert done.returncode != 0
    assert 'PLAIT_LOG: "verbose" is not one of off, error, warn, info, debug' in done.stderr


@pytest.mark.parametrize(("level", "expected"), [("off", set()), ("error", {"error"}), ("info", {"error", "info"})])
def test_a_failed_start_up_is_logged_as_an_error(member, tmp_path, level, expected):
    job = {"PLAIT_RANK": "1", "PLAIT_SIZE": "2", "PLAIT_RENDEZVOUS": f"local:{abs(hash(tmp_path))}"}
    log = alone(member, PLAIT_LOG=level, PLAIT_TIMEOUT="0.1s", **job).stderr
    assert levels(log) == expected
    assert log.count("no answer from the store at local:") == (level == "info")


def test_a_process_without_a_launcher_says_so(member):
    log = alone(member, PLAIT_LOG="Info").stderr
    assert "launcher: none found" in log
    assert "rendezvous: none, since the job has one rank" in log


@pytest.mark.parametrize(("level", "expected"), [("info", {"info"}), ("debug", {"info", "debug"})])
def test_each_rank_tells_its_choices_once_and_never_the_secret(member, level, expected):
    log = plait_run(member, "--hosts", "2", PLAIT_LOG=level, PLAIT_SECRET=SECRET)
    assert levels(log) == expected
    for words in "launcher: plait run", "rendezvous: the store that rank 0 hosts at local:", "interface: lo, since":
        assert log.count(words) == 3
    assert log.count("listening for peers at 127.0.0.1:") == 3
    assert log.count("over shm, since it is on this host") == 2
    assert log.count("over tcp, since it counts as another host") == 4
    assert log.count("traffic between hosts is encrypted") == 3
    assert ("connected to rank" in log) == (level == "debug")
    assert SECRET not in log


def test_the_log_tells_what_is_not_protected(member):
    log = plait_run(member, "--hosts", "2", PLAIT_LOG="info", PLAIT_ENCRYPT="off")
    assert log.count("traffic between hosts is not encrypted") == 3


@pytest.mark.parametrize(
    ("setting", "reason", "network"),
    [("auto", "eth0, since it leads to the rendezvous", 1), ("eth1", "eth1, since PLAIT_INTERFACE asks for it", 2)],
)
def test_the_interface_comes_with_its_reason_and_address(hosts, member, setting, reason, network):
    variables = {"PLAIT_LOG": "info", "PLAIT_INTERFACE": setting}
    ranks = [host.start(member, 2, **plain(rank, 2), **variables) for rank, host in enumerate(hosts)]
    for number, log in enumerate(logs(*ranks), 1):
        assert "launcher: the environment, recognised by RANK" in log
        assert "no launcher reports deaths" in log
        assert "hosts at 10.1.0.1:29500, from MASTER_ADDR and MASTER_PORT" in log
        assert log.count(f"interface: {reason}") == 2  # the member joins twice
        assert f"listening for peers at 10.{network}.0.{number}:" in log


def test_addresses_that_cannot_be_used_are_named(a, b, member):
    """Host a cannot bind new0's address, which is still tentative. Neither host has a route to the other's eth1."""
    a.run("ip", "link", "add", "new0", "type", "veth", "peer", "name", "new1")
    a.run("ip", "address", "add", "fd00:9::1/64", "dev", "new0")
    a.run("ip", "link", "set", "new0", "up")
    b.run("ip", "address", "flush", "dev", "eth1")
    b.run("ip", "address", "add", "10.3.0.2/24", "dev", "eth1")
    variables = {"PLAIT_LOG": "info", "PLAIT_INTERFACE": "new0,eth1,eth0"}
    first, second = logs(*(host.start(member, **plain(rank, 2), **variables) for rank, host in enumerate((a, b))))
    assert "dropping an address: cannot listen at [fd00:9::1]" in first
    assert re.search(r"cannot connect to rank \d at 10\.[23]\.0\.\d:\d+ \(.+\); trying its next", first + second)


def test_a_client_with_another_secret_is_a_warning_that_shows_neither(a, b, member):
    root = a.start(member, **plain(0, 2, PLAIT_SECRET=SECRET, PLAIT_LOG="warn"))
    refused = failure(b.start(member, **plain(1, 2, PLAIT_SECRET="another-horse", PLAIT_LOG="debug")))
    log, _ = logs(root, b.start(member, **plain(1, 2, PLAIT_SECRET=SECRET)))
    assert levels(log) == {"warn"}
    assert "has refused a client whose PLAIT_SECRET differs" in log
    assert "horse" not in log + refused


def test_a_relay_that_is_out_of_reach_is_named_once(a, b, member):
    """Rank 1 should relay to rank 17, but publishes an address on eth1, to which rank 17's host has no route."""
    b.run("ip", "address", "flush", "dev", "eth1")
    interfaces = ["eth1,eth0" if rank == 1 else "eth0" for rank in range(18)]
    ranks = [
        (b if rank == 17 else a).start(member, **plain(rank, 18, PLAIT_LOG="info", PLAIT_INTERFACE=interfaces[rank]))
        for rank in range(18)
    ]
    printed = logs(*ranks)
    assert [log.count("from the store instead of from rank 1") for log in printed] == [0] * 17 + [1]
    assert "no answer at 10.2.0.1:" in printed[17]


@pytest.mark.parametrize(
    ("launcher", "protocol"),
    [(["mpiexec.mpich"], "PMI"), (["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"], "PMIx")],
)
def test_an_mpi_launcher_is_named(a, member, launcher, protocol):
    (log,) = logs(a.start(*launcher, "-n", 2, member, PLAIT_LOG="info"))
    assert log.count(f"launcher: the {protocol} launcher") == 2
    assert log.count(f"rendezvous: through the launcher, by {protocol}\n") == 2
