"""The table of round trips over libfabric."""

from bench.fabric import ping_pong_table


def test_the_ratio_is_the_median_of_those_of_neighbouring_runs():
    pairs = [(10e-6, 20e-6), (40e-6, 40e-6), (20e-6, 60e-6)]
    *_, row = ping_pong_table({"cases": [{"size": 8, "pairs": pairs}]}).splitlines()
    assert [cell.strip() for cell in row.split("|")[1:-1]] == ["8 B", "20.0", "40.0", "2.00\N{MULTIPLICATION SIGN}"]
