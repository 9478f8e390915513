"""Raw results become tables, which replace only their own part of a page."""

import pytest
from bench import BenchError
from bench.comparison_table import comparison_table
from bench.footprint import memory_table
from bench.page import replace_section

TIMES = "\N{MULTIPLICATION SIGN}"


def cells(text):
    return [
        [cell.strip() for cell in line.strip("|").split("|")] for line in text.splitlines() if line.startswith("| ")
    ]


def case(size, **microseconds):
    batches = {name: [[time * 1e-6, 1e-7, 1e-7]] * 3 for name, time in microseconds.items()}
    return {"size": size, "batches": batches}


def render(*cases):
    fields = {"threshold": 0.17, "limit": 10}
    return comparison_table(fields | {"names": ["plait", "mpich", "impi"], "cases": cases})


def test_the_ratio_is_to_the_fastest_peer_at_each_size():
    text = render(case(8, plait=1, mpich=8, impi=9), case(1 << 20, plait=4000, mpich=3000, impi=2000))
    header, _, *rows = cells(text)
    assert header == ["Size", "Cores", "plait", "MPICH", "Intel MPI", "Ratio"]
    assert rows == [
        ["8 B", "near", "1.00", "8.00", "9.00", f"8.00{TIMES}"],
        ["1 MiB", "near", "4,000", "3,000", "2,000", f"0.50{TIMES}"],
    ]


def test_a_dropped_peer_is_shown_and_not_compared():
    assert cells(render(case(8, plait=1, impi=3)))[-1] == ["8 B", "near", "1.00", "dropped", "3.00", f"3.00{TIMES}"]


def test_memory_is_the_growth_for_each_rank():
    mebibytes = [(0, 100, 90, 50), (0, 100, 90, 51), (8, 104, 91, 56), (8, 108, 93, 56)]
    readings = [{"size": size, "rss": a << 20, "pss": b << 20, "host_shared": c << 20} for size, a, b, c in mebibytes]
    assert cells(memory_table({"readings": readings}))[-1] == ["8 B", "6.00", "2.00", "3.00"]


def test_only_the_named_section_is_replaced_and_its_text_stays_text():
    page = "a\n<!-- bench:x -->\n{}\n<!-- /bench:x -->\nb\n<!-- bench:y -->\nkept\n<!-- /bench:y -->\n"
    assert replace_section(page.format("old\nlines"), "x", r"new \1") == page.format(r"new \1")


def test_a_missing_section_is_appended():
    assert replace_section("prose\n", "x", "new") == "prose\n\n<!-- bench:x -->\nnew\n<!-- /bench:x -->\n"


def test_a_lone_marker_is_an_error():
    with pytest.raises(BenchError, match="/bench:x"):
        replace_section("<!-- bench:x -->\nprose\n", "x", "new")
