"""Which jobs, ranks and times of a trace are drawn."""

from collections.abc import Sequence

from . import PlotError, crowded
from .choice import Choice
from .shares import View
from .trace import Trace
from .units import time_text

MOST_JOBS = 6


def chosen_numbers(present: Sequence[int], field: str, choices: Sequence[Choice]) -> Sequence[int]:
    for choice in choices:
        if choice.field == field:
            ranges = choice.ranges()
            present = [number for number in present if any(number in span for span in ranges)]
    return present


def choose_views(trace: Trace, choices: Sequence[Choice], begin: float, end: float) -> dict[str, View]:
    """By their titles. The times are µs from each job's start."""
    if other := next((choice for choice in choices if choice.field not in ("job", "rank")), None):
        raise PlotError(f"--only {other.typed}: a trace has only the fields job and rank")
    jobs = trace.jobs()
    if not jobs:
        raise PlotError("the trace has no call: PLAIT_TRACE has not written it, or no call had ended")
    views = {}
    for number in chosen_numbers(range(1, len(jobs) + 1), "job", choices):
        job = jobs[number - 1]
        ranks = chosen_numbers(sorted(job.ranks), "rank", choices)
        first, length = job.begin(), max(job.end() - job.begin(), 1)
        view = View(trace, job, ranks, first + begin, first + min(end, length))
        if ranks and view.begin < view.end:
            views[f"Timeline of job {number} of {len(jobs)}" if len(jobs) > 1 else "Timeline"] = view
    if not views:
        longest, highest = max(job.end() - job.begin() for job in jobs), max(max(job.ranks) for job in jobs)
        raise PlotError(
            f"the flags leave nothing to draw: the last job is {len(jobs)}, the highest rank {highest}, and the "
            f"longest job took {time_text(longest)}"
        )
    if len(views) > MOST_JOBS:
        raise crowded(f"the picture would have {len(views)} jobs", MOST_JOBS, ["job"])
    return views
