"""Every kind of array is either read and written rightly, or refused."""

import array
import ctypes
import mmap
import re
import sys

import ml_dtypes
import numpy as np
import pytest
from command import BUILD
from numpy.testing import assert_array_equal
from worlds import assert_sum_works, on_world

import plait

NUMBERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "q", "f2", "f4", "f8", "c8", "c16"]


class Tensor:
    """Has DLPack, but no buffer protocol."""

    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__


class OldTensor:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


@on_world(2)
def test_each_type_sums_in_either_byte_order(world):
    for code in NUMBERS:
        expected = np.array([2, 6, 120] if code[0] != "c" else [2 + 4j, 6j, 120], code)
        for wrap in np.asarray, Tensor:
            values = (expected / 2).astype(code)
            world.allreduce(wrap(values))
            assert_array_equal(values, expected, code)
        # The other rank's is in the usual order.
        values = (expected / 2).astype(np.dtype(code).newbyteorder(">" if world.rank else "<"))
        world.allreduce(values)
        assert_array_equal(values, expected, code)
    flags = np.array([world.rank == 0, False])
    world.allreduce(flags)
    assert flags.tolist() == [True, False]
    for dtype in ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2:
        values = np.array([1.5, 7, -4], dtype)
        world.allreduce(values[::2])
        assert values.tolist() == [3, 7, -8]


@on_world(2)
def test_the_arrays_of_the_standard_library_and_of_plait(world):
    shared = plait.alloc(1 << 20)
    assert (len(shared), shared.readonly, any(shared[:4096])) == (1 << 20, False, False)
    assert len(plait.alloc(0)) == 0
    for values in [
        bytearray(2),
        array.array("l", [0, 0]),
        (ctypes.c_long * 2)(),
        (ctypes.c_int16.__ctype_be__ * 2)(),
        memoryview(mmap.mmap(-1, 16)).cast("d"),
        memoryview(bytearray(9))[1:].cast("f"),
        memoryview(bytearray(4))[::-2],
        shared.cast("f"),
    ]:
        values[0], values[1] = 1, 100
        world.allreduce(values)
        assert (values[0], values[1]) == (2, 200)
    single, out = ctypes.c_double(2), np.zeros((), ">f8")
    world.allreduce(single)
    world.allreduce(np.float64(1), out)
    assert (single.value, out) == (4, 2)


def random_view(random, shape, dtype):
    """Gives an array, and a view of it with this shape that has gaps, runs backward and has its axes in any order."""
    order, steps = random.permutation(len(shape)), random.choice([1, 1, 2, -1, -3], len(shape))
    whole = np.full([shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], 7, dtype)
    return whole, whole[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))


@on_world(2)
def test_elements_pair_up_by_index_whatever_the_strides(world):
    common, own = np.random.default_rng(0), np.random.default_rng(world.rank + 1)
    for _ in range(300):
        shape, code = common.integers(1, 5, common.integers(1, 5)), common.choice(NUMBERS)
        dtype = np.dtype(code).newbyteorder(own.choice(["<", ">"]))
        wrap = own.choice([np.asarray, Tensor]) if dtype.isnative else np.asarray
        data = common.integers(8, 60, (2, *shape)).astype(code)
        (_, given), (whole, out) = random_view(own, shape, dtype), random_view(own, shape, dtype)
        given[...] = data[world.rank]
        world.allreduce(wrap(given), wrap(out))
        assert_array_equal(out, data.sum(0))
        world.alltoall(np.stack([given, given]), both := random_view(own, (2, *shape), dtype)[1])
        assert_array_equal(both, data)
        plait.wait_all([world.irecv(wrap(out)), world.isend(wrap(given), 1 - world.rank)])
        assert_array_equal(out, data[1 - world.rank])
        assert (whole != 7).sum() == out.size
        world.broadcast(wrap(given), 1)
        assert_array_equal(given, data[1])


@on_world(2)
def test_a_strided_output_keeps_what_the_call_does_not_write(world):
    grid = np.arange(12.0).reshape(4, 3)
    world.allgatherv(np.array([-1.0]), grid[:, 1], [1, 1], [3, 0])
    with plait.batch():
        world.recv_up_to(grid[:, 2], 1 - world.rank)
        world.recv(grid[:, 0], plait.NOBODY)
        world.send(np.array([-2.0]), 1 - world.rank)
    assert grid.T.tolist() == [[0, 3, 6, 9], [-1, 4, 7, -1], [-2, 5, 8, 11]]


@on_world(2)
def test_a_strided_call_sees_what_earlier_asynchronous_ones_have_written(world):
    for keeps_handle in True, False:
        values = np.ones(1 << 20, np.float32)
        works = [world.iallreduce(values) for _ in range(3)][:keeps_handle]
        world.allreduce(values[::2])
        assert set(values[::2]) == {16}
        assert set(values[1::2]) == {8}
        plait.wait_all(works)


@on_world(2)
def test_read_only_memory_is_read_and_never_written(world, tmp_path):
    path = tmp_path / str(world.rank)
    np.ones(100_000).tofile(path)
    # A write to this memory would be a segmentation fault.
    fixed, out = np.memmap(path, np.float64, "r"), np.zeros(100_000)
    for part in slice(1), slice(None):
        world.broadcast(out[part] if world.rank else fixed[part])
        world.reduce(fixed[part] if world.rank == 0 else out[part], root=1)
    assert world.rank == 0 or set(out) == {2}
    world.allreduce(OldTensor(np.ones(100_000)), out)
    world.allreduce(np.broadcast_to(np.array([1.0, 2.0]), (3, 2)), out[:6])
    assert out[:7].tolist() == [2, 4, 2, 4, 2, 4, 2]
    for values in fixed, Tensor(fixed), OldTensor(out), b"ab", np.float32(1):
        with pytest.raises(ValueError, match="array is read-only"):
            world.allreduce(values)
    with pytest.raises(ValueError, match="out is read-only"):
        world.irecv(fixed)


@on_world(2)
def test_what_cannot_be_done_rightly_is_refused(world):
    kinds = ["O", "U2", "S3", "g", "G", "M8[s]", "V8", "f4,f4", "f8,i4", "i2,i2", "<i4,>i4", "f4,i4,i4", "O,i8"]
    kinds += [np.dtype("f8,i4", align=True), ml_dtypes.float8_e4m3, ml_dtypes.float8_e4m3fnuz, ml_dtypes.int4]
    for dtype in *kinds, np.dtype(ml_dtypes.bfloat16).newbyteorder(">"):
        with pytest.raises(TypeError, match="for which plait has no type"):
            world.broadcast(np.zeros(2, dtype))
    for strides in (0, 8), (8, 8), (16, 4):
        with pytest.raises(ValueError, match="two elements in one place"):
            world.allreduce(np.lib.stride_tricks.as_strided(np.zeros(8), (2, 2), strides))
    for values in np.zeros((2, 2)).T, np.zeros(2, ">f4"):
        with pytest.raises(ValueError, match="needs arrays that are contiguous"):
            world.iallreduce(values)
        with pytest.raises(ValueError, match="needs arrays that are contiguous"), plait.batch():
            world.allreduce(values)
    released = memoryview(bytearray(1))
    released.release()
    with pytest.raises(ValueError, match="released"):
        world.allreduce(released)
    assert_sum_works(world)


@on_world(1)
def test_no_call_keeps_an_array(world):
    values, op = np.zeros((4, 4)), plait.premul(1)
    tensor = Tensor(values)
    before = [sys.getrefcount(each) for each in (values, op, world)]
    for given in values, tensor:
        world.allreduce(given, op=op)
        world.iallreduce(given, op=op).wait()
        with plait.batch():
            world.allreduce(given, op=op)
        for call in world.allreduce, world.iallreduce:
            with pytest.raises(ValueError, match="needs 16"):
                call(given, np.zeros(1), op=op)
    world.allreduce(values.T)
    del given, call
    assert [sys.getrefcount(each) for each in (values, op, world)] == before


class DeviceArray:
    """Memory of the stand-in for CUDA's driver. It describes itself by changing NumPy's description of a host array."""

    DATA, DEVICE_TYPE = 32, 40  # offsets in DLPack's versioned tensor

    def __init__(self, driver, values, device_type=2):
        self.driver, self.host, self.address, self.device_type = driver, values, ctypes.c_uint64(), device_type
        assert driver.cuMemAlloc_v2(ctypes.byref(self.address), ctypes.c_size_t(values.nbytes)) == 0
        self.copy(self.driver.cuMemcpyHtoDAsync_v2, self.address, ctypes.c_void_p(values.ctypes.data))

    def copy(self, function, to, source):
        assert function(to, source, ctypes.c_size_t(self.host.nbytes), None) == 0
        assert self.driver.cuStreamSynchronize(None) == 0

    def read(self):
        self.copy(self.driver.cuMemcpyDtoHAsync_v2, ctypes.c_void_p(self.host.ctypes.data), self.address)
        return self.host

    def __dlpack__(self, **options):
        capsule, open_capsule = self.host.__dlpack__(**options), ctypes.pythonapi.PyCapsule_GetPointer
        open_capsule.restype = ctypes.c_uint64
        tensor = open_capsule(ctypes.py_object(capsule), b"dltensor_versioned")
        ctypes.c_uint64.from_address(tensor + self.DATA).value = self.address.value
        ctypes.c_int32.from_address(tensor + self.DEVICE_TYPE).value = self.device_type
        return capsule


@on_world(2)
def test_arrays_on_a_device(world):
    # plait asks for the driver by its name, and so gets the one that is loaded.
    driver, context = ctypes.CDLL(BUILD / "cuda-stand-in/libcuda.so.1", ctypes.RTLD_GLOBAL), ctypes.c_void_p()
    driver.stand_in_allow_default_streams(True)
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    values = DeviceArray(driver, np.ones(10_000, np.float32))
    world.allreduce(values)
    world.iallreduce(values).wait()
    with plait.batch():
        world.allreduce(values)
    assert set(values.read()) == {8}
    world.broadcast(values if world.rank == 0 else (on_host := np.zeros(10_000, np.float32)))
    assert world.rank == 0 or set(on_host) == {8}
    for error, words, call in [
        (ValueError, "the other is not", lambda: world.allreduce(values, values.host)),
        (ValueError, "must be contiguous", lambda: world.allreduce(DeviceArray(driver, np.zeros((2, 2)).T))),
        (BufferError, "a device of DLPack's type 10", lambda: world.allreduce(DeviceArray(driver, np.zeros(1), 10))),
    ]:
        with pytest.raises(error, match=re.escape(words)):
            call()
    assert_sum_works(world)
