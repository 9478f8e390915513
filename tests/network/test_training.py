"""The fine-tuning example on two hosts, under torchrun."""

import re
import subprocess
import sys

import pytest
from command import REPOSITORY, TEXT
from jobs import PORT

EXAMPLE = [REPOSITORY / "examples/finetune.py", TEXT, "--steps=2", "--batch=2", "--sequence-length=32", "--no-dropout"]
PATIENCE = 600


def losses(output):
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


def test_two_hosts_follow_one_process(cluster):
    # This also fetches the model, which the hosts could not.
    alone = subprocess.run([sys.executable, *EXAMPLE], stdout=subprocess.PIPE, text=True, timeout=PATIENCE, check=True)
    assert len(losses(alone.stdout)) == 2

    hosts = [cluster.add_host(), cluster.add_host()]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += [f"--master-addr={hosts[0].address()}", f"--master-port={PORT}"]
    variables = {"HF_HUB_OFFLINE": 1, "OMP_NUM_THREADS": 1}
    for host in hosts:
        host.set_names(f"node{host.number}", {f"node{each.number}": [each.address()] for each in hosts})
    nodes = [host.start(*torchrun, f"--node-rank={host.number}", *EXAMPLE, variables=variables) for host in hosts]
    outputs = [node.communicate(timeout=PATIENCE)[0] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0]
    assert losses(outputs[0]) == pytest.approx(losses(alone.stdout), abs=1e-3)
