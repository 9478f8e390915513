"""Collective communication for NumPy, PyTorch and any other arrays.

``plait.init()`` gives the group of all ranks, whose methods are the calls. It needs no PyTorch.

plait is also a backend of torch.distributed. That needs no import: call ``init_process_group("plait")``. For it the
package adds a group's options and counters, meshes, sharded embeddings, tensors that peers read without a copy, and
recovery: the default group can shrink to its survivors, and grow by new processes.
"""

import atexit
import importlib
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plait import embedding as embedding
    from plait import jax as jax
    from plait._api import (
        DeviceCalls,
        Mesh,
        Options,
        ProcessGroupPlait,
        agree,
        counters,
        device_calls,
        empty,
        faulty_ranks,
        grow,
        join,
        original_ranks,
        shrink,
    )
    from plait._core import (
        ANY_SOURCE,
        ANY_TAG,
        NOBODY,
        Error,
        Message,
        Op,
        Work,
        alloc,
        batch,
        premul,
        wait_all,
        wait_any,
    )
    from plait._counters import Counters
    from plait._group import Group, GroupMesh, init
    from plait._reduction import reduction
    from plait._status import status

    __version__: str

__all__ = [
    "ANY_SOURCE",
    "ANY_TAG",
    "NOBODY",
    "Counters",
    "DeviceCalls",
    "Error",
    "Group",
    "GroupMesh",
    "Mesh",
    "Message",
    "Op",
    "Options",
    "ProcessGroupPlait",
    "Work",
    "agree",
    "alloc",
    "batch",
    "counters",
    "device_calls",
    "empty",
    "faulty_ranks",
    "grow",
    "init",
    "join",
    "original_ranks",
    "premul",
    "reduction",
    "shrink",
    "status",
    "wait_all",
    "wait_any",
]

# The other names are in _api, which needs PyTorch.
_MODULES = {"Counters": "_counters", "reduction": "_reduction", "status": "_status"}
_MODULES |= dict.fromkeys(["Group", "GroupMesh", "init"], "_group")
_MODULES |= dict.fromkeys(["ANY_SOURCE", "ANY_TAG", "NOBODY", "Error", "Message", "Op", "Work"], "_core")
_MODULES |= dict.fromkeys(["alloc", "batch", "premul", "wait_all", "wait_any"], "_core")


# This module is loaded within every ``import torch``, and the rest only when it is used.
def __getattr__(name: str) -> object:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("plait")
    if name in ("embedding", "jax"):
        return importlib.import_module(f"plait.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'plait' has no attribute {name!r}")
    found = getattr(importlib.import_module(f"plait.{_MODULES.get(name, '_api')}"), name)
    if name in _MODULES:
        globals()[name] = found  # this function takes longer than a small call does
    return found


def __dir__() -> list[str]:
    return [*__all__, "embedding"]


# Exit handlers run in reverse, so those that the program registers later can still communicate.
@atexit.register
def _close_groups() -> None:
    if core := sys.modules.get("plait._core"):
        core.prepare_to_exit()
