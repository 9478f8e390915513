"""The comparison's medians in the form that plait.plot reads, and the picture that stands beside the page."""

import importlib.util
import json
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench import BenchError, cuda
from bench.comparison_table import comparison_table
from bench.libraries import TITLES
from bench.medians import PLACEMENTS, like_medians
from bench.options import ROOT
from bench.process import Command, run
from bench.suites import SUITES, Result

PICTURED_SUITE = "allreduce"

Times = dict[int, Mapping[str, float]]  # seconds by size and library


def times_by_placement(name: str, result: Result) -> dict[str | None, Times]:
    """Has every size in each placement that was seen at all, and is empty unless the suite compares over sizes."""
    if SUITES[name].render is cuda.comparison_table:
        return {None: {case["size"]: cuda.medians(case) for case in result["cases"]}}
    if SUITES[name].render is not comparison_table:
        return {}
    sizes = {case["size"]: like_medians(case["batches"], result["threshold"]) for case in result["cases"]}
    seen = [where for where in PLACEMENTS if any(where in medians for medians in sizes.values())]
    return {where: {size: medians.get(where, {}) for size, medians in sizes.items()} for where in seen}


def plot_fields(name: str, result: Result) -> dict[str, Any]:
    """A time is None where the placement was not seen or the library had been dropped."""
    medians = [
        {
            "cores": where,
            "contestant": TITLES[library],
            "size": size,
            "time_us": times[library] * 1e6 if library in times else None,
            "algbw": size / times[library] / 1e9 if library in times else None,
        }
        for where, sizes in times_by_placement(name, result).items()
        for library in dict.fromkeys(library for times in sizes.values() for library in times)
        for size, times in sizes.items()
    ]
    return {"title": SUITES[name].title.removesuffix(", µs").replace("`", ""), "medians": medians} if medians else {}


def check_matplotlib() -> None:
    if not importlib.util.find_spec("matplotlib"):
        raise BenchError(f"the page's picture needs matplotlib: run {sys.executable} -m pip install matplotlib")


def draw_picture(result: Result, path: Path) -> None:
    """Shows one placement if that was seen at every size, and otherwise both."""
    placements = times_by_placement(PICTURED_SUITE, result)
    if not placements:
        path.unlink(missing_ok=True)
        return
    choice = [f"--only=cores={where}" for where, sizes in placements.items() if all(sizes.values())][:1]
    with tempfile.NamedTemporaryFile("w", prefix="plait-bench-") as file:
        json.dump({PICTURED_SUITE: result | plot_fields(PICTURED_SUITE, result)}, file)
        file.flush()
        flags = ["--label=", *choice, "-o", str(path)]
        run(Command([sys.executable, "-m", "plait.plot", file.name, *flags], {"PYTHONPATH": str(ROOT / "python")}))
