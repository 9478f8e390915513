"""RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or PLAIT_RENDEZVOUS: rank 0 hosts the store."""

import shutil
import sys
from pathlib import Path

import pytest
from cluster import check_job, failure, plain, serve_tcp_store

BRIEF = {"PLAIT_TIMEOUT": "0.5s"}


def visit(host, role):
    other = host.start(sys.executable, Path(__file__).with_name("other_program.py"), role)
    assert other.stdout.readline(), other.stderr.read()


@pytest.mark.parametrize("address", ["10.1.0.1", "fd00:1::1", "[fd00:1::1]", " a "])
def test_ranks_of_two_hosts_join_again_and_again(hosts, member, address):
    check_job(5, *(hosts[rank % 2].start(member, 4, **plain(rank, 5, address)) for rank in reversed(range(5))))


@pytest.mark.parametrize("uri", ["tcp:localhost:4711", "TCP://[::1]:4711", " tcp : 127.0.0.1 : 4711 "])
def test_a_rendezvous_setting_wins_over_the_variables(a, member, uri):
    check_job(2, *(a.start(member, PLAIT_RENDEZVOUS=uri, **plain(rank, 2, "10.1.0.2")) for rank in range(2)))


def test_64_ranks_of_one_host_keep_no_tcp_socket(a, member):
    found = check_job(64, *(a.start(member, **plain(rank, 64)) for rank in range(64)))
    assert [report["sockets"] for report in found] == [[]] * 64


def test_a_store_at_loopback_is_closed_to_other_hosts(a, b, member):
    first = a.start(member, **plain(0, 2, "localhost"))
    assert "refused" in failure(b.start(member, **plain(1, 2, **BRIEF)))
    check_job(2, first, a.start(member, **plain(1, 2, "localhost")))


@pytest.mark.parametrize("role", ["strays", "bad lengths"])
def test_other_others_leave_start_up_undisturbed(a, b, member, role):
    first = a.start(member, **plain(0, 2, PLAIT_SECRET="ours"))
    visit(b, role)
    check_job(2, first, b.start(member, **plain(1, 2, PLAIT_SECRET="ours\n")))


def test_a_rank_with_another_secret_is_told_and_disturbs_nobody(a, b, member):
    first = a.start(member, **plain(0, 2, PLAIT_SECRET="sesame"))
    for secret in "Sesame", "":
        errors = failure(b.start(member, **plain(1, 2, PLAIT_SECRET=secret)))
        assert "PLAIT_SECRET" in errors
        assert "10.1.0.1:29500" in errors
        assert "esame" not in errors
    check_job(2, first, b.start(member, **plain(1, 2, PLAIT_SECRET="sesame")))


@pytest.mark.parametrize(("size", "at_tcp_store"), [(4, False), (24, False), (24, True)])
def test_hosts_that_share_no_home_folder_all_fail_at_once_with_the_cure(hosts, member, tmp_path, size, at_tcp_store):
    homes = [tmp_path / host.name for host in hosts]
    for home in homes:
        home.mkdir()
    store = serve_tcp_store(hosts[0]) if at_tcp_store else {}

    def start():
        return [
            hosts[rank % 2].start(member, **plain(rank, size, HOME=homes[rank % 2], **store)) for rank in range(size)
        ]

    for errors in map(failure, start()):
        assert "scp -p ~/.plait-secret HOST:" in errors
        assert "timed out" not in errors
    shutil.copy2(homes[0] / ".plait-secret", homes[1])
    check_job(size, *start())


def test_a_rank_of_another_job_with_another_home_folder_disturbs_nobody(a, b, member, tmp_path):
    (other := tmp_path / "other").mkdir()
    first = a.start(member, **plain(0, 2, HOME=tmp_path, SLURM_JOB_ID=17))
    assert "PLAIT_SECRET" in failure(b.start(member, **plain(1, 2, HOME=other, SLURM_JOB_ID=18)))
    check_job(2, first, b.start(member, **plain(1, 2, HOME=tmp_path, SLURM_JOB_ID=17)))


@pytest.mark.parametrize("other", ["theirs", ""])
def test_all_ranks_of_a_local_job_learn_that_their_secrets_differ(a, member, other):
    secrets = enumerate(["ours", "ours", other])
    ranks = [a.start(member, PLAIT_RENDEZVOUS="local:x", **plain(rank, 3, PLAIT_SECRET=s)) for rank, s in secrets]
    for rank in ranks:
        assert "PLAIT_SECRET is" in failure(rank)


@pytest.mark.parametrize(
    ("address", "cause"),
    [("10.1.0.1", "refused"), ("10.9.9.9", "unreachable"), ("10.1.0.77", "not answer"), ("nowhere.invalid", "ame")],
)
def test_an_unreachable_rendezvous_is_named(b, member, address, cause):
    errors = failure(b.start(member, **plain(1, 2, address, **BRIEF)))
    for words in f"{address}:29500", cause, "Check MASTER_ADDR and MASTER_PORT":
        assert words in errors


def test_a_taken_port_is_named(a, b, member):
    visit(a, "listener")
    assert "10.1.0.1:29500: another program" in failure(a.start(member, **plain(0, 2)))
    assert "does not answer as the store would" in failure(b.start(member, **plain(1, 2, **BRIEF)))


@pytest.mark.parametrize(("role", "words"), [("other program", "is not plait"), ("other version", "protocol 999 and")])
def test_a_server_that_speaks_otherwise_is_named(a, b, member, role, words):
    visit(a, role)
    assert words in failure(b.start(member, **plain(1, 2)))


def test_both_sides_of_a_wrong_size_are_told(a, b, member):
    first = a.start(member, **plain(0, 2))
    assert "rank 2 was told that the job has 3 ranks, and rank 0 that it has 2" in failure(
        b.start(member, **plain(2, 3))
    )
    for rank in b.start(member, **plain(1, 3)), first:
        assert "rank 1 was told that the job has 3 ranks, and rank 0 that it has 2" in failure(rank)


def test_the_ranks_that_a_size_too_large_leaves_missing_are_named(a, b, member):
    for rank in b.start(member, **plain(1, 4)), a.start(member, **plain(0, 4, PLAIT_TIMEOUT="2s")):
        assert "ranks 2 and 3 of 4 have not joined" in failure(rank)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"RANK": "two"}, 'RANK: "two"'),
        ({"RANK": 2}, "RANK: 2 is not from 0 to 1"),
        ({"RANK": ""}, "RANK is not set"),
        ({"WORLD_SIZE": ""}, "WORLD_SIZE is not set"),
        ({"WORLD_SIZE": 0}, "WORLD_SIZE: 0"),
        ({"MASTER_ADDR": ""}, "MASTER_ADDR is not set"),
        ({"MASTER_PORT": ""}, "MASTER_PORT is not set"),
        ({"MASTER_PORT": 65536}, 'MASTER_PORT: "65536"'),
        ({"PLAIT_RENDEZVOUS": "tcp:a"}, '"tcp:a" is neither'),
        ({"PLAIT_RENDEZVOUS": "tcp::1"}, '"tcp::1" is neither'),
    ],
)
def test_a_bad_variable_is_named(a, member, change, words):
    assert words in failure(a.start(member, **plain(1, 2) | change))


def test_a_launcher_that_tells_only_the_rank_and_size_needs_an_address(hosts, member):
    assert "set MASTER_ADDR and MASTER_PORT" in failure(hosts[0].start(member, PMI_RANK=0, PMI_SIZE=2))
    uri = {"MASTER_ADDR": "10.1.0.1", "MASTER_PORT": 29500}
    check_job(2, *(host.start(member, PMI_RANK=rank, PMI_SIZE=2, **uri) for rank, host in enumerate(hosts)))


@pytest.mark.parametrize("variables", [{"RANK": 3}, {"WORLD_SIZE": 1}, {"SLURM_PROCID": 0, "SLURM_NTASKS": 4}])
def test_variables_that_describe_no_job_leave_a_world_of_one(a, member, variables):
    check_job(1, a.start(member, **variables))
