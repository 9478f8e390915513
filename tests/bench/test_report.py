"""One run's results reach the performance page, its list of losses and the README's table."""

import re

import pytest
from bench.options import PAGE, ROOT, parse_options
from bench.report import ROW_ORDER, report
from bench.suites import OTHER_SUITES, PAGE_SUITES

README = ROOT / "README.md"


def options(*flags):
    return parse_options(flags, list(PAGE_SUITES), list(OTHER_SUITES))


def result(**calls):
    """Takes each call's ratios at 8 B and at 1 KiB."""

    def case(size, ratio):
        return {"size": size, "batches": {"plait": [(1, 0, 0)] * 3, "mpich": [(ratio, 0, 0)] * 3}}

    comparisons = {call: [case(8, small), case(1024, large)] for call, (small, large) in calls.items()}
    place = {"ranks": 2, "cpus": [0, 1], "cpu_model": "some CPU", "versions": {}, "command": "", "foreign_load": 0}
    return {"threshold": 0.17, "comparisons": comparisons} | place


def section(page, name):
    text = re.search(f"<!-- bench:{name} -->(.*)<!-- /bench:{name} -->", page.read_text(), re.DOTALL)[1]
    return text.replace("\N{MULTIPLICATION SIGN}", "").strip().splitlines()


@pytest.fixture
def files(tmp_path):
    return options(f"--page={tmp_path}/page.md", f"--readme={tmp_path}/readme.md")


def test_a_suite_without_a_table_on_the_page_still_shows_its_losses(files):
    report("calls_tcp", result(gather=(0.5, 0.8), scatter=(4, 0.9), reduce=(0.97, 46)), files)
    title = "Every call over loopback TCP"
    assert (
        section(files.page, "calls_tcp")[0] == f"- {title}, against Open MPI: mean **2.00**, worst 0.50 (gather, 8 B)."
    )
    assert section(files.page, "losses")[2:] == [
        f"| {title} | Open MPI | 4 of 6 | 0.50 (gather, 8 B); 0.90 (scatter, 1 KiB) |"
    ]
    assert section(files.readme, "speed")[2:] == [f"| {title} | Open MPI | 2.00 | 0.50 (gather, 8 B) |"]


def test_a_new_run_changes_only_its_own_rows(files):
    report("calls_tcp", result(gather=(0.5, 2)), files)
    (other,) = section(files.page, "losses")[2:]
    report("calls", result(reduce=(0.98, 2)), files)
    own = "| Every collective and message | MPI | 1 of 2 | 0.98 (reduce, 8 B) |"
    assert section(files.page, "losses")[2:] == [own, other]
    report("calls", result(reduce=(2, 2)), files)
    assert section(files.page, "losses")[2:] == [other]


def test_only_a_run_with_the_suites_own_defaults_rewrites_the_manual():
    assert (options().page, options("--suites=calls").readme) == (PAGE, README)
    assert (options("--rounds=15").page, options("--rounds=15").readme) == (None, None)


def test_the_manual_has_a_place_for_each_suite_and_no_figure_that_none_rewrites():
    assert set(re.findall(r"<!-- bench:(\w+) -->", PAGE.read_text())) == {*PAGE_SUITES, "losses", "versions"}
    rows = section(PAGE, "losses")[2:] + section(README, "speed")[2:]
    assert {row.split("|")[1].strip() for row in rows} <= set(ROW_ORDER)
