"""plait plot draws traces: the right shares of time, from files in any state."""

import gzip
import json
import math
import random
import socket
import tracemalloc
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from asked_jobs import starter
from matplotlib.colors import to_rgb

from plait.plot import source, trace
from plait.plot.choice import parse_choice
from plait.plot.command import main
from plait.plot.culprits import Culprits
from plait.plot.picture import draw_views
from plait.plot.shares import stacked_shares
from plait.plot.timeline import CULPRIT_COLOURS, IN_CALL, OUTSIDE
from plait.plot.views import choose_views

START = 1_800_000_000_000_000
JOB = 123 * trace.RANK_DIGITS

start = pytest.fixture(starter, name="start")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def name(rank, host="a", job=JOB):
    return {"ph": "M", "name": "process_name", "pid": job + rank, "args": {"name": f"rank {rank} (host {host}, pid 7)"}}


def call(rank, begin, end, job=JOB, **details):
    place = {"pid": job + rank, "ts": START + begin, "dur": end - begin}
    return {"ph": "X", "cat": "call", "name": "größe", **place, "args": {"status": "ok", "direct": False} | details}


def wait(rank, begin, end, cause, *ranks):
    details = dict(zip(["cause", "culprit", "to"], [cause, *ranks], strict=False))
    return call(rank, begin, end) | {"cat": "wait", "name": "waiting", "args": details}


def lines(events):
    """As the library writes them."""
    return ("[" + "\n,".join(json.dumps(event, ensure_ascii=False) for event in events) + "\n]").encode()


# Rank 2 is late for 400 µs, and later a link is slow for 100 µs.
HOST_A = [
    *(name(0), call(0, 0, 500), wait(0, 0, 400, "late", 2), wait(0, 400, 500, "other"), call(0, 800, 1000)),
    *(name(1), call(1, 200, 500), wait(1, 200, 400, "late", 2), call(1, 800, 1000)),
]
HOST_B = [name(2, "b"), call(2, 400, 500), wait(2, 800, 900, "link", 1, 2), call(2, 800, 1000)]
WAITS = {2: 600, trace.LINK: 100}


def save(*contents):
    for index, content in enumerate(contents):
        Path(f"t{index}").write_bytes(lines(content) if isinstance(content, list) else content)
    return [f"t{index}" for index in range(len(contents))]


def look(function, paths, only=(), times=(0, math.inf)):
    with closing(trace.Trace()) as read:
        for path in paths:
            read.add(source.Source(Path(path)))
        return function(choose_views(read, list(map(parse_choice, only)), *times))


def waits(views):
    return Culprits(views["Timeline"]).times


def words(texts):
    return [text.get_text() for text in texts]


def test_the_picture_shows_who_waited_for_whom_and_when():
    figure = look(draw_views, save(HOST_A, HOST_B))
    timeline, culprits = figure.axes
    assert words(figure.texts)[:2] == ["Timeline", "3 ranks on 2 hosts, 6 calls in 1 ms"]
    legend = ["waiting for rank 2", "waiting for the link between host a and host b", "in a call", "not in a call"]
    assert words(figure.legends[0].get_texts()) == legend
    late, link = CULPRIT_COLOURS[:2]
    expected = [
        [late, late, late, late, IN_CALL, OUTSIDE, OUTSIDE, OUTSIDE, IN_CALL, IN_CALL],
        [OUTSIDE, OUTSIDE, late, late, IN_CALL, OUTSIDE, OUTSIDE, OUTSIDE, IN_CALL, IN_CALL],
        [OUTSIDE, OUTSIDE, OUTSIDE, OUTSIDE, IN_CALL, OUTSIDE, OUTSIDE, OUTSIDE, link, IN_CALL],
    ]
    image = timeline.images[0].get_array()
    height, width = image.shape[0] // 3, image.shape[1] // 10
    middles = image[height // 2 :: height, width // 2 :: width]
    assert np.allclose(middles, [list(map(to_rgb, row)) for row in expected])
    assert words(culprits.get_yticklabels()) == ["rank 2 (host b)", "the link between host a and host b"]
    assert words(culprits.texts) == ["25%, 200 µs per rank", "4.2%, 33.3 µs per rank"]


def test_the_late_rank_of_a_real_job_is_the_first_culprit(start):
    """Rank 2 is late by 30 ms at every step. The job is killed, as one that is too slow often is."""
    job = start(4, 1, "late", under=["env", "PLAIT_TRACE=calls.json"], script="slow_rank.py")
    job.until(lambda _: Path("calls.json").read_bytes().count(b'"cat":"call"') > 120)
    job.end()
    _, culprits = look(draw_views, ["calls.json"]).axes
    assert words(culprits.get_yticklabels())[0] == f"rank 2 (host {socket.gethostname()})"
    assert look(waits, ["calls.json"], only=["rank=0"])[2] > 0.3e6


def test_flags_choose_ranks_times_and_jobs():
    files = save(HOST_A, HOST_B)
    assert look(waits, files, only=["rank=1-2"]) == {2: 200, trace.LINK: 100}
    assert look(waits, files, times=(300, 850)) == {2: 200, trace.LINK: 50}
    files = save([*HOST_A, name(0, job=0), call(0, 2000, 2001, job=0)])
    assert look(list, files) == ["Timeline of job 1 of 2", "Timeline of job 2 of 2"]
    assert look(lambda views: [list(view.ranks) for view in views.values()], files, only=["job=2"]) == [[0]]


def test_calls_that_overlap_count_once(monkeypatch):
    monkeypatch.setattr(trace, "BATCH", 7)
    draw = random.Random(1)
    calls = [(rank, end - draw.randint(0, 20), end) for end in range(20, 600, 9) for rank in (0, 1)]
    calls = [(1, 0, 1), *calls, (0, 300, 600)]
    busy = np.zeros((2, 600))
    for rank, begin, end in calls:
        busy[rank, begin:end] = 1
    files = save([call(*one) for one in calls])
    for rows in 2, 1:
        shares = look(lambda views, rows=rows: stacked_shares(views["Timeline"], [], rows, 10), files)
        assert np.allclose(shares[-1], busy.reshape(rows, -1, 10, 60).mean(axis=(1, 3)))


def test_a_killed_job_is_drawn_with_what_is_known():
    failed = call(0, 1000, 1500, status="rank died", error="rank 3 has died")
    left_out = {"ph": "i", "cat": "trace", "name": "left out", "pid": JOB, "args": {"count": 5}}
    figure = look(draw_views, save(lines([*HOST_A, failed, left_out, call(1, 0, 9000)])[:-30]))
    assert words(figure.texts)[1:6] == [
        "2 ranks on host a, 5 calls in 1.5 ms",
        "These files lack rank 2.",
        "Cut off, as by a job that was killed: t0",
        "The trace has left out 5 events, so the ranks look less busy than they were.",
        "The first call to fail was rank 0's, at 1.5 ms: rank 3 has died",
    ]
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[1500, 0]]


def test_a_file_may_end_anywhere_in_its_last_event():
    whole, last = (
        lines(HOST_A + HOST_B)[:-1],
        b"," + lines([wait(0, 900, 1000, "late", 1) | {"text": '\x01"', "on": False}])[1:],
    )
    for length in range(len(last) - 2):
        assert look(waits, save(whole + last[:length])) == WAITS


BOTH = lines(HOST_A + HOST_B)
SAVED = {
    "gzipped": gzip.compress(BOTH),
    "gzipped and cut off": gzip.compress(BOTH)[:-5],
    "joined by jq": json.dumps(HOST_A + HOST_B, indent=2, sort_keys=True).encode(),
    "joined end to end": gzip.compress(lines(HOST_A)) + gzip.compress(lines(HOST_B)),
    "UTF-16 with CRLF": BOTH.decode().replace("\n", "\r\n").encode("utf-16"),
    "a rank renamed": BOTH.replace(b"rank 0 (host a, pid 7)", b"loader"),
    "zeros after a crash": BOTH[:-1] + b',{"ph"' + bytes(4096),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_trace_reads_the_same_however_it_was_saved(how):
    assert look(waits, save(SAVED[how])) == WAITS


def test_pieces_may_end_anywhere(monkeypatch):
    for size in range(300, 450):
        monkeypatch.setattr(source, "BLOCK_BYTES", size)
        assert look(waits, save(BOTH)) == WAITS


def test_memory_does_not_grow_with_the_events(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(trace, "BATCH", 256)
    peaks = []
    for count in 500, 5000:
        files = save([name(0), *(wait(0, time, time + 1, "late", 1) for time in range(count))])
        tracemalloc.start()
        assert look(waits, files) == {1: count}
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_many_ranks_fit_a_page_and_the_culprit_is_labelled():
    events = [event for rank in range(1000) for event in (name(rank), call(rank, 0, 9), wait(rank, 0, 5, "late", 777))]
    figure = look(draw_views, save(events))
    labels = words(figure.axes[0].get_yticklabels())
    assert (labels[0], len(labels) < 40, figure.get_figheight() < 10) == ("rank 777", True, True)


@pytest.mark.parametrize(
    ("events", "verdict"),
    [
        ([], "The trace has no wait for a late rank or a link."),
        ([wait(0, 0, 9, "late", 0)], "No late rank or link cost 1% of the time."),
    ],
)
def test_a_job_without_much_waiting_blames_nobody(events, verdict):
    figure = look(draw_views, save([name(0), call(0, 0, 1000), *events]))
    assert words(figure.texts)[-1] == verdict
    assert "rank" not in str(words(figure.legends[0].get_texts()))


def verdict(views):
    return Culprits(views["Timeline"]).verdict()


def test_ranks_that_take_turns_are_not_blamed():
    turns = [wait(rank, last, last + 1, "late", last) for last in range(3) for rank in range(3) if rank != last]
    events = [*(call(rank, 0, 10) for rank in range(4)), *turns]
    assert look(verdict, save(events)).startswith("No rank stands out")
    late = [wait(rank, 5, 9, "late", 3) for rank in range(3)]
    for only in "rank=0-3", "rank=0-2":
        assert look(verdict, save(events + late), only=[only]).startswith("What the ranks were waiting for")


def test_a_large_job_does_not_hide_a_rank_that_holds_up_only_a_few():
    events = [*(call(rank, 0, 10) for rank in range(1000)), wait(0, 0, 9, "late", 5), wait(1, 0, 9, "late", 5)]
    assert look(lambda views: Culprits(views["Timeline"]).large, save(events)) == [5]


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ([(0, 3), (1, 3), (2, 3)], "the link of host d"),
        ([(0, 1), (0, 1)], "the link between host a and host b"),
        ([(0, 1), (0, 2), (1, 2)], "the network"),
        ([(0, 8), (0, 9)], "the network"),  # the other ends' files are missing
    ],
)
def test_links_are_blamed_on_the_hosts_that_stand_out(links, expected):
    events = [*map(name, range(4), "abcd"), *(wait(ends[0], 0, 9, "link", *ends) for ends in links)]
    found = look(lambda views: Culprits(views["Timeline"]), save(events), only=["rank=0"])
    assert found.name(trace.LINK, with_host=True) == expected


RESULTS = b'{"format": 1, "mode": "sweep", "results": [{}]}'
BAD = {
    "t0, line 3 is broken JSON": ([BOTH.replace(b'"wait"', b"wait", 1)], ""),
    "t0, event 2 lacks 'dur'": ([BOTH.replace(b'"dur"', b'"length"', 1)], ""),
    "t0, event 2 has a value that plait does not write": ([[name(0), call(0, 5, 0)]], ""),
    "t0, event 1 has a value that plait does not write": ([[wait(0, 0, 1, "late", 0.5)]], ""),
    "t1 and t0 both have rank 0": ([HOST_A, BOTH], ""),
    "the trace has no call": ([[name(0)]], ""),
    "t1 is not a trace": ([BOTH, RESULTS], ""),
    "t1 is a trace": ([RESULTS, BOTH], ""),
    "--from is for traces": ([RESULTS], "--from 0"),
    "--percentiles is for results": ([BOTH], "-p p99"),
    "only the fields job and rank": ([BOTH], "--only type=int8"),
    "give numbers or ranges": ([BOTH], "--only rank=last"),
    "nothing to draw: the last job is 1, the highest rank 2, and the longest job took 1 ms": ([BOTH], "--from 1ms"),
    "7 jobs, and 6 are the most": ([[call(0, 0, 1, job=job * JOB) for job in range(7)]], ""),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_input_is_refused_with_the_cause(cause):
    contents, flags = BAD[cause]
    with pytest.raises(SystemExit) as end:
        main("plot", [*save(*contents), *flags.split()])
    assert cause in str(end.value)
    assert not Path("plot.png").exists()
