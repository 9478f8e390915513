"""plait bench replay on Chakra's protobuf traces. The field numbers here are those of Chakra's et_def.proto."""

import gzip

import pytest
from test_replay import replay, totals
from test_replay_errors import refusal

COMPUTATION, SEND, RECEIVE, COLLECTIVE = 4, 5, 6, 7
ALL_REDUCE, REDUCE, ALL_GATHER, GATHER, SCATTER, BROADCAST, ALL_TO_ALL, REDUCE_SCATTER, _, BARRIER = range(10)
# ALL_GATHER.0.et, as chakra_generator 1.0.0 writes it with its default of 65,536 bytes.
GENERATED = bytes.fromhex(
    "070a05312e302e30400814120a414c4c5f4741544845521807520e0a0969735f6370755f6f70d80100"
    "520d0a09636f6d6d5f747970654802520f0a09636f6d6d5f73697a6548808004"
)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def sized(content):
    return varint(len(content)) + content


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value % 2**64)
    return varint(number << 3 | 2) + sized(value.encode() if isinstance(value, str) else value)


def node(number, kind, after=(), more=b"", integer_field=9, **attributes):
    content = field(1, number) + field(3, kind) + field(5, b"".join(map(varint, after))) + more
    for name, value in attributes.items():
        content += field(10, field(1, name) + field(29 if isinstance(value, str) else integer_field, value))
    return sized(content)


def collective(number, kind, size, after=(), **attributes):
    return node(number, COLLECTIVE, after, comm_type=kind, comm_size=size, **attributes)


def trace(*nodes):
    return sized(field(1, "1.0.0")) + b"".join(nodes)


def write(folder, *traces):
    for rank, nodes in enumerate(traces):
        (folder / f"job_8b.{rank}.et").write_bytes(trace(*nodes))
    return folder


def converted(nodes):
    """What chakra_converter makes of an execution trace's nodes: no parents, and a second node for a GPU's kernel."""
    result = []
    for each in sorted(nodes, key=lambda each: each["id"]):
        more = field(2, each["name"])
        for number, side in (8, each["inputs"]), (9, each["outputs"]):
            more += field(number, field(1, str(side["values"])) + field(3, str(side["types"])))
        kept = {item["name"]: item["value"] for item in each["attrs"] if item["name"] in ("tid", "op_schema")}
        result.append(node(2 * each["id"], COMPUTATION, more=more, **kept))
        if each["name"] == "record_param_comms":
            result.append(node(2 * each["id"] + 1, SEND, [2 * each["id"]], comm_size=4))
    return trace(*result)


def test_the_generators_file_replays_plain_and_gzipped(tmp_path):
    (tmp_path / "one").write_bytes(GENERATED)
    (tmp_path / "ALL_GATHER.0.et.gz").write_bytes(gzip.compress(GENERATED))
    for path in tmp_path / "one", tmp_path:
        assert totals(replay(path, 3)) == {"allgather": (1, 3 * 65536)}


@pytest.mark.parametrize("first", "[{ ")
def test_a_header_whose_length_looks_like_json_is_still_chakras(tmp_path, first):
    header = sized(field(1, "1.0.0") + field(2, field(1, "x" * (ord(first) - 11))))
    assert header.startswith(f"{first}\n".encode())
    (tmp_path / "t").write_bytes(header + collective(1, BROADCAST, 5))
    assert totals(replay(tmp_path / "t", 1)) == {"broadcast": (1, 5)}


def test_sizes_are_of_the_input_and_groups_are_of_the_ranks_that_name_them(tmp_path):
    def nodes(rank):
        yield collective(1, ALL_REDUCE, 10, integer_field=13)
        yield collective(2, REDUCE, 8, integer_field=7)
        yield collective(3, GATHER, 5, integer_field=11)
        yield collective(4, SCATTER, 9)
        yield collective(5, ALL_TO_ALL, 10)
        yield collective(6, REDUCE_SCATTER, 24)
        yield node(7, COLLECTIVE, comm_type=BARRIER)
        if rank != 1:
            yield collective(8, ALL_GATHER, 50, pg_name="ends")
            for tag in [1, 2] if rank else [2, 1]:
                yield node(10 + tag, RECEIVE if rank else SEND, comm_src=0, comm_dst=2, comm_tag=tag, comm_size=tag)

    assert totals(replay(write(tmp_path, *map(nodes, range(3))), 3)) == {
        "allreduce": (1, 12),
        "reduce": (1, 8),
        "gather": (1, 15),
        "scatter": (1, 9),
        "alltoall": (1, 12),
        "reduce_scatter": (1, 24),
        "barrier": (1, 0),
        "allgather": (1, 100),
        "send": (2, 3),
        "recv": (2, 3),
    }
    assert "has several groups, and does not say which ranks" in refusal(tmp_path / "job_8b.0.et")


def test_a_call_waits_for_those_on_which_it_depends_and_for_no_others(tmp_path):
    def nodes(rank, send_after):
        chain = [node(number, COMPUTATION, [number + 1]) for number in range(2, 50000)]
        receive = node(50000, RECEIVE, comm_src=1 - rank, comm_size=4)
        return [receive, *chain, node(1, SEND, send_after, comm_dst=1 - rank, comm_size=4)]

    assert totals(replay(write(tmp_path, nodes(0, [2]), nodes(1, [77777])), 2)) == {"send": (1, 4), "recv": (1, 4)}
    assert "rank 0 waits for rank 1 in recv (job_8b.0.et, node 50000)" in refusal(
        write(tmp_path, nodes(0, [2]), nodes(1, [2]))
    )


def test_the_all_reduce_within_nccls_barrier_is_not_replayed(tmp_path):
    def record(number, sequence, name, *tensors):
        values = [*tensors, [sequence, False], ['it\'s "0"\x01', "default_pg"], 0, name, [], [], 0, 1, 2, None]
        side = {"values": values, "types": ["GenericList[Tensor(float)]"]}
        return {"id": number, "name": "record_param_comms", "inputs": side, "outputs": side, "attrs": []}

    tensors = [[1, 2, 0, 5, 4, "cuda:0"]]
    nodes = [record(1, 1, "barrier"), record(2, 1, "allreduce", tensors), record(3, 2, "allreduce", tensors)]
    (tmp_path / "t").write_bytes(converted(nodes))
    assert totals(replay(tmp_path / "t", 2)) == {"barrier": (1, 0), "allreduce": (1, 20)}


SUM = collective(1, ALL_REDUCE, 8)
BROKEN = {
    "t holds no communication": trace(node(1, COMPUTATION)),
    "t: this is no trace": SUM,
    "t, entry 2: the trace is cut off": trace(SUM, node(2, COMPUTATION))[:-1],
    "t, entry 1: the trace is cut off, or the entry is longer than the limit of 8 MiB": trace(b"\xff" * 9),
    "t, entry 2: this is no node of a Chakra trace": trace(SUM, sized(b"\x12\x7f")),
    "t, node 1: two nodes have this id": trace(SUM, SUM),
    "t, node 2: the node depends on itself": trace(collective(1, REDUCE, 8, [2]), node(2, COMPUTATION, [1])),
    "t, node 1: comm_type must be a whole number from 0 to 9, and is 10": trace(collective(1, 10, 8)),
    "t, node 1: comm_size must be a whole number": trace(collective(1, REDUCE, -8)),
    "t, node 1: comm_dst is missing": trace(node(1, SEND, comm_size=8)),
    "t, node 1: the arguments are no list": trace(node(1, 4, more=field(2, "c10d::send") + field(8, field(1, "['")))),
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_file_is_refused_with_the_place(tmp_path, words):
    (tmp_path / "t").write_bytes(BROKEN[words])
    assert words in refusal(tmp_path / "t")
