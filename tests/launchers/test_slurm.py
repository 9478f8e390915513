"""srun, on a Slurm cluster of two hosts whose daemons and files belong to the test."""

import os

import pytest
from cluster import PATIENCE, check_job, failure, peers
from processes import wait_until

CONFIGURATION = """
ClusterName=test
SlurmctldHost=a(10.1.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
PlugStackConfig={folder}/none
MailProg=/bin/true
MpiDefault=none
TmpFS={folder}/%n
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SlurmdParameters=config_overrides
NodeName=a NodeAddr=10.1.0.1 CPUs=4
NodeName=b NodeAddr=10.1.0.2 CPUs=4
PartitionName=all Nodes=a,b Default=YES OverSubscribe=FORCE
"""


@pytest.fixture
def srun(a, b, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")  # short, for the sockets in it
    slurm = {"SLURM_CONF": folder / "slurm.conf"}
    slurm["SLURM_CONF"].write_text(CONFIGURATION.format(folder=folder))
    key = folder / "munge.key"
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    a.start("/usr/sbin/munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
    wait_until((folder / "munge.socket").exists)
    a.start("sh", "-c", "exec /usr/sbin/slurmctld -D 2>/dev/null", **slurm)
    for host in a, b:
        host.start("sh", "-c", "exec /usr/sbin/slurmd -D 2>/dev/null", **slurm)
    wait_until(lambda: a.run("sinfo", "--noheader", "--Node", "--format=%T", **slurm).split() == ["idle"] * 2, PATIENCE)
    return lambda *words, **variables: a.start("srun", "--nodes=2", "--ntasks=3", *words, **slurm, **variables)


@pytest.mark.parametrize("protocol", ["pmi2", "pmix"])
def test_srun_spans_two_hosts(srun, member, protocol):
    found = peers(check_job(3, srun(f"--mpi={protocol}", member, 3, WORLD_SIZE=3))) - {"127.0.0.1"}  # libpmix's own
    assert found
    assert found <= {"10.1.0.1", "10.1.0.2"}


def test_srun_without_pmi_needs_a_rendezvous(srun, member):
    check_job(3, srun(member, PLAIT_RENDEZVOUS="tcp:a:29500"))
    check_job(3, srun(member, MASTER_ADDR="a", MASTER_PORT=29500))
    assert "add --mpi=pmi2" in failure(srun(member))
