"""plait through ctypes, for the ranks that the tests of plait status ask. Importing it joins the job."""

import ctypes
import os
import sys

U8 = 2  # PLAIT_U8


class GroupOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("name", ctypes.c_char_p),
        ("high_priority", ctypes.c_bool),
        ("timeout", ctypes.c_double),
    )


def call(name, *arguments):
    assert getattr(plait, f"plait_{name}")(*arguments) == 0, plait.plait_last_error()


def split(name, color=0):
    group, options = ctypes.c_void_p(), GroupOptions(ctypes.sizeof(GroupOptions), name, False, -1)
    call("group_split", world, color, 0, ctypes.byref(options), ctypes.byref(group))
    return group


def announce():
    os.write(1, f"{rank} {os.getpid()}\n".encode())


library, scene, group_name = sys.argv[1:]
plait = ctypes.CDLL(library)
plait.plait_last_error.restype = ctypes.c_char_p
world = ctypes.c_void_p()
call("init", None, ctypes.byref(world))
rank, size = plait.plait_rank(world), plait.plait_size(world)
