"""The parts that test. After the smoke test they share one queue, in which the likeliest failures come first."""

import itertools
import json
import math
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

from gpu.builds import build_package, build_tests
from gpu.hangs import signal_all
from gpu.session import PLAIT, ROOT, TEST_BUILD, Session
from gpu.steps import Step, Verdict

SMOKE_LIMIT, LIMIT = 20, 50  # before the ranks' own timeouts, so that a hung job is still there to look at
MOST_FAILURES = 8  # after which the rest of a part is not run
LOG = {"PLAIT_LOG": "info"}
KERNEL_TEST = TEST_BUILD / "bin/kernel_cuda_device"

# First comes what the stand-in says least about: PyTorch's real streams and allocator, the kernels' memory accesses,
# the order of memory operations, hardware queues, and peers that die. A test takes the place of its first match.
ORDER = [
    "*follows_one_process*",
    "sanitizer *",
    "cuda.direct.order *",
    "cuda.order *",
    "cuda.one_queue.*",
    "cuda.direct.collectives *",
    "cuda.failures *",
    "cuda.streams *",
    "kernel.*",
    "cuda.collectives *",
    "test_cuda.py::test_[!a]*",
    "test_cuda.py::test_a_*",
    "cuda.direct.*",
    "cuda.hosts.*",
    "*",
]


def limit_for(test: str) -> int:
    return 2 * LIMIT if "stress" in test else LIMIT


def smoke_steps() -> Iterator[Step]:
    yield Step("smoke", "smoke: the driver", [PLAIT, "info"], SMOKE_LIMIT)
    yield Step("smoke", "smoke: the kernels", [KERNEL_TEST, 2], SMOKE_LIMIT)
    for way in "staged", "direct":
        words = [
            str(PLAIT),
            "bench",
            "allreduce",
            "--device",
            "cuda",
            "--ranks",
            "2",
            "-b",
            "4",
            "-e",
            "4M",
            "-f",
            "32",
        ]
        environment = LOG | {"PLAIT_DEVICE_WAY": way}
        yield Step("smoke", f"smoke: a checked all-reduce, {way}", [*words, "-n2", "-w1"], SMOKE_LIMIT, environment)


def sanitizer_steps() -> Iterator[Step]:
    for tool in "memcheck", "initcheck", "racecheck", "synccheck":
        words = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "10", str(KERNEL_TEST)]
        yield Step("sanitizer", f"sanitizer {tool}", [*words, 40], LIMIT)


def ask_runner(pids: Sequence[int]) -> None:
    """The C tests' runner then prints the line at which each rank was last seen."""
    signal_all(pids[:1], signal.SIGALRM)


def c_steps() -> Iterator[Step]:
    """One for each test of each run that ctest knows."""
    ctest = ["ctest", "--test-dir", str(TEST_BUILD), "-R", r"^(cuda\.|kernel\.cuda_(assembly|device))"]
    for run in json.loads(subprocess.check_output([*ctest, "--show-only=json-v1"]))["tests"]:
        if "command" not in run:  # its program has failed to build
            continue
        properties = {entry["name"]: entry["value"] for entry in run["properties"]}
        environment = LOG | dict(setting.split("=", 1) for setting in properties.get("ENVIRONMENT", []))
        folder = Path(properties["WORKING_DIRECTORY"])
        program, *arguments = run["command"]
        if not Path(program).name.startswith("test_cuda_"):
            yield Step("c", run["name"], run["command"], LIMIT, environment, folder)
            continue
        for name in subprocess.check_output([program, "--list"], text=True).split():
            if all(fnmatchcase(name, pattern) for pattern in arguments):
                title = f"{run['name']} {name}"
                yield Step("c", title, [program, name], limit_for(title), environment, folder, ask_runner)


def torch_steps(session: Session) -> Iterator[Step]:
    folder = ROOT / "tests/torch"
    environment = LOG | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PLAIT_TEST_BUILD": str(TEST_BUILD)}
    # Without a GPU the tests would take the stand-in, and pass.
    build = "import sys; sys.path.append('../support'); import devices; devices.build()"
    check = build if session.stand_in else "import torch; torch.ones(1, device='cuda')"
    if not session.passes(
        Step("torch", "PyTorch's device", [sys.executable, "-c", check], 2 * LIMIT, environment, folder)
    ):
        return
    pytest = [sys.executable, "-m", "pytest", "-q", "--capture=no", "--tb=short", "-p", "no:cacheprovider"]
    files = sorted(folder.glob("test_cuda*.py"))
    listing = session.run(
        Step("torch", "list PyTorch's tests", [*pytest, "--collect-only", *files], LIMIT, environment)
    )
    for test in listing.output.splitlines() if listing.verdict is Verdict.PASSED else []:
        if test.startswith("tests/") and "::" in test:
            yield Step("torch", test.removeprefix("tests/torch/"), [*pytest, test], limit_for(test), environment)


class Tests:
    def __init__(self, session: Session, parts: Collection[str], only: Sequence[str]) -> None:
        """only has patterns for the names of the tests after the smoke test."""
        self._session, self._parts, self._only = session, parts, only
        self._queue: queue.PriorityQueue[tuple[float, int, Step | None]] = queue.PriorityQueue()
        self._numbers = itertools.count()
        self._smoke_is_over = threading.Event()

    def _add(self, steps: Iterable[Step]) -> None:
        chosen = (step for step in steps if any(fnmatchcase(step.name, pattern) for pattern in self._only))
        places = (([fnmatchcase(step.name, pattern) for pattern in ORDER].index(True), step) for step in chosen)
        for entry in sorted((place, next(self._numbers), step) for place, step in places):
            self._queue.put(entry)

    def _prepare_c(self) -> None:
        try:
            build_tests(self._session)
            if "smoke" in self._parts:
                with ThreadPoolExecutor() as pool:
                    list(pool.map(self._session.run, smoke_steps()))
        finally:
            self._smoke_is_over.set()
        if "sanitizer" in self._parts:
            self._add(sanitizer_steps())
        if "c" in self._parts and PLAIT.exists():
            self._add(c_steps())

    def _prepare_python(self) -> None:
        built = build_package(self._session)
        self._smoke_is_over.wait()
        if built and "torch" in self._parts:
            self._add(torch_steps(self._session))

    def _work(self) -> None:
        while step := self._queue.get()[2]:
            if len(self._session.report.failures(step.part)) < MOST_FAILURES:
                self._session.run(step, aloud=False)
            else:
                self._session.skip(step)

    def run(self, jobs: int, with_package: bool) -> None:
        """Builds, and runs this many tests at a time as soon as they can run."""
        with ThreadPoolExecutor(jobs + 1) as pool:
            workers = [pool.submit(self._work) for _ in range(jobs)]
            try:
                c = pool.submit(self._prepare_c)
                if with_package:
                    self._prepare_python()
                c.result()
            finally:
                for _ in workers:
                    self._queue.put((math.inf, next(self._numbers), None))
        for worker in workers:
            worker.result()
