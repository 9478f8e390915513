"""plait bench -J: what becomes of the files that it names, when all goes well and when it does not."""

import csv
import json
import os

import pytest
from benchmarks import BRIEF, sweep_with_shim
from command import output, plait
from test_replay import call, write

BARRIER = ["bench", "barrier", *BRIEF]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_failed_write_leaves_what_was_there_and_the_other_files_are_written(tmp_path):
    """The CSV fits into the limit, and the JSON does not."""
    before = {"old.json": "old", "empty.json": ""}
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    files = [word for name in [*before, "new.json", "last.csv"] for word in ("-J", tmp_path / name)]
    result = sweep_with_shim("cramp", "barrier", "-N", 50, *files)
    after = contents(tmp_path)
    assert (result.returncode, result.stderr.count("File too large")) == (1, 3)
    assert len(after.pop("last.csv").splitlines()) == 1 + 50
    assert after == before


def test_links_and_modes_stay(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/old").write_text("old")
    (tmp_path / "runs/old").chmod(0o604)
    for name in "old", "new":
        (tmp_path / f"runs/to_{name}").symlink_to(name)
    output(*BARRIER, "-J", "runs/to_old", "-J", "runs/to_new", cwd=tmp_path, umask=0o027)
    for name, mode in ("old", 0o604), ("new", 0o640):
        assert (tmp_path / f"runs/to_{name}").is_symlink()
        assert json.loads((tmp_path / "runs" / name).read_text())["mode"] == "sweep"
        assert (tmp_path / "runs" / name).stat().st_mode & 0o777 == mode
    assert len(contents(tmp_path)) == 4


def test_standard_output_keeps_what_it_had(tmp_path):
    (tmp_path / "log").write_text("earlier\n")
    with open(tmp_path / "log", "a") as log:
        output(*BARRIER, "--ranks", 2, "-J", "/dev/stdout", stdout=log)
    table, document = (tmp_path / "log").read_text().rsplit("#\n", 1)
    assert table.startswith("earlier\n# plait")
    assert json.loads(document)["ranks"] == 2


def test_a_pipe_and_an_empty_file_reach_those_who_hold_them_open(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe, open(tmp_path / "empty", "w+") as empty:
        output(*BARRIER, "-J", "pipe", "-J", "empty", cwd=tmp_path)
        assert json.load(pipe)["mode"] == json.load(empty)["mode"] == "sweep"


def test_a_run_that_fails_leaves_no_file(tmp_path):
    result = plait("bench", "alltoallv", "--ranks", 2, "--i", "1,2", "--o", "1,2", "-J", tmp_path / "run.json")
    assert "--out-split expects" in result.stderr
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(
    ("trace", "name"),
    [("d/0.json", "d/0.json"), ("d/0.json", "to_old"), ("d", "to_old"), ("d", "d/../d/run2.json"), ("d/", "to_new")],
)
def test_results_never_become_a_trace(tmp_path, trace, name):
    (tmp_path / "d").mkdir()
    write(tmp_path / "d", [call("all_reduce", 8)])
    (tmp_path / "to_old").symlink_to("d/0.json")
    (tmp_path / "to_new").symlink_to("d/1.json")
    before = contents(tmp_path)
    result = plait("bench", "replay", trace, "--ranks", 2, "-J", name, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("would be read as a trace")) == (2, 1)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "flags", ["alltoallv --in-split 1,500", "compute --ss 8 --mm-dim 2,3,4", "pt2pt --ss 8", "replay ."]
)
def test_csv_has_every_field_of_the_document(tmp_path, flags):
    write(tmp_path, [call("all_reduce", 8), call("broadcast", 8)])
    output("bench", *flags.split(), "--ranks", 2, *BRIEF, "-J", "run.json", "-J", "run2.csv", cwd=tmp_path)
    document = json.loads((tmp_path / "run.json").read_text())
    first_row = document.pop("results")[0]
    for nested in "conditions", "over_iterations":
        document |= {f"{nested}.{key}": value for key, value in document.pop(nested, {}).items()}
    line = next(csv.DictReader((tmp_path / "run2.csv").read_text().splitlines()))
    for key, value in document.items():
        cell = line[f"run.{key}" if key in first_row else key]
        assert (cell if isinstance(value, str) else json.loads(cell or "null")) == (None if value == [] else value)
    assert float(line.get("time_us", 0)) == first_row.get("time_us", 0)
