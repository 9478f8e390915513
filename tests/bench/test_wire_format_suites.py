"""The suite that times wire formats."""

import json

from test_comparison_command import bench  # noqa: F401 - a fixture


def test_a_format_is_timed_beside_gloo_and_checked_within_its_error(bench, tmp_path):  # noqa: F811
    run = bench("--suites=wire", "--hosts=2x1", "--wire-formats=int8", "--sizes=64k", "--rounds=1")
    assert run.returncode == 0, run.stderr
    (row,) = json.loads((tmp_path / "raw.json").read_text())["wire"]["rows"]
    assert set(row["seconds"]) == {"gloo", "int8"}
