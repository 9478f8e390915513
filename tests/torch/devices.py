"""The device that the tests use: a GPU if there is one, and otherwise a plug-in device on the stand-in driver."""

import ctypes
import functools
import subprocess
import types
from pathlib import Path

import torch
import torch.distributed as dist
from command import BUILD

HERE = Path(__file__).resolve().parent
# Unlike is_available(), this does not start CUDA, which would not survive the forking of ranks.
IS_REAL = torch.cuda.device_count() > 0
DEVICE = "cuda" if IS_REAL else "standin:0"

DRIVER = BUILD / "cuda-stand-in/libcuda.so.1"
PLUG_IN = BUILD / f"stand_in_device-{torch.__version__}.so"
URGENT_COMMANDS = 0  # of enum stand_in_measure
CUDA_ERROR_UNKNOWN = 999

_driver = _plug_in = None


def build():
    """Compiles the plug-in if it is out of date. It is one unit, so that PyTorch's headers are read once."""
    sources = [*(HERE / "stand_in_device").iterdir(), *(HERE.parent / "cuda/stand_in").glob("*.h")]
    if IS_REAL or (PLUG_IN.exists() and all(file.stat().st_mtime < PLUG_IN.stat().st_mtime for file in sources)):
        return
    from torch.utils.cpp_extension import include_paths

    folder = Path(torch.__file__).parent
    command = ["c++", "-std=c++20", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", PLUG_IN, "-xc++", "-"]
    command += [f"-isystem{path}" for path in include_paths()] + ["-L", folder / "lib", "-ltorch_cpu", "-lc10"]
    unity = "".join(f'#include "{file}"\n' for file in sources if file.suffix == ".cpp")
    subprocess.run(command, input=unity, text=True, check=True)


def attach(rank):
    """Gives this rank a device, its own if there are enough. That cannot be undone, so only ranks call this."""
    global _driver, _plug_in
    if IS_REAL:
        torch.cuda.set_device(rank % torch.cuda.device_count())
        return
    # plait asks for the driver by its name, and so gets the one that is loaded.
    _driver = ctypes.CDLL(DRIVER, ctypes.RTLD_GLOBAL)
    _driver.stand_in_salt(ctypes.c_uint64(rank))
    _plug_in = ctypes.CDLL(PLUG_IN)
    torch.utils.rename_privateuse1_backend("standin")
    module = types.ModuleType("torch.standin")
    vars(module).update(is_available=lambda: True, device_count=lambda: 1, current_device=lambda: 0)
    vars(module).update(_is_in_bad_fork=lambda: False, manual_seed_all=lambda _: None)
    # FSDP2 asks for these.
    vars(module).update(is_initialized=lambda: True, current_stream=torch.accelerator.current_stream)
    vars(module).update(Stream=functools.partial(torch.Stream, DEVICE), Event=functools.partial(torch.Event, DEVICE))
    vars(module).update(stream=lambda stream: stream)
    torch._register_device_module("standin", module)
    _plug_in.register_streams()
    _plug_in.register_memory()
    _plug_in.register_operators()
    dist.Backend.backend_capability["plait"].append("standin")


def delay(seconds):
    """Keeps the current stream busy for about this long."""
    if IS_REAL:
        torch.cuda._sleep(int(seconds * 1.5e9))
    else:
        _plug_in.delay_current_stream(ctypes.c_double(seconds))


def bytes_in_use():
    """The memory that the allocator cannot hand out: that of live tensors, and that which record_stream keeps."""
    if IS_REAL:
        return torch.cuda.memory_stats()["active_bytes.all.current"]
    _plug_in.count_bytes_in_use.restype = ctypes.c_size_t
    return _plug_in.count_bytes_in_use()


def fail_next(prefix):
    """Makes the stand-in fail the next call whose name starts so. It keeps the pointer, so pass a literal."""
    _driver.stand_in_fail(prefix, ctypes.c_uint64(0), CUDA_ERROR_UNKNOWN)


def urgent_commands():
    """How many copies and kernels the stand-in has run on streams of the greatest priority."""
    return _driver.stand_in_measured(URGENT_COMMANDS)
