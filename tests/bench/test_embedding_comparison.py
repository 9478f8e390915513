"""The embedding benchmark: its batches, its check of accuracy, and its tables."""

import dataclasses

import pytest
import torch
from bench import BenchError, embedding
from bench.embedding_shape import Shape, compared_shapes
from bench.ranks.embedding_plait import Plait
from bench.ranks.embedding_workload import Batches, trains_as_pytorch
from ranks import on_ranks

SMALL = Shape(tables=2, rows=1000, width=4, bags=2000, bag_size=10)


def cells(text):
    lines = [line for line in text.splitlines() if line.startswith("|")]
    return [[cell.strip(" \N{MULTIPLICATION SIGN}") for cell in line.split("|")[1:-1]] for line in lines]


def test_batches_all_differ_but_favour_the_same_scattered_ids_by_zipfs_law():
    sources = [Batches(SMALL, rank, 50_000) for rank in (0, 1)]
    batches = [source.draw(SMALL) for source in sources for _ in range(2)]
    assert len({tuple(ids[:50].tolist()) for bags in batches for ids in bags.ids}) == 8
    assert all(bags.lengths.unique().tolist() == list(range(5, 16)) for bags in batches)
    assert all([len(ids) for ids in bags.ids] == bags.lengths.sum(1).tolist() for bags in batches)
    top = torch.cat([ids for bags in batches for ids in bags.ids]).bincount().topk(3)
    total = sum(place**-1.05 for place in range(1, 1001))
    assert top.values.tolist() == pytest.approx([160_000 * place**-1.05 / total for place in (1, 2, 3)], rel=0.05)
    assert top.indices.diff().abs().min() > 1


def test_the_compared_shapes_span_their_range_with_tables_of_one_size():
    shapes = compared_shapes(1_000_000)
    for field, ends in ("width", (16, 256)), ("bag_size", (1, 100)), ("bags", (64, 8192)):
        sizes = [getattr(shape, field) for shape in shapes]
        assert (min(sizes), max(sizes)) == ends
    assert [shape.bytes() for shape in shapes] == pytest.approx([1.024e9] * len(shapes), rel=1e-4)


class Careless(Plait):
    def update(self, output, gradient):
        super().update(output, gradient.roll(1, 0))


@on_ranks(2)
def test_the_check_of_accuracy_passes_plait_and_notices_a_gradient_that_goes_astray(rank):
    assert trains_as_pytorch(Plait, SMALL)
    assert not trains_as_pytorch(Careless, SMALL)


def test_the_ratio_is_to_the_fastest_peer_in_a_like_placement_if_there_is_one():
    near, far = (0.1e-6, 0.1e-6), (0.3e-6, 0.3e-6)
    times = {"plait": 100e-6, "plait_c": 50e-6, "torchrec_table": 300e-6, "torchrec_column": 250e-6}
    alike = {name: [(seconds, *near)] * 3 + [(9, *far)] for name, seconds in times.items()}
    shapes = [dataclasses.asdict(SMALL), dataclasses.asdict(dataclasses.replace(SMALL, bags=7))]
    cases = [
        {"workload": "lookup", "shape": shapes[0], "batches": alike},
        {"workload": "lookup", "shape": shapes[1], "batches": alike | {"plait": [(625e-6, *far)] * 3}},
    ]
    result = {"cases": cases, "threshold": 0.17, "cpus": [0, 1]}
    assert cells(embedding.comparison_table(result))[2:] == [
        ["2", "4", "2,000", "10", "100", "250", "2.50", "5.00"],
        ["2", "4", "7", "10", "625", "250", "0.40", "5.00"],
    ]
    assert [ratio.value for ratio in embedding.ratios(result, "lookup")] == pytest.approx([2.5, 0.4])
    assert embedding.ratios(result, "step") == []


def test_memory_is_the_most_that_any_rank_has_beyond_its_own_shard():
    keys = "bytes", "peak_in_steps", "peak_in_save", "peak_in_restore"
    shards = [dict(zip(keys, [size << 20 for size in own], strict=True)) for own in [(9, 10, 11, 19), (5, 8, 9, 9)]]
    times = {"save_us": 2e6, "restore_us": 5e5, "plain_write_us": 1e6, "cold_read_us": 4e5}
    runs = [{"num_embs": 1000, "results": [{"shards": shards, **times}]}]
    text = embedding.memory_table({"runs": runs, "shape": dataclasses.asdict(SMALL)})
    assert cells(text)[2:] == [["1,000", "9.00", "3.00", "4.00", "10.0", "2.00", "0.50", "2.00", "1.25"]]


def test_tables_that_do_not_fit_are_refused():
    with pytest.raises(BenchError, match=r"need 13314\.1 GB.*lower --rows"):
        embedding.fitting_shape(10**9)
