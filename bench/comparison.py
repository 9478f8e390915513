"""Compares libraries size by size. Their jobs all stay alive, and each runs one batch of calls in turn."""

import contextlib
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bench.job import Batch, Job, start_job
from bench.libraries import TITLES
from bench.medians import ENOUGH_BATCHES, like_medians
from bench.options import Options
from bench.process import Command, progress
from bench.sizes import format_size

BATCH_SECONDS = 0.004
MOST_CALLS = 2000
ROUND_SECONDS = 0.4  # when rounds take longer than this, fewer are run
CALIBRATION_ROUNDS = 3


class Case:
    """The comparison at one size. A peer that exceeds the limit is removed from `jobs` for all later sizes too."""

    def __init__(self, jobs: dict[str, Job], collective: str, size: int, options: Options) -> None:
        self._jobs, self._collective, self._size, self._options = jobs, collective, size, options
        self._calls = dict.fromkeys(jobs, 1)
        self.batches: dict[str, list[Batch]] = {name: [] for name in jobs}

    def _round(self, limit: float, keep: bool = False) -> None:
        # A fixed order would let a library always find the caches as the same other one left them.
        for name, job in random.sample(list(self._jobs.items()), len(self._jobs)):
            calls = self._calls[name]
            try:
                batch = job.batch(self._collective, self._size, calls // 4, calls, limit)
            except TimeoutError:
                what = f"{job.name} took over {limit:g} s for a batch of {format_size(self._size)}"
                if name == "plait":
                    raise job.process.failure(what) from None
                progress(f"{what}, and is dropped")
                job.process.stop()
                del self._jobs[name], self.batches[name]
                continue
            if keep:
                self.batches[name].append(batch)
            else:
                self._calls[name] = max(1, min(MOST_CALLS, 50 * calls, int(BATCH_SECONDS / batch.seconds)))

    def run(self) -> None:
        rounds, limit = self._options.rounds, self._options.limit
        deadline = time.monotonic() + CALIBRATION_ROUNDS * ROUND_SECONDS
        # The first batch also faults in the buffers and the library's own scratch memory.
        self._round(4 * limit)
        for _ in range(min(rounds, CALIBRATION_ROUNDS)):
            if time.monotonic() < deadline:
                self._round(limit)
        deadline = time.monotonic() + rounds * ROUND_SECONDS
        for done in range(1, max(rounds, ENOUGH_BATCHES) * 3 + 1):
            self._round(limit, keep=True)
            enough = done >= rounds or (done >= ENOUGH_BATCHES and time.monotonic() > deadline)
            if enough and like_medians(self.batches, self._options.threshold):
                break


@contextlib.contextmanager
def start_jobs(commands: Mapping[str, Command], ranks: int) -> Iterator[dict[str, Job]]:
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(start_job(TITLES[name], own, ranks)) for name, own in commands.items()}


def run_cases(jobs: dict[str, Job], collective: str, sizes: Sequence[int], options: Options) -> list[dict[str, Any]]:
    cases = []
    for size in sizes:
        progress(f"  {collective} {format_size(size)}")
        case = Case(jobs, collective, size, options)
        case.run()
        cases.append({"size": size, "batches": case.batches})
    return cases


def compare_sizes(
    commands: Mapping[str, Command], ranks: int, collective: str, sizes: Sequence[int], options: Options
) -> list[dict[str, Any]]:
    with start_jobs(commands, ranks) as jobs:
        return run_cases(jobs, collective, sizes, options)
