"""The command itself, with plait as its only library. PLAIT_TEST_BUILD names plait's build folder."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from bench.python_calls import ON_ARRAYS, ON_OBJECTS

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PLAIT_TEST_BUILD", ROOT / "build")).resolve()


@pytest.fixture
def bench(tmp_path):
    def run(*flags, **environment):
        places = [
            "--build",
            BUILD,
            "--peers",
            tmp_path,
            "--json",
            tmp_path / "raw.json",
            "--page",
            tmp_path / "page.md",
        ]
        command = [sys.executable, "-m", "bench", *places, *flags]
        return subprocess.run(
            command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=300
        )

    return run


def test_plait_runs_every_collective_and_the_saved_results_give_the_same_tables(bench, tmp_path):
    suites = ["allreduce", "calls", "mpi_calls", "crowded", "busy", "memory", "encrypted"]
    only_printed = ["types", "subslice_hosts"]
    flags = [
        "--suites",
        ",".join(suites + only_printed),
        "--contestants=Plait",
        "--sizes=1 MiB",
        "--rounds=1",
        "--ranks=3",
    ]
    run = bench(*flags, "--limit=120")
    assert run.returncode == 0, run.stderr
    assert list(json.loads((tmp_path / "raw.json").read_text())) == suites + only_printed
    page = (tmp_path / "page.md").read_text()
    assert set(re.findall(r"<!-- bench:(\w+) -->", page)) == {*suites, "losses", "versions"}
    # There are no medians, and so no picture, if the cores moved during every batch.
    pictures = [file.read_text() for file in tmp_path.glob("page.svg")]
    assert len(pictures) == ("medians" in json.loads((tmp_path / "raw.json").read_text())["allreduce"])
    assert all(">1 MiB</text>" in picture for picture in pictures)
    (tmp_path / "page.svg").write_text("stale")
    (tmp_path / "raw.json").write_text((tmp_path / "raw.json").read_text(), "utf-8-sig", newline="\r\n")
    assert bench("--replay", tmp_path / "raw.json").stdout == run.stdout
    assert [file.read_text() for file in tmp_path.glob("page.svg")] == pictures


def test_a_suite_that_fails_is_named_and_the_next_one_runs_with_its_own_defaults(bench, tmp_path):
    run = bench("--suites=jax,memory", "--python=/nowhere", "--ranks=2", PLAIT_SECRET="not for the page")
    assert run.returncode == 1
    assert "cannot run /nowhere" in run.stderr
    assert run.stderr.endswith("--suites=jax runs them again\n")
    page = (tmp_path / "page.md").read_text()
    assert re.findall(r"^\| (\d+ \w+) ", page, re.MULTILINE) == ["8 B", "64 KiB", "1 MiB", "128 MiB"]
    assert "`python3 -m bench --suites=memory --ranks=2`" in page


def test_a_suite_that_hangs_is_ended(bench, tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\nexec sleep 1000\n")
    python.chmod(0o755)
    run = bench("--suites=torch", f"--python={python}", "--suite-limit=1")
    assert "the suite took over 1 s" in run.stderr
    assert run.stderr.endswith("--suites=torch runs them again\n")


def test_recovery_is_timed_over_each_kind_of_link(bench, tmp_path):
    run = bench("--suites=death", "--contestants=plait", "--rounds=1", "--ranks=2")
    assert run.returncode == 0, run.stderr
    kills = json.loads((tmp_path / "raw.json").read_text())["death"]["kills"]
    assert len(kills) == 3
    assert all(error > 0 and result > 0 for times in kills.values() for error, result in times)


def test_start_up_is_timed_from_pytorch_and_from_c(bench, tmp_path):
    run = bench("--suites=startup", "--contestants=plait", "--rounds=1", "--ranks=3")
    assert run.returncode == 0, run.stderr
    runs = json.loads((tmp_path / "raw.json").read_text())["startup"]["runs"]
    assert list(runs) == ["plait in PyTorch", "plait in C"]
    assert all(seconds > 0 for (seconds,) in runs.values())


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--sizes=8,6", "'6' is not a multiple of 4 bytes"),
        ("--suites=gather", "'gather' is not one of allreduce, calls"),
        ("--ranks=1", "'1' is not a whole number from 2 to 1024"),
        ("--build=/nowhere", "/nowhere/bin/plait does not exist"),
        ("--contestants=mpich", "micromamba, which would install that, is not on PATH"),
    ],
)
def test_what_cannot_be_run_is_named(bench, flag, words):
    run = bench("--suites=allreduce", flag, PATH="")
    assert run.returncode != 0
    assert words in run.stderr
    assert "Traceback" not in run.stderr


def test_each_call_from_python_is_timed_and_right(bench):
    run = bench("--suites=python,python_objects", "--contestants=plait", "--sizes=1k", "--rounds=1")
    assert run.returncode == 0, run.stderr
    assert run.stderr.count(" 1 KiB\n") == len(ON_ARRAYS) + len(ON_OBJECTS)
