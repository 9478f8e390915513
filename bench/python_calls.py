"""Compares the calls of plait.init() with those of mpi4py, on each of the MPI libraries."""

from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from bench.calls import compare_calls
from bench.libraries import Libraries
from bench.options import BASIC_CALLS, ROOT
from bench.peers import PEERS
from bench.process import Command, progress, run

ON_ARRAYS = [*BASIC_CALLS, "sendrecv", "scan", "exscan"]
ON_OBJECTS = [f"{call}_object" for call in ("broadcast", "allgather", "gather", "scatter", "alltoall", "ping_pong")]


def install_mpi4py(libraries: Libraries) -> Path:
    """Its wheel loads whichever MPI library it is told to."""
    folder = libraries.options.peers / "mpi4py"
    if not any(distributions(path=[str(folder)])):
        progress(f"installing mpi4py in {folder}")
        run(
            Command([libraries.options.python, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, "mpi4py"])
        )
    libraries.versions["mpi4py"] = next(iter(distributions(path=[str(folder)]))).version
    return folder


def timer(libraries: Libraries, name: str, ranks: int, cpus: list[int]) -> Command:
    options = libraries.options
    library = "plait" if name == "plait" else "mpi4py"
    program: list[str | Path] = [options.python, "-m", "bench.ranks.python_timer", library, libraries.harness()]
    # NumPy's own threads would spin on the ranks' CPUs.
    environment = {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    if name == "plait":
        return Command([libraries.command(), "run", "-n", ranks, *program], environment, cpus)
    command = libraries.mpiexec(name, program, ranks, cpus)
    environment["PYTHONPATH"] += f":{install_mpi4py(libraries)}"
    environment["LD_LIBRARY_PATH"] = str(options.peers / PEERS[name].folder / "lib")
    environment["MPI4PY_LIBMPI"] = f"{environment['LD_LIBRARY_PATH']}/libmpi.so"
    return replace(command, environment={**command.environment, **environment})


def compare(libraries: Libraries, calls: list[str], ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    names = [name for name in libraries.options.contestants if name == "plait" or name in PEERS]
    commands = {name: timer(libraries, name, ranks, cpus) for name in names}
    return compare_calls(calls, commands, ranks, replace(libraries.options, calls=calls))


def compare_on_arrays(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    return compare(libraries, [call for call in libraries.options.calls if call in ON_ARRAYS], ranks, cpus)


def compare_on_objects(libraries: Libraries, ranks: int, cpus: list[int]) -> dict[str, Any] | None:
    return compare(libraries, ON_OBJECTS, ranks, cpus)
