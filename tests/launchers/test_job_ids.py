"""Ranks of different launches that meet at one MASTER_PORT."""

import sys

import pytest
from cluster import check_job, failure, plain
from command import BUILD

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python"]


@pytest.mark.parametrize(
    "variable", ["SLURM_JOB_ID", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "PALS_APID", "PBS_JOBID", "LSB_JOBID"]
)
def test_a_rank_of_another_job_is_refused(a, b, member, variable):
    def start(host, rank, job):
        place = {"PLAIT_RENDEZVOUS": "tcp:10.1.0.1:29500", "PLAIT_RANK": rank, "PLAIT_SIZE": 2}
        return host.start(member, **place, **{variable: job})

    first = start(a, 0, 17)
    errors = failure(start(b, 1, 18))
    for words in f"{variable}=17", f"{variable}=18", "host b", "PLAIT_JOB_ID":
        assert words in errors
    check_job(2, first, start(b, 1, 17))


def test_rank_0_tells_whom_it_has_turned_away(a, b, member):
    other = b.start(member, **plain(1, 2, SLURM_JOB_ID=18))
    errors = failure(a.start(member, **plain(0, 2, SLURM_JOB_ID=17, PLAIT_TIMEOUT="1.5s")))
    assert "SLURM_JOB_ID=18" in errors
    assert "SLURM_JOB_ID=17" in failure(other)


@pytest.mark.parametrize(
    "ids",
    [
        [{"SLURM_JOB_ID": job, "PLAIT_JOB_ID": "both"} for job in (17, 18)],
        [{"SLURM_JOB_ID": 17}, {"SLURM_JOB_ID": 18, "PLAIT_JOB_ID": " 17 "}],
        [{"SLURM_JOB_ID": 17}, {}],
        [{"SLURM_JOB_ID": 17, "PMIX_NAMESPACE": f"slurm.pmix.17.{step}"} for step in (0, 1)],
    ],
    ids=["one id set", "the other's id set", "one without", "two steps"],
)
def test_one_job_may_span_launches(hosts, member, ids):
    check_job(2, *(host.start(member, **plain(rank, 2), **ids[rank]) for rank, host in enumerate(hosts)))


def test_the_ranks_of_one_mpiexec_have_one_id_on_all_hosts(a, member):
    command = ["mpiexec.mpich", "-launcher", "fork", "-hosts", "a,localhost", "-n", 2, "sh", "-c"]
    script = f"PLAIT_RENDEZVOUS=tcp:10.1.0.1:29500 PLAIT_RANK=$PMI_RANK PLAIT_SIZE=2 {member}"
    check_job(2, a.start(*command, script))


def test_each_hosts_torchrun_may_be_a_slurm_job_of_its_own(hosts, member):
    command = [*TORCHRUN, "--nnodes=2", "--master-addr=a", "--master-port=29500", "--rdzv-id=run"]
    check_job(2, *(h.start(*command, f"--node-rank={i}", member, SLURM_JOB_ID=17 + i) for i, h in enumerate(hosts)))


@pytest.mark.parametrize(
    ("launcher", "variable"),
    [
        (["mpirun.openmpi", "--allow-run-as-root"], "PMIX_NAMESPACE"),
        (["mpiexec.mpich", "-launcher", "fork", "-hosts", "localhost"], "mpiexec"),
        ([BUILD / "bin" / "plait", "run"], "PLAIT_LAUNCHER_SOCKET"),
    ],
    ids=["openmpi", "mpich", "plait"],
)
def test_two_launches_inside_one_slurm_job_are_two_jobs(a, b, member, launcher, variable):
    def start(host, rank):
        place = ["PLAIT_RENDEZVOUS=tcp:10.1.0.1:29500", f"PLAIT_RANK={rank}", "PLAIT_SIZE=2", "PLAIT_SECRET=shared"]
        return host.start(
            *launcher,
            "-n",
            1,
            "env",
            *place,
            member,
            SLURM_JOB_ID=17,
            PRTE_MCA_ras="^slurm",
            PRTE_MCA_plm="^slurm",
            OMPI_MCA_ras="^slurm",
            OMPI_MCA_plm="^slurm",
        )

    start(a, 0)
    assert f"has {variable}=" in failure(start(b, 1))
