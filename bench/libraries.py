"""Builds the benchmark programs for each library, and gives the commands that launch them."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from bench import BenchError
from bench.job import start_job
from bench.options import ROOT, Options
from bench.peers import PEERS, install
from bench.process import Command, run

SOURCES = Path(__file__).parent / "ranks"
TITLES = {"plait": "plait", "direct": "plait, direct", "staged": "plait, staged", "gloo": "Gloo", "free": "Free"}
TITLES |= {"whole": "plait, whole mesh", "bfloat16": "bfloat16", "float16": "float16"}
TITLES |= {"clear": "plait, unencrypted", "nccl": "NCCL", "fp8": "fp8", "int8": "int8"}
TITLES |= {name: peer.title for name, peer in PEERS.items()}


def on_shaped_hosts(hosts: str, megabits: float, milliseconds: float) -> list[str | Path | int]:
    """The words before a program whose ranks are to run there."""
    return [sys.executable, "-m", "bench.ranks.shaped_hosts", hosts, str(megabits), str(milliseconds)]


class Libraries:
    """Records in `versions` every library that it prepares."""

    def __init__(self, options: Options, folder: Path) -> None:
        self.options, self._folder = options, folder
        self.versions: dict[str, str] = {}

    def compile(self, name: str, arguments: Sequence[str | Path]) -> Path:
        program = self._folder / name
        if not program.exists():
            run(Command([os.environ.get("CC", "cc"), "-O3", "-march=native", "-o", program, *arguments]))
        return program

    def _link(self, name: str, sources: Sequence[str], include: Path, prefix: Path, library: str, *more: str) -> Path:
        flags = [*more, "-D_GNU_SOURCE", "-pthread", f"-I{include}", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
        # A peer brings newer system libraries of its own, which the linker need not look into.
        flags.append("-Wl,--allow-shlib-undefined")
        return self.compile(name, [*flags, *(SOURCES / source for source in sources), f"-l{library}"])

    def command(self) -> Path:
        """The plait command of the build."""
        build = self.options.build
        for part in "bin/plait", "lib/libplait.so":
            if not (build / part).exists():
                raise BenchError(f"{build / part} does not exist: build plait first, or name its folder with --build")
        self.versions["plait"] = run(Command([build / "bin/plait", "--version"])).split()[-1]
        return build / "bin/plait"

    def plait(self, sources: Sequence[str], arguments: Sequence[str | int], ranks: int, cpus: Sequence[int]) -> Command:
        command = self.command()
        program = self._link(Path(sources[0]).stem, sources, ROOT / "include", self.options.build, "plait")
        return Command([command, "run", "-n", ranks, program, *arguments], cpus=cpus)

    def plait_library(self, source: str) -> Path:
        """A shared library that calls plait's C API."""
        self.command()
        name = f"{Path(source).stem}.so"
        return self._link(name, [source], ROOT / "include", self.options.build, "plait", "-shared", "-fPIC")

    def timer(self, name: str, ranks: int, cpus: Sequence[int], main: str = "timer.c") -> Command:
        sources = [main, "harness.c"]
        if name == "plait":
            return self.plait([*sources, "adapter_plait.c"], [], ranks, cpus)
        peer = PEERS[name]
        prefix, headers = self.options.peers / peer.folder, self.options.peers / peer.headers
        install(headers)
        install(prefix)
        program = self._link(
            f"{peer.folder}_{Path(main).stem}", [*sources, "adapter_mpi.c"], headers / "include", prefix, "mpi"
        )
        return self.mpiexec(name, [program], ranks, cpus)

    def mpiexec(self, name: str, program: Sequence[str | Path], ranks: int, cpus: Sequence[int]) -> Command:
        peer = PEERS[name]
        prefix = self.options.peers / peer.folder
        self.versions |= install(prefix)
        environment = {key: value.format(prefix=prefix) for key, value in peer.environment.items()}
        environment["PATH"] = f"{prefix}/bin:{os.environ['PATH']}"
        environment |= peer.crowded if ranks > len(cpus) else {}
        return Command([prefix / "bin/mpiexec", *peer.launcher_flags, "-n", ranks, *program], environment, cpus)

    def timers(self, ranks: int, cpus: Sequence[int]) -> dict[str, Command]:
        """Those of plait and the MPI libraries, as far as they are chosen."""
        names = [name for name in self.options.contestants if name == "plait" or name in PEERS]
        commands = {name: self.timer(name, ranks, cpus) for name in names}
        for name, command in commands.items():
            self._check_ucc(name, command, ranks)
        return commands

    def _check_ucc(self, name: str, command: Command, ranks: int) -> None:
        """Asks Open MPI's log, in a job of its own, who ran an all-reduce: it falls back from UCC in silence."""
        expected = PEERS[name].uses_ucc if name in PEERS else None
        if expected is None:
            return
        verbose = Command(command.words, {**command.environment, "OMPI_MCA_coll_ucc_verbose": "3"}, command.cpus)
        with start_job(TITLES[name], verbose, ranks) as job:
            job.batch("allreduce", 1024 * ranks, 0, 1, self.options.limit)
            job.finish()
            log = job.process.output()
        if ("running ucc" in log and "running fallback" not in log) != expected:
            raise BenchError(f"{TITLES[name]} ran {'without' if expected else 'with'} UCC:\n{log[-2000:]}")

    def note_torch(self) -> None:
        python = self.options.python
        if "torch" not in self.versions:
            query = "from importlib.metadata import version; print(version('torch'))"
            try:
                self.versions["torch"] = run(Command([python, "-c", query])).strip()
            except BenchError as error:
                raise BenchError(f"{python} has no PyTorch: name one with torch and plait in --python") from error

    def torchrun(self, arguments: Sequence[str | Path | int], ranks: int, cpus: Sequence[int]) -> Command:
        self.note_torch()
        launcher = [self.options.python, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        words = [*launcher, "--monitor-interval", "1", "--nproc-per-node", str(ranks), *arguments]
        return Command(words, {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "TMPDIR": str(self._folder)}, cpus)

    def harness(self) -> Path:
        return self.compile("harness.so", ["-D_GNU_SOURCE", "-pthread", "-shared", "-fPIC", SOURCES / "harness.c"])

    def torch_timer(self, backend: str, ranks: int, cpus: Sequence[int]) -> Command:
        return self.torchrun([SOURCES / "torch_timer.py", backend, self.harness()], ranks, cpus)

    def torch_workloads(self, backend: str, ranks: int, cpus: Sequence[int]) -> Command:
        python, build = self.options.python, self.options.build
        self.note_torch()
        if backend == "free":
            run(Command([python, SOURCES / "free_backend.py", build]))
        return self.torchrun(["-m", "bench.ranks.torch_workloads", backend, build, self.harness()], ranks, cpus)

    def torch_on_hosts(self, backend: str, hosts: str, delay: float, cpus: Sequence[int]) -> Command:
        """A wire format in place of the backend stands for plait with that format."""
        options = self.options
        self.note_torch()
        launcher = [options.python, "-m", "bench.ranks.torch_shaped", hosts, str(options.megabits), str(delay)]
        environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TMPDIR": str(self._folder)}
        return Command([*launcher, backend, options.build, self.harness()], environment, cpus)
