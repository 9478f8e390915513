"""The GPU suites' raw results become tables with the right ratios."""

from bench.cuda import comparison_table, kernel_table, nccl_table, queueing_table, waiting_table
from test_comparison_tables import TIMES, case, cells


def test_each_way_is_compared_with_gloo():
    cases = [case(1 << 20, direct=50, staged=200, gloo=1000), case(4 << 20, direct=500, staged=2000, gloo=2500)]
    text = comparison_table({"refusal": None, "cases": cases})
    assert cells(text)[2] == ["1 MiB", "50.0", "200", "1,000", f"20.0{TIMES}", f"5.00{TIMES}"]
    assert f"direct way: mean **10.0{TIMES}**, worst 5.00{TIMES} (4 MiB)" in text
    assert f"staged way: mean **2.50{TIMES}**, worst 1.25{TIMES} (4 MiB)" in text
    assert "refused" not in text


def test_a_path_that_was_dropped_or_refused_is_marked():
    text = comparison_table({"refusal": "no IPC", "cases": [case(1 << 20, direct=500, gloo=1000)]})
    assert cells(text)[2] == ["1 MiB", "500", "dropped", "1,000", f"2.00{TIMES}", ""]
    assert "so its column shows staged calls: no IPC" in text


def test_plait_is_compared_with_nccl():
    text = nccl_table({"cases": [case(1 << 20, plait=50, nccl=25), case(4 << 20, plait=80)]})
    assert cells(text)[2:4] == [["1 MiB", "50.0", "25.0", f"0.50{TIMES}"], ["4 MiB", "80.0", "dropped", ""]]


def test_a_kernel_is_shown_as_a_share_of_the_copy():
    case = {"type": "bfloat16", "op": "avg", "sources": 4, "shift": 2, "kernel": 1.5e12, "copy": 2e12}
    case["bounded"] = 5e11
    text = kernel_table({"size": 1 << 27, "cases": [case]})
    assert cells(text)[2] == ["avg of bfloat16, 2 B off alignment", "4", "1,500", "2,000", "75%", "500"]


def test_a_wait_is_shown_with_its_cpu_time():
    assert cells(waiting_table({"cases": [[0.1, 125e-6, 0.17]]}))[2] == ["100", "125", "17%"]


def test_queueing_times_are_in_microseconds():
    assert cells(queueing_table({"calls": {"C": {"direct": 8e-6, "staged": 12e-6}}}))[2] == ["C", "8.00", "12.0", ""]
