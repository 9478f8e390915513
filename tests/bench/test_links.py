"""The suite that compares collectives on shaped links, and the hosts that it runs on."""

import json
from argparse import ArgumentTypeError

import pytest
from bench.hosts import parse_hosts
from bench.links import link_table
from test_comparison_command import bench  # noqa: F401 - a fixture


def test_hosts_are_products_and_sums():
    assert parse_hosts("4x2") == [2, 2, 2, 2]
    assert parse_hosts("3+2x1") == [3, 1, 1]


@pytest.mark.parametrize("text", ["", "4", "1x8", "2x0", "2+", "2x2x2", "257x1"])
def test_other_hosts_are_refused(text):
    with pytest.raises(ArgumentTypeError, match="such as 4x2"):
        parse_hosts(text)


def test_a_cell_has_plaits_time_and_the_ratio():
    row = {"hosts": "4x2", "delay": 1, "call": "reduce", "type": "bfloat16", "size": 1024}
    header, _, line, *_ = link_table(
        {"megabits": 1000, "rows": [row | {"seconds": {"plait": 0.1, "gloo": 0.25}}]}
    ).splitlines()
    assert "Call of 1 KiB" in header
    assert "4x2, 1 ms" in header
    assert "`reduce` of bfloat16" in line
    assert "100 (2.50" in line


def test_the_links_have_their_rate_and_delay(bench, tmp_path):  # noqa: F811
    flags = "--hosts=2+1 --megabits=200 --delays=5 --sizes=1m --types=bfloat16 --torch-calls=all_reduce,barrier"
    run = bench("--suites=links", "--contestants=plait", "--rounds=1", *flags.split())
    assert run.returncode == 0, run.stderr
    reduced, barrier = (
        row["seconds"]["plait"] for row in json.loads((tmp_path / "raw.json").read_text())["links"]["rows"]
    )
    assert reduced > 0.035
    assert barrier > 0.005
