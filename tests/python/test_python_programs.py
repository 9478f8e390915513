"""Whole programs: under each launcher, beside PyTorch's backend, and as they exit. Also the module's type stub."""

import ast
import inspect
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from command import REPOSITORY
from worlds import finish_script, plait_run, run_script, start_script

import plait
from plait import _core

MPI_LAUNCHERS = [["mpiexec.mpich"], ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]]


@pytest.mark.parametrize(
    ("launcher", "size"), [([], 1), (plait_run(3), 3), *(([*words, "-n", "2"], 2) for words in MPI_LAUNCHERS)]
)
def test_a_program_needs_no_other_package(launcher, size):
    program = """
        import array, os, sys
        sys.modules.update(torch=None, numpy=None, typing_extensions=None)
        import plait
        world = plait.init()
        total = array.array("i", [1])
        with plait.batch():
            world.mesh().group().allreduce(total)
        assert isinstance(world.counters(), plait.Counters)
        os.write(1, b"%d\\n" % total[0])
    """
    assert run_script(launcher, program).split() == [str(size)] * size


def test_a_program_exits_cleanly_whatever_it_leaves_unfinished():
    program = """
        import atexit, os, threading, time
        import plait
        atexit.register(lambda: world.barrier())
        world = plait.init(linger=0.05)
        blocked, waited, dropped = (world.from_ranks([world.rank]) for _ in range(3))
        threading.Thread(target=blocked.recv, args=[bytearray(1)], daemon=True).start()
        threading.Thread(target=waited.irecv(bytearray(1)).wait, daemon=True).start()
        threading.excepthook = lambda _: None
        dropped.irecv(bytearray(1))
        dropped.irecv(bytearray(1)).add_done_callback(lambda _: (time.sleep(0.05), os.write(1, b"the callback ran\\n")))
        while not blocked.counters().calls:
            time.sleep(0.001)
    """
    printed = run_script(plait_run(2), program)
    assert printed.count("the callback ran") == printed.count("plait.Error") == 2, printed


@pytest.mark.parametrize(
    ("ending", "status"), [("", 1), ("del group, world", 1), ("del work", 1), ("exit(3)", 3), ("group.abort()", 0)]
)
def test_a_failure_that_nobody_has_seen_decides_the_exit_status(ending, status):
    program = f"""
        import plait, sys
        world = plait.init()
        group = world.from_ranks([0, 1], timeout=0.05 if world.rank == 0 else 60)
        if world.rank == 0:
            {"work = " if "work" in ending else ""}group.ibarrier()
        while world.rank == 1 and group.status == "ok":
            pass
        world.barrier()
        if world.rank == 0:
            {ending or "pass"}
    """
    job = start_script(plait_run(2), program)
    printed = job.communicate(timeout=60)[0]
    assert (job.returncode, "nothing has reported that" in printed) == (status, status != 0), printed


def test_the_example_clusters_as_one_process_does():
    example = REPOSITORY / "examples/kmeans.py"
    alone = run_script([], example)
    assert "12 centres of 12 found" in alone
    assert run_script(plait_run(3, "--hosts", "2"), example) == alone


BESIDE_PYTORCH = """
    import os, torch, torch.distributed as dist
    import plait
    before = plait.init()
    dist.init_process_group("plait", rank=before.rank, world_size=before.size)
    after = plait.init()
    tensor = plait.empty(2, 3, dtype=torch.bfloat16).fill_(1)
    before.allreduce(tensor)
    dist.all_reduce(tensor)
    after.allreduce(tensor.T)
    dist.destroy_process_group()
    after.iallreduce(tensor).wait()
    for refused in torch.ones(1, requires_grad=True), torch.ones(1, dtype=torch.cfloat).conj().imag:
        try:
            after.allreduce(refused)
            raise AssertionError(refused)
        except BufferError:
            pass
    assert after.rank == before.rank and tensor.eq(16).all()
    assert len({line.split()[-1] for line in open("/proc/self/maps") if "libplait.so" in line}) == 1
"""


def test_a_process_uses_pytorchs_backend_too():
    """With these variables alone, plait and PyTorch would both serve a store at MASTER_PORT."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    for process in [start_script([], BESIDE_PYTORCH, RANK=str(rank), **variables) for rank in range(2)]:
        finish_script(process)


def test_pytorchs_backend_under_other_launchers():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    run_script([*torchrun, "--nproc-per-node", "2", "--no-python"], BESIDE_PYTORCH)
    run_script(plait_run(2), BESIDE_PYTORCH)
    for launcher in MPI_LAUNCHERS:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        run_script([*launcher, "-n", "2"], BESIDE_PYTORCH, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)


def test_the_stub_has_the_modules_names_and_signatures():
    def compare(owner, nodes):
        declared = {getattr(node, "name", None) or getattr(getattr(node, "target", None), "id", "_") for node in nodes}
        assert {name for name in declared if name[0] != "_"} == {name for name in vars(owner) if name[0] != "_"} - {
            "Memory"
        }
        for node in nodes:
            found = getattr(owner, getattr(node, "name", "?"), None)
            if isinstance(node, ast.FunctionDef) and getattr(found, "__text_signature__", None):
                for argument in ast.walk(node.args):
                    argument.annotation = None
                written, real = f"({ast.unparse(node.args)})", str(inspect.signature(found))
                assert written.replace("self, /", "self") == real.replace("self, /", "self"), node.name
            elif found in (_core.Group, _core.Work, _core.MeshLayout):
                compare(found, node.body)

    compare(_core, ast.parse(Path(plait.__file__).with_name("_core.pyi").read_text()).body)


def test_the_module_takes_nothing_from_python_3_11_but_the_buffer_protocol():
    needed = subprocess.run(["nm", "-Du", _core.__file__], capture_output=True, text=True, check=True).stdout
    newer = r"PyType_Get(Qual)?Name|PyErr_[GS]etHandledException|Py_Version"
    assert "PyObject_GetBuffer" in needed
    assert not re.search(newer, needed)
