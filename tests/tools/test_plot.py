"""plait plot: what is drawn from which files, and which files are refused."""

import csv
import gzip
import io
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from command import BUILD, REPOSITORY, environment, output, plait

from plait.plot import PlotError
from plait.plot.choice import choose, parse_choice
from plait.plot.command import main, named_runs
from plait.plot.percentiles import Percentiles, parse_percentiles
from plait.plot.picture import draw
from plait.plot.results import MOST_BYTES
from plait.plot.source import Source
from plait.plot.traits import WORDINGS

HEADER = (
    "format,mode,tag,ranks,collective,size,type,out_of_place.time_us,out_of_place.busbw,in_place.time_us,in_place.busbw"
)
CSV_TEXT = (
    f"{HEADER}\n1,sweep,1.10,2,allreduce,8,int8,0.25,0.032,0.5,0.016\n1,sweep,1.10,2,allreduce,4096,int8,1024.5,4,2,2\n"
)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    content = json.dumps(content) if isinstance(content, dict) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_rows(*paths, labels=()):
    return named_runs(list(map(Source, paths)), labels)


def sweep(*rows, **fields):
    """Each row is a size, a time and perhaps a type. In place takes twice as long."""
    results = [
        {"collective": "allreduce", "size": size, "type": kind[0] if kind else "int8"}
        | {
            half: {"time_us": n * time, "busbw": 6 / n, "wrong": 0}
            for n, half in [(1, "out_of_place"), (2, "in_place")]
        }
        for size, time, *kind in rows
    ]
    return {"format": 1, "mode": "sweep", "ranks": 2, "results": results} | fields


def bench(flags, iterations=2):
    """The rows of one real run, from its JSON and from its CSV."""
    output(
        "bench", *flags.split(), "--ranks=2", f"-n{iterations}", "-w0", "--tag=-1,5", "-J", "run.json", "-J", "run.csv"
    )
    return json.loads(Path("run.json").read_text())["results"], [
        read_rows(Path(f"run.{kind}")) for kind in ("json", "csv")
    ]


def points(axes):
    return [list(zip(*line.get_data(), strict=True)) for line in axes.lines]


def lengths(axes):
    return [bar.get_width() for bar in axes.patches]


def words(texts):
    return [text.get_text() for text in texts]


def test_a_real_sweep_is_drawn_with_its_own_figures():
    results, files = bench("allgather --sizes=0,8,4K")
    for rows in files:
        figure = draw(rows)
        title, note, *caption = words(figure.texts)
        assert (title, note, caption[0]) == ("allgather", "-1,5, 2 ranks, float32", "Where it was measured")
        conditions = json.loads(Path("run.json").read_text())["conditions"]
        assert all(f": {value}" in " ".join(caption) for value in conditions.values() if value)
        for axes, name in zip(figure.axes, ["time_us", "busbw"], strict=True):
            halves = ["out_of_place", "in_place"]
            assert points(axes) == [[(row["size"], row[half][name]) for row in results] for half in halves]
            assert words(axes.get_xticklabels()) == ["0 B", "8 B", "64 B", "512 B", "4 KiB"]


def test_real_point_to_point_has_a_line_for_each_pattern():
    patterns = ["pingpong", "oneway"]
    results, files = bench(f"pt2pt --sizes=8,1M --window=65 --check=0 --patterns={','.join(patterns)}")
    assert [row["window"] for row in results if row["pattern"] == "oneway"] == [65, 64]
    for rows in files:
        figure = draw(rows)
        assert words(figure.legends[0].get_texts()) == patterns
        lines = [[(row["size"], row["bandwidth"]) for row in results if row["pattern"] == one] for one in patterns]
        assert points(figure.axes[1]) == lines


def test_a_real_overlap_is_drawn_as_bars():
    (result,), files = bench("overlap --sizes=64K --collective-pair allreduce:8 --overlap-pair-pgs --high-priority=1")
    calls = result["collectives"]
    for rows in files:
        times, slowdowns = draw(rows).axes
        assert words(times.get_yticklabels()) == ["allreduce of 64 KiB", "allreduce of 8 B, high priority"]
        assert lengths(times) == [call[way]["time_us"] for way in ("alone", "together") for call in calls]
        assert lengths(slowdowns) == pytest.approx([call["slowdown"] for call in calls], rel=1e-3)
        assert len({bar.get_facecolor() for bar in slowdowns.patches}) == 2


def test_real_computation_shows_the_share_that_is_hidden():
    (result,), files = bench("compute --sizes=4K")
    communication, computation, together = (
        result[phase]["over_iterations"]["p50"] for phase in ("communication", "computation", "together")
    )
    for rows in files:
        times, hidden = draw(rows).axes
        assert lengths(times) == [communication + computation, together]
        assert (lengths(hidden), words(hidden.texts)) == ([0], ["too noisy"])
    assert lengths(draw([row.with_fields(hidden=0.25) for row in files[0]]).axes[1]) == [25]


@pytest.mark.parametrize("over", ["iterations", "ranks"])
def test_percentiles_are_a_line_and_bands(over):
    results, files = bench("allreduce --sizes=8,4K", iterations=30)
    halves = [row["out_of_place"] for row in results]
    times = {name: [half[f"over_{over}"][name] for half in halves] for name in ("p50", "p95", "max")}
    for rows in files:
        figure = draw(rows, Percentiles(parse_percentiles("median, 95,MAX"), over))
        latency, bandwidth = figure.axes
        assert latency.get_title() == f"Latency, p50 over {over} (lower is better)"
        assert words(figure.legends[0].get_texts())[2:] == ["p50 to p95, out of place", "p50 to max, out of place"]
        assert list(latency.lines[0].get_ydata()) == times["p50"]
        for band, name in zip(latency.collections, ["p95", "max"], strict=True):
            assert set(band.get_paths()[0].vertices[:, 1]) == {*times["p50"], *times[name]}
        assert latency.get_ylim()[1] > max(times["max"])
        expected = [size / time / 1000 for size, time in zip([8, 4096], times["p50"], strict=True)]
        assert list(bandwidth.lines[0].get_ydata()) == pytest.approx(expected, rel=1e-4)


def test_percentiles_are_a_pair_of_bars_each():
    (result,), (rows, _) = bench("overlap --sizes=8")
    times, _ = draw(rows, Percentiles(("min", "max"))).axes
    assert words(times.get_yticklabels()) == ["allreduce of 8 B, min", "allreduce of 8 B, max"] * 2
    calls, names = result["collectives"], ["min", "max"]
    assert lengths(times) == [
        call[way]["over_iterations"][name] for way in ("alone", "together") for call in calls for name in names
    ]


def test_percentiles_that_a_run_lacks_are_refused():
    with pytest.raises(SystemExit, match=r"a, results\[0\] has no percentiles over iterations.*add --over ranks"):
        main("plot", [str(save("a", sweep((8, 1), reuse=True))), "-p", "p99"])


def test_one_label_merges_only_runs_under_the_same_conditions():
    runs = [(1, "a", "shm"), (3, "b", "shm"), (9, "a", "tcp")]
    files = [
        save(str(time), sweep((8, time), conditions={"hosts": 1, "host_names": host, "transports": transport}))
        for time, host, transport in runs
    ]
    figure = draw(read_rows(*files, save("old", sweep((8, 20))), labels=["x", "x", "x", "old"]))
    assert points(figure.axes[0])[::2] == [[(8, 2)], [(8, 9)], [(8, 20)]]
    assert words(figure.legends[0].get_texts())[:3] == ["x (1)", "x (2)", "old"]
    assert words(figure.texts)[2:] == [
        "Where it was measured: the runs differ",
        *("hosts: 1  ·  host names: a or b  ·  transports: shm", "x (1)"),
        *("hosts: 1  ·  host names: a  ·  transports: tcp", "x (2)"),
        *("conditions not recorded", "old"),
    ]


@pytest.mark.parametrize(
    ("field", "values", "labels"),
    [
        ("wire_format", ["exact", "int8"], ["usual", "int8 between hosts"]),
        ("include_0B", [False, True], ["usual", "with empty blocks"]),
        ("in_split", [[1, 5], "[3,3]"], ["input split [1,5]", "input split [3,3]"]),
    ],
)
def test_one_label_does_not_merge_other_calls(field, values, labels):
    files = [save(str(index), sweep((8, 1), **{field: value})) for index, value in enumerate(values)]
    assert words(draw(read_rows(*files, labels=["x", "x"])).legends[0].get_texts())[:2] == labels


def test_every_setting_of_a_sweep_tells_lines_apart():
    bench("allreduce --sizes=8")
    others = {"format", "version", "mode", "tag", "conditions"}
    others |= {"results", "average_busbw", "wrong", "direct_calls", "direct_refusal"}
    assert set(map(str.lower, json.loads(Path("run.json").read_text()))) - others <= set(WORDINGS)


def test_runs_stand_side_by_side_under_names_of_their_own():
    wrong = sweep((8, 9), tag="tagged", ranks=4)
    wrong["results"][0]["in_place"]["wrong"] = 1
    files = [
        save("a/run.json", sweep((64, 1), (8, 2), (8, 3), (8, 7))),
        save("b/run.json", sweep((8, 5))),
        save("c", wrong),
    ]
    figure = draw(choose(read_rows(*files), [parse_choice("Placement = Out-of-place")]))
    assert points(figure.axes[0]) == [[(8, 3), (64, 1)], [(8, 5)], [(8, 9)]]
    names = ["a/run.json, 2 ranks", "b/run.json, 2 ranks", "tagged, 4 ranks (WRONG RESULTS)", "out of place"]
    assert words(figure.legends[0].get_texts()) == names
    assert len({(line.get_color(), line.get_marker()) for line in figure.axes[0].lines}) == 3


def test_the_installed_command_keeps_labels_as_text():
    subprocess.run(["cmake", "--install", BUILD, "--prefix", "prefix"], check=True, capture_output=True)
    for hidden in "path/torch.py", "path/plait.py", "csv.py":
        save(hidden, "raise ImportError")
    save("prefix/bin/python3", f'#!/bin/sh\nexec "{sys.executable}" "$@"').chmod(0o755)
    save("matplotlibrc", "text.usetex: True")
    labels = [r"$\frac$ <b>&", "_first\x01"]
    command = [
        "prefix/bin/plait",
        "plot",
        save("a.csv", CSV_TEXT),
        "-l",
        labels[0],
        "a.csv",
        "-l",
        labels[1],
        "-o",
        "a.SVG",
    ]
    subprocess.run(command, env=environment(PYTHON="", PATH="", PYTHONPATH="path"), check=True)
    assert {labels[0], "_first", "4 KiB"} <= {text.strip() for text in ElementTree.parse("a.SVG").getroot().itertext()}


def test_the_python_package_brings_the_scripts_for_its_command():
    """It also finds its own Python, whose environment need not be active."""
    command = [Path(sys.executable).with_name("plait"), "plot", save("a.csv", CSV_TEXT), "-o", "a.svg"]
    subprocess.run(command, env=environment(PYTHON="", PATH=""), check=True)
    assert ElementTree.parse("a.svg").getroot().tag.endswith("svg")


def test_without_matplotlib_it_says_what_to_install():
    """-S hides all installed packages, so this also shows that neither PyTorch nor the extension is imported."""
    command = [sys.executable, "-BS", "-m", "plait.plot", save("a.csv", CSV_TEXT)]
    run = subprocess.run(
        command, env=environment(PYTHONPATH=str(REPOSITORY / "python")), capture_output=True, text=True
    )
    assert run.returncode == 1
    assert f"matplotlib is missing: run {sys.executable} -m pip install matplotlib" in run.stderr


def test_without_python_it_says_so():
    run = plait("plot", "a.csv", variables={"PYTHON": "./nowhere"})
    assert run.returncode == 1
    assert "cannot run ./nowhere" in run.stderr


def resaved(change=str, **dialect):
    text = io.StringIO()
    rows = csv.reader(CSV_TEXT.splitlines())
    csv.writer(text, **dialect).writerows(
        [change(cell) if cell[0].isdigit() and cell != "1.10" else cell for cell in row] for row in rows
    )
    return text.getvalue()


SAVED = {
    "byte-order mark and CRLF": resaved().encode("utf-8-sig"),
    "UTF-16 with tabs": resaved(delimiter="\t").encode("utf-16"),
    "gzipped": gzip.compress(CSV_TEXT.encode()),
    "all quoted": resaved(quoting=csv.QUOTE_ALL),
    "grouped digits": resaved(lambda cell: f"{float(cell):,}"),
    "decimal commas": resaved(lambda cell: f"{float(cell):,g}".translate(str.maketrans(".,", ",.")), delimiter=";"),
    "title and blank rows": f"sep=,\nResults,,\n\n{CSV_TEXT},,,\n\n",
    "case and spaces": CSV_TEXT.upper().replace(",", " , "),
    "joined": CSV_TEXT.replace("\n1,sweep,1.10,2,allreduce,4096", f"\n{HEADER}\n1,sweep,1.10,2,allreduce,4096"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_csv_file_reads_the_same_however_it_was_saved(how):
    rows = read_rows(save("a.csv", SAVED[how]))
    read = [
        (row.text("tag"), row.word("type"), row.size(), row.time(f"{row.word('placement')}.time_us")) for row in rows
    ]
    assert read == [("1.10", "int8", *point) for point in [(8, 0.25), (8, 0.5), (4096, 1024.5), (4096, 2)]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_may_have_a_byte_order_mark(encoding):
    text = json.dumps(sweep((8, 1), tag="größer"), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    assert read_rows(save("a.json", text.encode(encoding)))[0].text("tag") == "größer"


BAD = {
    "is empty": " \n",
    "is cut off": json.dumps(sweep((8, 1)))[:-40],
    "bad is cut off": gzip.compress(CSV_TEXT.encode())[:-4],
    "is a damaged gzip file": gzip.compress(CSV_TEXT.encode())[:-8] + bytes(8),
    "is broken JSON": json.dumps(sweep((8, 1))) * 2,
    "nests too deeply": "[" * 100_000,
    "is JSON, but not from plait bench": "[1]",
    "is neither JSON nor CSV": "# size count type\n8 2 float\n",
    "is not Unicode text": b"\x89PNG\r\n",
    "has no results": HEADER,
    '"results" is 3, not a list': sweep(results=3),
    '"format" is 2, not 1': sweep((8, 1), format=2),
    "\"mode\" is 'replay', not one that can be drawn": sweep((8, 1), mode="replay"),
    '"out_of_place.time_us" is nan, not a time': sweep((8, float("nan"))),
    '"size" is 0.5, not a whole number': sweep((0.5, 1)),
    "line 2: \"out_of_place.time_us\" is 'fast'": CSV_TEXT.replace("0.25", "fast"),
    'line 2: "in_place.busbw" is missing': CSV_TEXT.replace("0.016", ""),
    "line 3 has 9 fields and its header 11: perhaps it is cut off": CSV_TEXT[:-5],
    "line 4 is broken CSV": f'{CSV_TEXT}1,"sweep',
    'more than one column "size"': CSV_TEXT.replace("type", "Size"),
    "1.024 could be 1.024 or 1024": f"{HEADER.replace(',', ';')}\n1;sweep;;2;allreduce;8;int8;1.024;1;1;1",
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_named_with_the_cause_and_nothing_is_written(cause):
    with pytest.raises(SystemExit, match=r"^plot: bad\b") as end:
        main("plot", [str(save("bad", BAD[cause]))])
    assert cause in str(end.value)
    assert not Path("plot.png").exists()


def test_a_file_that_is_missing_or_too_large_is_refused():
    with pytest.raises(PlotError, match="cannot read large: No such file"):
        read_rows(Path("large"))
    with Path("large").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    with pytest.raises(PlotError, match="large has over 32 MiB"):
        read_rows(Path("large"))


def test_too_many_lines_are_refused_and_only_chooses_some():
    rows = read_rows(save("a", sweep(*((size, 1, f"int{n}") for n in range(19) for size in (8, 1024)))))
    with pytest.raises(PlotError, match=r"19 lines, and 18 are the most: .*--only.* by type$"):
        draw(rows)
    chosen = choose(rows, [parse_choice("type=INT3, int5"), parse_choice("size=1 KiB")])
    assert {(row.text("type"), row.size()) for row in chosen} == {("int3", 1024), ("int5", 1024)}
    for typed, cause in ("type=int3,half", "have only int0, int1"), ("colour=red", 'no result has a field "colour"'):
        with pytest.raises(PlotError, match=cause):
            choose(rows, [parse_choice(typed)])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("a -o a.txt", "does not end in .png"),
        ("a b -l one", "once for each of the 2 files"),
        ("a --only type", "is not FIELD=VALUES"),
        ("a -p p90", "is not a list of those that results have"),
        ("a --over ranks", "--over needs --percentiles"),
        ("a --from soon", "is not a time"),
        ("a --only size=big", "is not a size"),
    ],
)
def test_a_bad_command_line_is_refused(flags, cause, capsys):
    with pytest.raises(SystemExit, match=r"^2$"):
        main("plot", flags.split())
    assert cause in capsys.readouterr().err
