import json

from bench.priority import priority_ratios, priority_table
from test_comparison_command import bench  # noqa: F401 - a fixture


def test_percentiles_rates_and_shares_follow_from_the_readings():
    def batch(library, together, latencies):
        return {"contestant": library, "alone": 0.5, "together": together, "calls": 2, "latencies": latencies}

    readings = [
        batch("plait:auto:high", 0.625, [n * 1e-6 for n in range(100, 0, -1)]),
        batch("gloo:auto:normal", 1.0, [990e-6] * 10),
    ]
    assert [round(ratio.value, 6) for ratio in priority_ratios({"readings": readings})] == [10]
    lines = priority_table({"size": 10**9, "way": "async", "readings": readings}).splitlines()
    plait, gloo = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:4])
    assert plait == ["plait", "50.0", "99.0", "10.0\N{MULTIPLICATION SIGN}", "80.0", "2.00", "1.60", "80%"]
    assert gloo == ["Gloo", "990", "990", "1.00\N{MULTIPLICATION SIGN}", "5.00", "2.00", "1.00", "50%"]


def test_urgent_calls_are_timed_from_pytorch_and_from_c(bench, tmp_path):  # noqa: F811
    run = bench("--suites=priority", "--contestants=plait", "--sizes=1M", "--rounds=1")
    assert run.returncode == 0, run.stderr
    readings = json.loads((tmp_path / "raw.json").read_text())["priority"]["readings"]
    assert [each["contestant"] for each in readings] == ["plait:auto:high", "plait:tcp:high", "plait:auto:normal", "c"]
    assert all(each["alone"] > 0 and each["together"] > 0 for each in readings)
