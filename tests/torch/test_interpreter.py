"""Fresh interpreters find the backend with no import, and exit cleanly whatever they leave behind."""

import importlib.metadata
import os
import subprocess
import sys
import textwrap

import pytest
import torch
from command import REPOSITORY
from ranks import PATIENCE, on_ranks

import plait

START = """
import atexit, os, sys, threading, time
import torch, torch.distributed as dist

rank = int(sys.argv[1])
dist.init_process_group("plait", store=dist.FileStore(sys.argv[2]), rank=rank, world_size=2)
group = dist.new_group()
"""

# Each makes both ranks print "done".
ENDINGS = {
    "after destroying": """
        dist.barrier()
        dist.destroy_process_group()
        print("done")
    """,
    "with a handler that communicates": """
        atexit.register(lambda: (dist.barrier(), print("done")))
    """,
    "with a callback pending": """
        work = dist.irecv(torch.ones(4, 2)[:, 0], 1 - rank)
        work.get_future().add_done_callback(lambda _: (time.sleep(0.2), print("done")))
        dist.barrier(group)
    """,
    "with a daemon thread blocked": """
        if rank == 0:
            threading.Thread(target=dist.barrier, args=[group], daemon=True).start()
            time.sleep(0.2)
        else:
            try:
                dist.barrier()
            except dist.DistBackendError as error:
                assert "rank 0" in str(error)
        print("done")
    """,
    "after a forked child has exited": """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        work = dist.barrier(async_op=True)
        if os.fork() == 0:
            sys.exit()
        assert os.wait()[1] == 0
        work.wait()
        dist.barrier()
        print("done")
    """,
}


def start_python(script, *arguments, **variables):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(
        command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def outcomes(*processes):
    try:
        return [(process.communicate(timeout=PATIENCE)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_interpreter_exits_cleanly(ending, tmp_path):
    script = START + textwrap.dedent(ENDINGS[ending])
    ranks = [start_python(script, rank, tmp_path / "store", PLAIT_LINGER="0.2") for rank in range(2)]
    assert outcomes(*ranks) == [("done\n", 0)] * 2


def test_importing_torch_loads_only_the_hook():
    script = "import sys, torch; print(*sorted(name for name in sys.modules if name.startswith('plait')))"
    assert outcomes(start_python(script)) == [("plait plait._register\n", 0)]


def test_the_hook_warns_instead_of_breaking_the_import(monkeypatch):
    from plait._register import register

    monkeypatch.setattr(torch.distributed.Backend, "backend_list", [])
    monkeypatch.delattr(torch.distributed.Backend, "register_backend")
    with pytest.warns(UserWarning, match="could not be registered.*register_backend"):
        register()


@on_ranks(1, backend=None)
def test_the_package_gives_its_version_and_its_embeddings(rank):
    header = (REPOSITORY / "include/plait/info.h").read_text()
    assert f'#define PLAIT_VERSION "{plait.__version__}"' in header
    assert plait.embedding.SGD(lr=1).lr == 1


def test_the_package_brings_the_command_and_type_hints():
    files = {file.name: file for file in importlib.metadata.files("plait")}
    assert {"py.typed", "_C.pyi", "plait"} <= set(files)


WORKERS = """
import multiprocessing, sys, threading, time
import torch, torch.distributed as dist

def work(rank, path):
    store = dist.FileStore(path)
    dist.init_process_group("plait", store=store, rank=rank, world_size=3)
    if rank == 0:
        result = torch.zeros(1)
        print({dist.recv(result): result.item() for _ in range(2)}, flush=True)
    elif rank == 1:
        dist.send(torch.tensor([10.0]), 0)
    else:
        # Long after rank 1 has ended, and after this function has returned.
        threading.Thread(target=lambda: (store.wait(["ended"]), dist.send(torch.tensor([20.0]), 0))).start()

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    workers = [context.Process(target=work, args=(rank, sys.argv[2])) for rank in range(3)]
    for worker in workers:
        worker.start()
    workers[1].join()
    time.sleep(0.2)
    store = dist.FileStore(sys.argv[2])
    store.set("ended", "")
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))
"""


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_worker_that_returns_has_left_and_not_died(method, tmp_path):
    script = tmp_path / "workers.py"
    script.write_text(WORKERS)
    command = [sys.executable, script, method, tmp_path / "store"]
    assert subprocess.check_output(command, text=True, timeout=PATIENCE) == "{1: 10.0, 2: 20.0}\n"
