"""Reductions give the right values for every type and operation."""

import functools

import pytest
import torch
import torch.distributed as dist
from ranks import both_ways, finish, on_ranks
from torch.distributed import ReduceOp

INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, torch.uint32, torch.int64, torch.uint64]
FLOATS = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]

ARITHMETIC = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}
BITWISE = {ReduceOp.BAND: torch.bitwise_and, ReduceOp.BOR: torch.bitwise_or, ReduceOp.BXOR: torch.bitwise_xor}


def reduced(values, dtype, op=ReduceOp.SUM):
    tensor = torch.as_tensor(values).to(dtype, copy=True)
    dist.all_reduce(tensor, op)
    return tensor


@on_ranks(3)
def test_every_type_and_operation_agrees_with_torch(rank):
    inputs = torch.randint(0, 5, (3, 67), generator=torch.Generator().manual_seed(1))
    for dtypes, ops in [(INTEGERS + FLOATS, ARITHMETIC), (INTEGERS, BITWISE)]:
        for dtype in dtypes:
            for op, combine in ops.items():
                expected = functools.reduce(combine, inputs).to(dtype)
                assert reduced(inputs[rank], dtype, op).tolist() == expected.tolist(), (dtype, op)


@on_ranks(2)
def test_average_divides_and_rounds_integers_toward_zero(rank):
    for dtype in INTEGERS + FLOATS + COMPLEX:
        assert reduced([[2], [6]][rank], dtype, ReduceOp.AVG).tolist() == [4], dtype
    assert reduced([[3, -3], [4, -4]][rank], torch.int32, ReduceOp.AVG).tolist() == [3, -3]


@on_ranks(2)
def test_premultiplied_sum_takes_a_number_or_a_tensor(rank):
    for dtype in FLOATS:
        for factor in [0.25, torch.tensor([0.25])]:
            assert reduced([[2], [6]][rank], dtype, dist._make_nccl_premul_sum(factor)).tolist() == [2], dtype


@on_ranks(2)
def test_complex_numbers_multiply_as_complex_numbers(rank):
    for dtype in COMPLEX:
        tensor = torch.tensor([[1 + 2j], [3 - 1j]][rank], dtype=dtype)
        dist.reduce(tensor, 0, ReduceOp.PRODUCT)
        assert tensor.tolist() == [[5 + 5j], [3 - 1j]][rank]


@on_ranks(2)
def test_bool_results_are_bytes_of_0_or_1(rank):
    for op, expected in {ReduceOp.SUM: [1, 1, 0], ReduceOp.MAX: [1, 1, 0], ReduceOp.MIN: [1, 0, 0]}.items():
        assert reduced([[1, 0, 0], [1, 1, 0]][rank], torch.bool, op).view(torch.uint8).tolist() == expected


@on_ranks(2)
def test_int16_keeps_its_sign_and_high_byte(rank):
    assert reduced([[300, -7], [1, 2]][rank], torch.int16).tolist() == [301, -5]


@on_ranks(4)
def test_float16_average_does_not_overflow_on_the_way(rank):
    assert reduced([60000], torch.float16, ReduceOp.AVG).item() == 60000


@on_ranks(5)
def test_bfloat16_sum_is_rounded_once(rank):
    assert reduced([256 if rank == holder else 1 for holder in range(5)], torch.bfloat16).tolist() == [260] * 5


@on_ranks(4)
def test_bits_depend_neither_on_size_nor_on_position(rank):
    values = torch.randn(4, 1000, generator=torch.Generator().manual_seed(2))
    large = torch.zeros(8 << 20)
    large[12345:13345] = values[rank]
    dist.all_reduce(large)
    expected = (values[0] + values[1]) + (values[2] + values[3])
    assert torch.equal(reduced(values[rank], torch.float32), expected)
    assert torch.equal(large[12345:13345], expected)


@both_ways
@on_ranks(3)
def test_reduce_writes_only_the_root(rank, async_op):
    tensor = torch.tensor([rank + 1.0])
    finish(dist.reduce(tensor, 0, async_op=async_op))
    assert tensor.item() == [6, 2, 3][rank]


@both_ways
@on_ranks(3)
def test_reduce_scatter_of_a_tensor_also_in_place(rank, async_op):
    whole, part = torch.arange(6) * (rank + 1), torch.empty(2, dtype=torch.int64)
    finish(dist.reduce_scatter_tensor(part, whole, async_op=async_op))
    assert part.tolist() == [12 * rank, 12 * rank + 6]
    assert torch.equal(whole, torch.arange(6) * (rank + 1))
    finish(dist.reduce_scatter_tensor(whole.chunk(3)[rank], whole, async_op=async_op))
    assert torch.equal(whole.chunk(3)[rank], part)


@both_ways
@on_ranks(3)
def test_reduce_scatter_of_an_uneven_list(rank, async_op):
    lengths = [2, 0, 100_000]
    parts = [torch.arange(length) + rank for length in lengths]
    own = torch.empty_like(parts[rank])
    finish(dist.reduce_scatter(own, parts, async_op=async_op))
    assert torch.equal(own, 3 * torch.arange(lengths[rank]) + 3)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@both_ways
@on_ranks(3)
def test_coalesced_all_reduce_counts_a_repeated_tensor_once(rank, async_op):
    tensors = [torch.arange(length) + rank for length in [1, 0, 7, 300_000]]
    finish(dist.all_reduce_coalesced([*tensors, tensors[2]], async_op=async_op))
    for tensor in tensors:
        assert torch.equal(tensor, 3 * torch.arange(len(tensor)) + 3)


@both_ways
@on_ranks(2)
def test_coalesced_reduce_scatter_mixes_types(rank, async_op):
    wholes = [torch.arange(4, dtype=dtype) + rank for dtype in [torch.int32, torch.float32, torch.float32]]
    parts = [whole.new_empty(2) for whole in wholes]
    with dist._coalescing_manager(async_ops=async_op) as manager:
        for part, whole in zip(parts, wholes, strict=True):
            dist.reduce_scatter_tensor(part, whole)
    manager.wait()
    assert [part.tolist() for part in parts] == [[4 * rank + 1, 4 * rank + 3]] * 3
