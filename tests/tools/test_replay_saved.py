"""A trace that an editor or a script has saved again replays the same, or is refused with the cause."""

import gzip
import json

import pytest
from test_replay import call, message, replay, totals
from test_replay_errors import record as node
from test_replay_errors import refusal
from test_replay_nccl import WORLD, event, record

ALONE = WORLD | {"Group size": 1}
NOTE = 'größer } "[ 👩 \\'
TRACES = {
    "basic": [call("all_reduce", 6, dtype="bfloat16", note=NOTE), call("broadcast", 2, root=0)],
    "execution": {
        "schema": "1.0.1",
        "nodes": [{"id": 1, "name": NOTE}, node(2, "allreduce", 3), node(3, "broadcast", 2)],
    },
    "profiler": {
        "traceEvents": [
            event(NOTE, 0, 99, {}),
            record(10, "allreduce", 6, 6, ALONE),
            record(20, "broadcast", 4, 4, ALONE, Rank=0),
        ],
        "distributedInfo": {"rank": 0, "world_size": 1},
        "traceName": NOTE,
    },
}
each_format = pytest.mark.parametrize("kind", TRACES)


def indented(trace):
    return json.dumps(trace, indent="\t", ensure_ascii=False)


def reread(trace, **hooks):
    return json.dumps(json.loads(json.dumps(trace), **hooks))


def in_two_gzip_members(text):
    return gzip.compress(text[:50].encode()) + gzip.compress(text[50:].encode())


SAME = {
    "one line with escapes": lambda trace: json.dumps(trace, separators=",:").encode(),
    "Notepad": lambda trace: (indented(trace) + "\n\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "old line ends": lambda trace: indented(trace).replace("\n", "\r").encode(),
    "reversed keys": lambda trace: reread(trace, object_pairs_hook=lambda pairs: dict(pairs[::-1])).encode(),
    "decimal points": lambda trace: reread(trace, parse_int=float).encode(),
    "appended to gzip": lambda trace: in_two_gzip_members(indented(trace)),
}
REFUSED = {
    "is in UTF-16; save it as UTF-8": lambda trace: indented(trace).encode("utf-16"),
    'JSON starts with [ or {, and this file with "```json"': lambda trace: f"```json\n{indented(trace)}\n```".encode(),
    'and this file with "// mine"': lambda trace: f"// mine\r\n{indented(trace)}".encode(),
    "more text follows": lambda trace: 2 * indented(trace).encode(),
    "number": lambda trace: reread(trace, parse_int=str).encode(),
}


@each_format
@pytest.mark.parametrize("way", SAME)
def test_the_same_content_gives_the_same_calls(tmp_path, kind, way):
    path = tmp_path / "größer (2).JSON"
    path.write_bytes(SAME[way](TRACES[kind]))
    assert totals(replay(path, 1)) == {"allreduce": (1, 12), "broadcast": (1, 8)}


@each_format
@pytest.mark.parametrize("words", REFUSED)
def test_what_is_no_longer_a_trace_is_refused_with_the_cause(tmp_path, kind, words):
    (tmp_path / "t").write_bytes(REFUSED[words](TRACES[kind]))
    assert words in refusal(tmp_path / "t", 1)


def test_a_field_in_another_style_is_not_ignored(tmp_path):
    entry = {"Comms": "all_gather", "pgId": 1, "globalRanks": [0, 2], "inMsgSize": 1, "OUT_MSG_SIZE": 2, "DType": "int"}
    (tmp_path / "t").write_text(json.dumps([entry]))
    assert totals(replay(tmp_path / "t", 3)) == {"allgather": (1, 8)}
    (tmp_path / "t").write_text(json.dumps([call("broadcast", 1, Root=2)]))
    assert "root" in refusal(tmp_path / "t", 2)


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([message("send", 0, 1, use_batch="true")], "use_batch must be true or false"),
        (TRACES["profiler"]["traceEvents"], "give the whole file that PyTorch's profiler wrote"),
    ],
)
def test_a_list_that_could_be_misread_is_refused(tmp_path, entries, words):
    (tmp_path / "t").write_text(json.dumps(entries))
    assert words in refusal(tmp_path / "t")
