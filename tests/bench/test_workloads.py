"""The PyTorch workloads of the comparison, at a tiny size, and their table."""

import itertools

import torch.distributed as dist
from bench.ranks.gpt import Shape
from bench.ranks.workloads import WORKLOADS
from bench.workloads import workload_ratios, workload_table
from ranks import on_ranks

TINY = Shape(layers=2, width=16, heads=4, vocabulary=32, context=3)


def verdicts(workload):
    return [call.is_right(call.run()) for call in itertools.islice(WORKLOADS[workload](TINY), 4)]


@on_ranks(3)
def test_each_workload_gives_what_one_process_gives(rank):
    assert {name: all(verdicts(name)) for name in WORKLOADS} == dict.fromkeys(WORKLOADS, True)


@on_ranks(2)
def test_a_call_that_does_nothing_is_noticed(rank, monkeypatch):
    monkeypatch.setattr(dist, "all_reduce", lambda tensor, group=None: None)
    assert not all(verdicts("decode"))


def test_the_table_compares_like_placements_only():
    def batches(near, far):
        return [(near, 0.1e-6, 0.1e-6)] * 3 + [(far, 0.3e-6, 0.3e-6)] * 3 + [(99, 0.1e-6, 0.3e-6)]

    case = {"plait": batches(0.2, 0.4), "gloo": batches(0.6, 0.8), "free": batches(0.15, 0.1)}
    result = {"threshold": 0.17, "cases": [{"workload": "ddp", "batches": case}]}
    assert workload_ratios(result) == [(2, "DDP step", "")]
    text = workload_table(result)
    header, _, near, far = (
        [cell.strip(" \N{MULTIPLICATION SIGN}") for cell in line.split("|")[2:-1]] for line in text.splitlines()[:4]
    )
    assert header == ["Cores", "plait", "Gloo", "Free", "Ratio"]
    assert near == ["near", "200", "600", "150", "3.00"]
    assert far == ["far", "400", "800", "100", "2.00"]
