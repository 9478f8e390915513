"""A rank for the tests of plait status. The last rank stays away from a barrier until it gets SIGUSR1."""

import ctypes
import os
import signal
import time

from asked_rank import U8, announce, call, group_name, rank, scene, size, split, world


def send_round_the_ring():
    """Each rank passes 100 * (rank + 1) bytes to the next. Rank 0 begins, after 0.3 s."""
    buffer, before = ctypes.create_string_buffer(100 * size), (rank - 1) % size
    send = ("send", named, buffer, ctypes.c_size_t(100 * (rank + 1)), U8, (rank + 1) % size, 0, None)
    receive = ("recv", named, buffer, ctypes.c_size_t(100 * (before + 1)), U8, before, 0, None, None)
    if rank == 0:
        time.sleep(0.3)
    for arguments in (receive, send) if rank else (send, receive):
        call(*arguments)


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
named = split(os.fsencode(group_name))
for _ in range(1000 if scene == "many groups" else 0):
    split(b"x" * 255)
if scene == "messages":
    send_round_the_ring()
announce()
if scene == "messages":
    signal.sigwait([signal.SIGUSR1])
elif rank == size - 1 and scene == "cycle":
    call("barrier", world, None)
elif rank == size - 1:
    signal.sigwait([signal.SIGUSR1])
call("barrier", named, None)
call("finalize", world)
