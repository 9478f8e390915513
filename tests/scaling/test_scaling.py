"""Steps, memory and threads grow no faster than the number of messages, groups, shrinks or callbacks."""

import json
import os
import subprocess

import pytest
from command import BUILD, PLAIT


def run(workload, count, hosts=1):
    """Rank 0's reading, with the steps of all ranks. They do not poll, so that waiting takes few steps."""
    command = [PLAIT, "run", "-n", "3", "--hosts", str(hosts), BUILD / "bin/scaling_counted"]
    environment = os.environ | {"PLAIT_SPIN": "0"}
    output = subprocess.check_output([*command, workload, str(count)], env=environment, text=True, timeout=120)
    lines = [json.loads(line) for line in output.splitlines()]
    (reading,) = (line for line in lines if "heap" in line)
    return reading | {"steps": sum(line.get("steps", 0) for line in lines)}


@pytest.mark.parametrize(
    ("workload", "count", "hosts"),
    [
        ("sends", 20_000, 1),
        ("sends", 20_000, 3),
        ("receives", 20_000, 1),
        ("timeouts", 10_000, 1),
        ("shrinks", 3_000, 1),
    ],
)
def test_each_item_takes_a_bounded_number_of_steps(workload, count, hosts):
    """Looking through all the items once for each would take several times as many."""
    assert run(workload, count, hosts)["steps"] / count < 100_000


@pytest.mark.parametrize("hosts", [1, 2])
def test_shrinks_keep_no_memory(hosts):
    assert run("shrinks", 3_000, hosts)["heap"] - run("shrinks", 300, hosts)["heap"] < 2_700 * 32


def test_callbacks_that_wait_for_each_other_share_few_threads():
    """32 threads run callbacks. A pause of the whole machine can double that."""
    assert run("callbacks", 3_000)["threads"] < 140
