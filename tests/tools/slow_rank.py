"""A rank for the tests of waiting times. It makes the steps of one scene until it is killed."""

import ctypes
import hashlib
import itertools
import os
import random
import threading
import time

from asked_rank import U8, announce, call, rank, scene, size, split, world

SUM = ctypes.c_uint64(0)
LATENESS = 0.03
buffer = ctypes.create_string_buffer(1 << 20)


def allreduce(group, count=4096, work=None):
    call("allreduce", group, buffer, buffer, ctypes.c_size_t(count), U8, SUM, work)


def pass_message(sender, receiver, work=None):
    if rank == sender:
        call("send", world, buffer, ctypes.c_size_t(8), U8, receiver, 0, work)
    elif rank == receiver:
        call("recv", world, buffer, ctypes.c_size_t(8), U8, sender, 0, None, work)


def delay(culprit):
    if rank == culprit:
        time.sleep(LATENESS)


def late():
    delay(2)
    allreduce(world)


def late_and_large():
    delay(2)
    allreduce(world, len(buffer))


def changing():
    delay(1 if step < 60 else 2)
    allreduce(world)


def chain():
    """Rank 0 meets only rank 1, and that only rank 2, which gets a message from rank 3."""
    delay(3)
    pass_message(3, 2)
    if rank in (1, 2):
        allreduce(middle)
    if rank in (0, 1):
        allreduce(first)


def relayed():
    """On two hosts, rank 3's data reaches rank 0 by way of others, which do not wait while their calls run."""
    delay(3)
    work = ctypes.c_void_p()
    allreduce(world, len(buffer), ctypes.byref(work))
    if rank in (1, 2):
        time.sleep(LATENESS * 0.9)
    call("wait", work)


def balanced():
    time.sleep(0.05 + 0.01 * jitter.random())
    allreduce(world)


def early_calls():
    """Rank 0 has calls open that nobody has matched, and for which it does not wait."""
    if step == 0 and rank == 0:
        pass_message(1, 0, ctypes.byref(ctypes.c_void_p()))
        call("barrier", first, ctypes.byref(ctypes.c_void_p()))
    balanced()


def threads():
    def compute():
        while True:
            hashlib.sha256(buffer)

    if step == 0 and rank == 1:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        for _ in range(3):
            threading.Thread(target=compute, daemon=True).start()
    balanced()


first, middle = split(b"first", rank // 2), split(b"middle", (rank + 1) // 2 % size)
jitter = random.Random(rank)
announce()
for step in itertools.count():  # noqa: B007 (the scenes read it)
    globals()[scene]()
