"""Gives live contestants one batch each in turn, size by size."""

import contextlib
import random
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.compare import ENOUGH_BATCHES, like_medians
from bench.contestants import TITLES
from bench.floor import Ways, best_way, run_floor, supports
from bench.job import Batch, Job, start_job
from bench.options import Options
from bench.process import Command, progress
from bench.sizes import format_size

BATCH_SECONDS = 0.004
MOST_CALLS = 2000
ROUND_SECONDS = 0.4  # when rounds take longer than this, fewer are run
CALIBRATION_ROUNDS = 3
FLOOR_RUNS = 3


class Heat:
    """The contest at one size. A peer that exceeds the limit leaves `jobs` for good."""

    def __init__(self, jobs: dict[str, Job], collective: str, size: int, options: Options) -> None:
        self._jobs, self._collective, self._size, self._options = jobs, collective, size, options
        self._calls = dict.fromkeys(jobs, 1)
        self.batches: dict[str, list[Batch]] = {name: [] for name in jobs}

    def _round(self, limit: float, keep: bool = False) -> None:
        # A fixed order would let one contestant always inherit the same rival's caches.
        for name, job in random.sample(list(self._jobs.items()), len(self._jobs)):
            calls = self._calls[name]
            try:
                batch = job.batch(self._collective, self._size, calls // 4, calls, limit)
            except TimeoutError:
                what = f"{job.name} took over {limit:g} s for a batch of {format_size(self._size)}"
                if name == "plait":
                    raise job.process.failure(what) from None
                progress(f"{what}, and retires")
                job.process.stop()
                del self._jobs[name], self.batches[name]
                continue
            if keep:
                self.batches[name].append(batch)
            else:
                self._calls[name] = max(1, min(MOST_CALLS, 50 * calls, int(BATCH_SECONDS / batch.seconds)))

    def placements(self) -> list[str]:
        return list(like_medians(self.batches, self._options.threshold))

    def run(self) -> None:
        rounds, limit = self._options.rounds, self._options.limit
        deadline = time.monotonic() + CALIBRATION_ROUNDS * ROUND_SECONDS
        # The first batch also faults in the buffers and the library's own scratch memory.
        self._round(4 * limit)
        for _ in range(CALIBRATION_ROUNDS):
            if time.monotonic() < deadline:
                self._round(limit)
        deadline = time.monotonic() + rounds * ROUND_SECONDS
        for done in range(1, max(rounds, ENOUGH_BATCHES) * 3 + 1):
            self._round(limit, keep=True)
            enough = done >= rounds or (done >= ENOUGH_BATCHES and time.monotonic() > deadline)
            if enough and self.placements():
                break


def race_floor(program: Path, size: int, placements: Sequence[str]) -> Ways:
    """Runs it again while it has not met a placement that the contestants met."""
    ways: Ways = {}
    for _ in range(FLOOR_RUNS):
        for where, times in run_floor(program, size).items():
            ways[where] = times | ways.get(where, {})
        if any(best_way(ways.get(where, {}), size, mapped=True) for where in placements):
            break
    return ways


def race(
    commands: Mapping[str, Command],
    ranks: int,
    collective: str,
    sizes: Sequence[int],
    options: Options,
    floor: Path | None = None,
) -> list[dict[str, Any]]:
    heats = []
    with contextlib.ExitStack() as stack:
        jobs = {name: stack.enter_context(start_job(TITLES[name], own, ranks)) for name, own in commands.items()}
        for size in sizes:
            progress(f"  {format_size(size)}")
            heat = Heat(jobs, collective, size, options)
            heat.run()
            ways = race_floor(floor, size, heat.placements()) if floor and supports(size) else {}
            heats.append({"size": size, "batches": heat.batches, "floor": ways})
    return heats
