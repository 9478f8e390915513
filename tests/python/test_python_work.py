"""Asynchronous calls and batches, and how calls go together with threads and signals."""

import asyncio
import concurrent.futures
import os
import queue
import signal
import threading
import time
import weakref

import numpy as np
import pytest
from processes import wait_until
from worlds import PATIENCE, assert_sum_works, on_world

import plait


@on_world(1)
def test_work_can_be_polled_and_waited_for_again(world):
    out = bytearray(1)
    work = world.irecv(out)
    assert not work.test()
    for seconds in 0, 0.01:
        with pytest.raises(TimeoutError, match="goes on"):
            work.wait(timeout=seconds)
    with pytest.raises(BufferError):
        out.append(0)
    world.send(b"x", 0)
    assert (work.wait(), work.test(), work.wait(0)) == (0, True, 0)
    assert out + b"y" == b"xy"
    out.append(0)


@on_world(1)
def test_waiting_for_any_and_for_all(world):
    out = np.zeros((2, 3))
    works = [world.irecv(out[:, tag], tag=tag) for tag in range(3)]
    threading.Timer(0.05, world.send, [np.ones(2), 0, 2]).start()
    assert plait.wait_any(works) == plait.wait_any(works) == 2
    assert out.tolist() == [[0, 0, 1]] * 2
    with pytest.raises(RuntimeError, match="already waiting"):
        plait.wait_any([works[0], works[0]])
    with pytest.raises(ValueError, match="no work"):
        plait.wait_any([])
    with pytest.raises(TypeError, match="None is not the Work"):
        plait.wait_all([None])
    sends = [world.isend(np.full(2, tag + 5.0), 0, tag) for tag in (1, 0)]
    assert plait.wait_all(iter(works + sends)) == [0, 0, 0, None, None]
    assert out.tolist() == [[5, 6, 1]] * 2


@on_world(1)
def test_work_that_is_dropped_keeps_its_array_until_it_has_ended(world):
    whole = np.zeros(4)
    column = whole[::2]
    world.irecv(column)
    held = weakref.ref(column)
    del column
    assert held() is not None
    world.send(np.ones(2), 0)
    wait_until(lambda: held() is None)
    assert whole.tolist() == [1, 0, 1, 0]


@on_world(2)
def test_callbacks_and_coroutines_get_results_and_errors(world):
    async def exchange():
        out = np.zeros(2)
        receiving = asyncio.ensure_future(world.irecv(out[::-1], tag=1))
        await asyncio.sleep(0.01)
        await world.ibarrier()
        await world.isend(np.arange(2.0), 1 - world.rank, 1)
        return await receiving, out.tolist()

    assert asyncio.run(exchange()) == (1 - world.rank, [1, 0])
    alone, ended = world.from_ranks([world.rank]), queue.Queue()
    for tag in 0, 1:
        alone.irecv(bytearray(1), tag=tag).add_done_callback(ended.put)
    alone.send(b"x", 0)
    assert ended.get().wait() == 0
    alone.abort("enough")
    failed = ended.get()
    failed.add_done_callback(ended.put)
    assert ended.get_nowait() is failed
    for ask in failed.wait, failed.test, lambda: plait.wait_all([failed]), lambda: plait.wait_any([failed]):
        with pytest.raises(plait.Error, match="enough") as raised:
            ask()
        assert raised.value.status == "aborted"


@on_world(2)
def test_a_batch_fuses_its_calls_and_starts_none_if_it_raises(world):
    arrays, before = [np.ones(3) for _ in range(10)], world.counters().calls
    with plait.batch(wait=False) as work:
        for each in arrays:
            world.allreduce(each)
        with pytest.raises(RuntimeError, match="starts only when"):
            work.wait()
    assert work.wait() == [None] * 10
    assert world.counters().calls == before + 1

    def fail_in_batch(action):
        with plait.batch():
            world.allreduce(arrays[0])
            action()

    for error, words, action in [
        (ZeroDivisionError, "zero", lambda: 1 / 0),
        (ValueError, "cannot be part of a batch", world.ibarrier),
        (ValueError, "do not nest", plait.batch().__enter__),
        (ValueError, "writes", lambda: world.allreduce(arrays[0])),
    ]:
        with pytest.raises(error, match=words):
            fail_in_batch(action)
    assert_sum_works(world)
    assert np.unique(arrays).tolist() == [2]
    with plait.batch() as empty:
        pass
    assert empty.wait() == []


@on_world(2)
def test_threads_run_while_others_are_blocked(world):
    groups = [world.split(0) for _ in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        # Each rank's first thread can end only after its last has started.
        ordered = groups[::-1] if world.rank else groups
        assert list(pool.map(lambda group: [assert_sum_works(group) for _ in range(100)], ordered))


@on_world(1)
def test_closing_a_group_ends_the_call_of_another_thread(world):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        receiving = pool.submit(world.recv, bytearray(1))
        wait_until(lambda: world.counters().calls)
        world.close()
        with pytest.raises(plait.Error, match="closed during a call"):
            receiving.result()


WAITS = {
    "recv": lambda group: group.recv(bytearray(1)),
    "wait": lambda group: group.irecv(bytearray(1)).wait(),
    "wait_all": lambda group: plait.wait_all([group.irecv(bytearray(1))]),
    "wait_any": lambda group: plait.wait_any([group.irecv(bytearray(1), tag=tag) for tag in range(2)]),
    "recv_object": lambda group: group.recv_object(),
    "init": lambda group: plait.init(rank=1, size=2, rendezvous=f"local:absent-{os.getpid()}"),
}


@pytest.mark.parametrize("wait", WAITS)
@on_world(1)
def test_ctrl_c_ends_a_wait(world, wait):
    def block():
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        WAITS[wait](world)

    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        block()
    # Python would also raise it once the call had timed out.
    assert time.monotonic() - start < PATIENCE / 2


@on_world(2)
def test_the_peers_learn_of_ctrl_c_and_other_signals_end_nothing(world):
    if world.rank == 1:
        world.recv(bytearray(1))
        assert_sum_works(world)
        with pytest.raises(plait.Error, match="rank 0"):
            world.recv(bytearray(1))
        return
    signal.signal(signal.SIGALRM, lambda *_: world.send(b"x", 1))
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    assert_sum_works(world)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(KeyboardInterrupt):
        world.barrier()
