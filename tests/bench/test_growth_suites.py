"""The suites that replace ranks."""

import json

from bench.growth import early_and_late
from test_comparison_command import bench  # noqa: F401 - a fixture


def test_a_trend_leaves_out_the_first_tenth():
    assert early_and_late([900, *range(1, 10)], 1) == "1.00 → 9.00"


def test_every_death_is_timed(bench, tmp_path):  # noqa: F811
    run = bench("--suites=growth,growth_rounds", "--rounds=1", "--ranks=2")
    assert run.returncode == 0, run.stderr
    results = json.loads((tmp_path / "raw.json").read_text())
    assert [len(row["seconds"]) for row in results["growth"]["rows"]] == [2] * 6
    assert all(seconds > 0 for row in results["growth"]["rows"] for seconds in row["seconds"])
    assert [len(readings) for readings in results["growth_rounds"]["layouts"].values()] == [67, 67]
