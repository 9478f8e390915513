"""plait bench replay refuses broken traces, and those that disagree, before it starts any rank."""

import gzip
import io
import json
import tarfile

import pytest
from command import PLAIT, plait
from test_replay import call, message, wait, write

SUM = call("all_reduce", 8)
TEXT = json.dumps([SUM] * 3, indent=0).encode()
PACKED = gzip.compress(TEXT)


def refusal(path, ranks=2):
    """A rank that had started would have printed the table's first line, or its launcher a line of its own."""
    result = plait("bench", "replay", path, "--ranks", ranks)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stderr
    return result.stderr.replace(f"{path if path.is_dir() else path.parent}/", "")


def archive(name, content):
    result = io.BytesIO()
    with tarfile.open(fileobj=result, mode="w") as tar:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
    return result.getvalue()


def execution(*nodes):
    return json.dumps({"schema": "1.0.1", "nodes": nodes}).encode()


def record(number, name, count=8, group=77, splits=(), kind="float"):
    tensor, types = [1, 2, 0, count, 4, "cpu"], [f"Tensor({kind})"]
    sides = {"inputs": [tensor, number, group, 0, name, splits, splits], "outputs": [tensor]}
    return {"name": "record_param_comms", "id": number, "input_types": types, "output_types": types} | sides


BROKEN = {
    "t: the file is empty": b"",
    "t, line 2: the file is empty": b" \n",
    "t, line 1: this is no trace": b"size,time\n",
    "t, line 1: this is no trace: an execution trace has": b"{}",
    "t: this is no trace: it must be JSON in UTF-8 or Chakra's protobuf": b"PK\3\4" + bytes(100),
    "t: this is no trace: it must be JSON in UTF-8": TEXT.decode().encode("utf-16-le"),
    't, line 1: "traceEvents" must be a list': b'{"traceEvents": 3}',
    't, line 1: "nodes" follows another list': b'{"traceEvents": [], "nodes": []}',
    "t, entry 2, line 1: the trace is cut off": b'{"traceEvents": [{"name": "}"}, {"name": "aten::',
    "t, entry 1, line 1: bad JSON": b'{"traceEvents": [{"args": {}, {"name": "c10d::barrier"}}]}',
    "t, line 1: the file is in UTF-16": TEXT.decode().encode("utf-16"),
    "t holds no communication": b"[]",
    "t, entry 3, line 18: the trace is cut off": TEXT[:-8],
    "t, entry 3, line 19: the trace is cut off": TEXT[:-2],
    "t, entry 1, line 8: bad JSON: ',' or ']' expected": TEXT.replace(b"},", b"}"),
    "t, entry 4, line 20: bad JSON": TEXT[:-2] + b",\n]",
    "t, entry 1, line 1: bad JSON: duplicate": b'[{"comms": "wait", "comms": "barrier"}]',
    "t, line 20: more text follows": TEXT + TEXT,
    "t, entry 1, line 1: the entry is nested too deeply": b"[" * 100000,
    "t, entry 1, line 1: the entry is longer than the limit of 8 MiB": b'["' + b"a" * (9 << 20) + b'"]',
    "the gzip data is cut off": PACKED[:-20],
    "t: the gzip data is cut off": PACKED[:-2],
    "the gzip data is damaged": PACKED[:-8] + bytes(4) + PACKED[-4:],
    "more than 200 times its size": gzip.compress(b"[") + gzip.compress(b" " * (1 << 20)) * 10000,
    "t/0.json, line 1: the file is packed twice": archive("0.json", PACKED),
    "the archive is cut off": archive("0.json", TEXT)[:600],
    "t holds no file with a rank's number": archive("notes.txt", b"?"),
    "t, entry 2, line 1: a node must be an object": execution(record(4, "allreduce"), []),
    "t, node 4: record_param_comms names no call": execution(record(4, "allsum")),
    "t, node 4: a tensor's size must be a whole number": execution(record(4, "allreduce", 2**70)),
    't, node 4: cannot reduce tensors of type "c10::qint32"': execution(record(4, "allreduce", kind="c10::qint32")),
    "t, node 4: splits of 3 rows in all do not fit": execution(record(4, "all_to_allv", splits=[1, 2])),
    't, node 4: the trace does not say which ranks are in group "77"': execution(
        record(5, "allreduce", group=78), record(4, "allreduce")
    ),
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_file_is_refused_with_the_place(tmp_path, words):
    (tmp_path / "t").write_bytes(BROKEN[words])
    assert words in refusal(tmp_path / "t")


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (7, "an entry must be an object"),
        ({}, "comms is missing"),
        (call("all_sum", 8), '"all_sum" is no call'),
        (call("all_reduce", 8, dtype="quad"), '"quad" is no known dtype'),
        ({"comms": "all_reduce", "dtype": "int"}, "in_msg_size is missing"),
        (call("all_reduce", "8"), 'in_msg_size must be a number, and is "8"'),
        (call("all_reduce", -8), "in_msg_size must be a whole number from 0 to 1099511627776, and is -8"),
        (call("all_reduce", 1.5), "in_msg_size must be a whole number"),
        (call("all_reduce", 2**64), "in_msg_size must be a whole number"),
        (call("all_reduce", 2**39), "a buffer of 549755813888 float32 is larger than the limit"),
        (call("all_to_all", 2**38), "with this alltoall the buffers of the ranks need 2048.0 GiB"),
        (call("all_reduce", 8, 9), "the allreduce has 8 elements of input and 9 of output"),
        (call("all_to_all", 9), "the input of 9 elements does not divide among 2 ranks"),
        (call("all_gather", 4, 12), "on 2 ranks the sizes of this allgather do not fit"),
        (call("all_to_allv", 3, in_split=[1, 1, 1]), "the input has 3 splits, but the group has 2 ranks"),
        (call("all_to_allv", 4, in_split=[1, 2]), "the splits of the input add up to 3, but it has 4"),
        (call("broadcast", 8, root=2), "the root, rank 2, is not among the 2 ranks"),
        (SUM | {"pg_id": 1, "global_ranks": [0, 2]}, 'group "1" includes rank 2, but the job has 2'),
        (SUM | {"pg_id": 1, "global_ranks": [0, 0]}, 'group "1" lists rank 0 twice'),
        (message("send", 5, 0), "the send is that of rank 5, but the job has 2 ranks"),
        (message("send", 0, 1), 'the traces disagree: rank 0\'s send on group "default" has no matching recv'),
    ],
)
def test_a_bad_entry_is_refused_with_its_number(tmp_path, entry, words):
    assert f"0.json, entry 2: {words}" in refusal(write(tmp_path, [SUM, entry]))


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (SUM, call("broadcast", 8), "rank 0 calls allreduce, but rank 1 calls broadcast (1.json, entry 2)"),
        (SUM, call("all_reduce", 9), "rank 0 gives 8 elements to rank 1 in allreduce, but rank 1 expects 9"),
        (SUM, SUM | {"dtype": "int"}, "rank 0 has float32, but rank 1 has int32"),
        (call("reduce", 8, root=0), call("reduce", 8, root=1), "rank 0 has root 0, but rank 1 has root 1"),
        (call("gather", 4, 8, root=0), call("gather", 5, 0, root=0), "rank 1 gives 5 elements to rank 0"),
        (call("all_to_allv", 5, 4, in_split=[2, 3]), call("all_to_all", 4), "gives 3 elements to rank 1 in alltoall"),
        (SUM, wait(1), 'rank 0\'s allreduce is collective 2 on group "default", but rank 1 makes only 1 (1.json)'),
        (SUM | {"pg_id": 1}, SUM | {"pg_id": 1, "global_ranks": [1]}, 'group "1" has other ranks in 1.json'),
        (SUM | {"pg_id": 1, "global_ranks": [1]}, wait(1), 'rank 0 makes a call on group "1", which it is not in'),
        (SUM | {"pg_id": 1, "world_size": 4}, SUM, 'group "1" had 4 ranks, but here it has 2'),
        (message("send", 0, 1), message("recv", 0, 1, 9), "gives 8 elements to rank 1 in send, but rank 1 expects 9"),
        (message("recv", 1, 0), wait(1), "has no matching send on rank 1"),
        (message("send", 1, 0), wait(1), "the send is that of rank 1, but the file that of rank 0"),
    ],
)
def test_traces_that_disagree_are_reported(tmp_path, first, second, words):
    error = refusal(write(tmp_path, [SUM, first], [SUM, second]))
    assert words in error
    assert "0.json, entry 2" in error


@pytest.mark.parametrize(
    ("first", "words"),
    [
        ([SUM | {"world_size": 8}, SUM | {"world_size": 2}], "0.json, entry 2: world_size is 2, but entry 1 gave 8"),
        ([SUM, {"comms": "init", "pg_id": 1, "world_size": 8}, SUM], '0.json, entry 2: group "1" had 8 ranks'),
    ],
)
def test_every_size_that_a_trace_gives_a_group_counts(tmp_path, first, words):
    assert words in refusal(write(tmp_path, first, [SUM | {"world_size": 2}] * 2))


ON_A, ON_B = SUM | {"pg_id": "a", "req": 1}, SUM | {"pg_id": "b", "req": 2}


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ([ON_A, wait(1), ON_B], [ON_B, wait(2, pg_id="b"), ON_A], "allreduce"),
        ([ON_A, {"comms": "wait"}, ON_B], [ON_B, wait(2), ON_A], "allreduce"),
        ([message("send", 0, 1), message("recv", 1, 0)], [message("send", 1, 0), message("recv", 0, 1)], "send"),
    ],
)
def test_waits_that_would_deadlock_are_reported(tmp_path, first, second, name):
    assert refusal(write(tmp_path, first, second)) == (
        f"plait bench: the traces would deadlock: rank 0 waits for rank 1 in {name} (0.json, entry 1); "
        f"rank 1 waits for rank 0 in {name} (1.json, entry 1)\n"
    )


def test_a_folder_needs_one_trace_for_each_rank(tmp_path):
    assert "holds no file with a rank's number" in refusal(tmp_path)
    assert "cannot read absent: No such file" in refusal(tmp_path / "absent")
    write(tmp_path, [SUM], [SUM], [SUM])
    assert "holds the traces of 3 ranks, but the job has 2: give --ranks 3" in refusal(tmp_path)
    (tmp_path / "1.json").rename(tmp_path / "rank2.json")
    assert "2.json and rank2.json are both traces of rank 2" in refusal(tmp_path)
    (tmp_path / "rank2.json").unlink()
    assert "holds no trace of rank 1" in refusal(tmp_path)


def test_under_a_launcher_a_bad_trace_ends_all_ranks(tmp_path):
    result = plait("run", "-n", 2, "--keep-going", PLAIT, "bench", "replay", write(tmp_path, [SUM], [SUM, SUM]))
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.count("the traces disagree") == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a trace"),
        (["0.json", "1.json"], "give the folder"),
        (["t", "--auto-shrink"], "--auto-shrink cannot be honoured"),
        (["t", "-n", 1, "--num-replays", 2], "give one of them"),
    ],
)
def test_a_bad_command_line_is_refused(arguments, words):
    result = plait("bench", "replay", *arguments)
    assert result.returncode == 2
    assert words in result.stderr
