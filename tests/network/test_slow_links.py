"""plait status tells a slow link from a late rank."""

import json
import time

import pytest
from jobs import LIBRARY, ask, start_job
from namespaces import PATIENCE

PLAIT = LIBRARY.parents[1] / "bin/plait"


def shape(cluster, host, rate):
    limit = ["root", "tbf", "rate", rate, "burst", "32k", "latency", "200ms"]
    host.run("tc", "qdisc", "add", "dev", "eth0", *limit)
    cluster.switch.run("tc", "qdisc", "add", "dev", host.port(), *limit)


def slowdowns(host):
    """Once the job has run for two seconds. What is said of the CPUs, which other tests use too, is left out."""
    deadline = time.monotonic() + PATIENCE
    while True:
        (job,) = json.loads(host.run(PLAIT, "status", "--json", "--timeout=30s"))["jobs"]
        if all(rank["waiting"]["whole"]["seconds"] * rank["waiting"]["whole"]["share"] > 2 for rank in job["ranks"]):
            return [each for each in job["slowdowns"]["whole"] if each["kind"] != "cpus"]
        assert time.monotonic() < deadline, job
        time.sleep(0.5)


@pytest.mark.parametrize("ranks_per_host", [1, 2])
def test_the_host_behind_a_shaped_link_is_named(cluster, ranks_per_host):
    hosts = [cluster.add_host() for _ in range(4)]
    hosts[2].set_names("narrow", {})
    shape(cluster, hosts[2], "50mbit")
    ask(start_job([host for host in hosts for _ in range(ranks_per_host)]), "allreduce_for_ever", 1 << 17)
    (found,) = slowdowns(hosts[0])
    assert (found["kind"], found["ranks"]) == ("link", list(range(2 * ranks_per_host, 3 * ranks_per_host)))
    assert found["text"].startswith("the link of host narrow (rank")
    assert found["share"] > 0.5


def test_a_long_delay_is_not_taken_for_a_late_rank(cluster):
    hosts = [cluster.add_host(), cluster.add_host()]
    hosts[1].delay(milliseconds=20, jitter=0)
    ask(start_job(hosts), "allreduce_for_ever", 1)
    (found,) = slowdowns(hosts[0])
    assert (found["kind"], found["ranks"]) == ("link", [0, 1])
    assert found["text"].startswith("the link between host ")
