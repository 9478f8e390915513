"""The calls of the comparison with Gloo notice wrong results, and their tables follow from the batches."""

import torch.distributed as dist
from bench.ranks.torch_calls import repeat
from bench.torch_call_titles import TORCH_CALLS
from bench.torch_calls import free_table, gloo_ratios, gloo_table
from ranks import on_ranks

TIMES = "\N{MULTIPLICATION SIGN}"


@on_ranks(3)
def test_each_call_is_right_once_it_has_run_and_not_before(rank):
    for name in TORCH_CALLS:
        calls = repeat(name, 400)
        for _ in range(2):
            call = next(calls)
            verdicts = [None] * 3
            dist.all_gather_object(verdicts, call.is_right(None))
            assert all(verdicts) == ("barrier" in name), name
            assert call.is_right(call.run()), name


def result_of(peer, **calls):
    def case(size, own, others):
        return {"size": size, "batches": {"plait": [(own, 0, 0)] * 3, peer: [(others, 0, 0)] * 3}}

    return {"threshold": 0.17, "comparisons": {call: [case(*each) for each in cases] for call, cases in calls.items()}}


def cells(line):
    return [cell.strip() for cell in line.split("|")[1:-1]]


def test_the_table_against_gloo_sums_up_tensors_and_objects_apart():
    result = result_of("gloo", reduce=[(400, 1e-5, 8e-5), (24 * 10**6, 1e-3, 2e-3)], gather_object=[(400, 2e-5, 3e-5)])
    lines = gloo_table(result).splitlines()
    assert cells(lines[0]) == ["", "400 B", "24 MB"]
    assert cells(lines[2]) == ["`reduce`", f"10.0 (8.00{TIMES})", f"1,000 (2.00{TIMES})"]
    assert gloo_ratios(result, on_objects=False) == [(8, "`reduce`", "400 B"), (2, "`reduce`", "24 MB")]
    assert [str(ratio) for ratio in gloo_ratios(result, on_objects=True)] == [f"1.50{TIMES} (`gather_object`, 400 B)"]


def test_the_table_against_free_calls_gives_the_difference():
    lines = free_table(result_of("free", all_reduce=[(400, 7e-6, 5e-6)])).splitlines()
    assert cells(lines[2]) == ["`all_reduce`", "400 B", "near", "7.00", "5.00", "2.00"]
