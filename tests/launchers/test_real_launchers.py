"""torchrun, MPICH's mpiexec and Open MPI's mpirun start a C program that has no setting."""

import sys

import pytest
from cluster import check_job, failure, output, peers, plain
from command import BUILD

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python"]
MPIEXEC = ["mpiexec.mpich"]
MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]
BOTH = pytest.mark.parametrize("launcher", [MPIEXEC, MPIRUN], ids=["mpich", "openmpi"])


def test_torchrun_spans_two_hosts(hosts, member):
    """It gives no id here, and that of the Slurm job around each host's torchrun does not count."""
    flags = ["--nnodes=2", "--master-addr=a", "--master-port=29500"]
    agents = [
        h.start(*TORCHRUN, *flags, f"--node-rank={i}", f"--nproc-per-node={i + 1}", member, 3, SLURM_JOB_ID=17 + i)
        for i, h in enumerate(hosts)
    ]
    assert peers(check_job(3, *agents)) <= {"10.1.0.1", "10.1.0.2"}


def test_torchrun_restarts_ranks_on_its_store_inside_another_launcher(a, member):
    """The first attempt ends in the middle of its second start-up."""
    script = """if [ $TORCHELASTIC_RESTART_COUNT = 1 ]; then exec "$0"; fi
                PLAIT_TIMEOUT=3s "$0" $((2 - RANK)) >/dev/null"""
    command = [*TORCHRUN, "--nproc-per-node=2", "--master-port=29500", "--max-restarts=1", "sh", "-c", script, member]
    check_job(2, a.start(*MPIRUN, "-n", 1, *command))


@BOTH
@pytest.mark.parametrize("ranks", [1, 5])
def test_an_mpi_launcher_sees_a_clean_exit_after_several_jobs(a, member, launcher, ranks):
    check_job(ranks, a.start(*launcher, "-n", ranks, member, 3))


@pytest.mark.parametrize(
    "command",
    [
        [*MPIEXEC, "-launcher", "rsh", "-iface", "eth0", "-hosts", "a:2,b:1", "-launcher-exec"],
        [*MPIRUN, "--mca", "oob_tcp_if_include", "eth0", "--host", "a:2,b:1", "--mca", "plm_rsh_agent"],
    ],
    ids=["mpich", "openmpi"],
)
def test_an_mpi_launcher_spans_two_hosts(a, b, member, tmp_path, command):
    shell = tmp_path / "shell-on-b"
    shell.write_text(f'#!/bin/sh\nshift\nexec {" ".join(b.enter)} sh -c "$*"\n')
    shell.chmod(0o755)
    found = peers(check_job(3, a.start(*command, shell, "-n", 3, member, 2))) - {"127.0.0.1"}  # PMIx's own
    assert found
    assert found <= {"10.1.0.1", "10.1.0.2"}


def test_a_script_of_nccl_tests_starts_several_ranks_in_each_process(hosts):
    bench = [BUILD / "bin" / "plait", "bench", "allreduce", "-g", 2, "-e", 8, "-n", 1, "-w", 0]
    processes = [host.start(*bench, **plain(rank, 2, PLAIT_SECRET="s" * 32)) for rank, host in enumerate(hosts)]
    table, _ = map(output, processes)
    assert "# Hosts: 2 " in table
    assert "ranks: 4 " in table


@pytest.mark.parametrize(
    ("outer", "inner"),
    [(MPIEXEC, MPIRUN), (MPIRUN, MPIEXEC), (MPIEXEC, [BUILD / "bin" / "plait", "run"])],
    ids=["openmpi in mpich", "mpich in openmpi", "plait in mpich"],
)
def test_the_innermost_launcher_wins(a, member, outer, inner):
    check_job(3, a.start(*outer, "-n", 1, *inner, "-n", 3, member, **plain(1, 2)))


@BOTH
def test_a_rendezvous_setting_takes_ranks_from_the_launcher(a, member, launcher):
    check_job(3, a.start(*launcher, "-n", 3, member, PLAIT_RENDEZVOUS="tcp:localhost:4711"))


def on_rank_1(script, member):
    """Runs `script` before the member, on that rank alone. Open MPI 5.0.7 crashes on a list of programs."""
    return ["sh", "-c", f'if [ "$PMI_RANK$PMIX_RANK" = 1 ]; then {script}; fi; exec "$0"', member]


@BOTH
def test_a_rank_that_never_joins_ends_in_a_timeout(a, member, launcher):
    job = a.start(*launcher, "-n", 2, *on_rank_1("exec sleep 3", member), PLAIT_TIMEOUT="0.5s")
    assert "not all 2 ranks have joined" in failure(job)


@BOTH
def test_secrets_that_differ_are_named(a, member, launcher):
    job = a.start(*launcher, "-n", 2, *on_rank_1("PLAIT_SECRET=theirs", member), PLAIT_SECRET="ours")
    assert "PLAIT_SECRET is set on rank" in failure(job)


def test_a_launcher_that_cannot_be_used_is_an_error(a, member):
    assert "leave out -pmi-port" in failure(a.start(*MPIEXEC, "-pmi-port", "-n", 2, member))
    assert "PMI_FD: 99 is not an open socket" in failure(a.start(member, PMI_FD=99, PMI_RANK=0, PMI_SIZE=2))
