"""What the files of PLAIT_TRACE say of their jobs and ranks. Calls and waits go to a temporary file, as numbers."""

import math
import re
import tempfile
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from . import PlotError
from .events import read_events
from .source import Source

RANK_DIGITS = 100_000  # a process number is the job's number, followed by the rank
LATEST = 2**53  # µs; a float holds every whole number up to it
BATCH = 1 << 18  # slices in memory
SLICE_FIELDS = 6  # process number, kind, begin, end, and the ranks at a link's two ends
# A slice's kind is a wait for the late rank of that number, a wait for a link, or a call.
LINK, CALL, KINDS = range(RANK_DIGITS, RANK_DIGITS + 3)
HOST = re.compile(r"(?<=\()host .*(?=, pid )")  # in a process's name


class Failure(NamedTuple):
    time: float
    error: str


@dataclass
class Rank:
    path: Path
    host: str = ""
    begin: float = math.inf
    end: float = -math.inf
    calls: int = 0
    left_out: int = 0
    failure: Failure | None = None  # its first


@dataclass
class Job:
    number: int
    ranks: dict[int, Rank] = field(default_factory=dict)

    def begin(self) -> float:
        return min(rank.begin for rank in self.ranks.values())

    def end(self) -> float:
        return max(rank.end for rank in self.ranks.values())


def whole(value: object, limit: float) -> int:
    if not isinstance(value, int | float) or not 0 <= value < limit or value % 1:
        raise ValueError(value)
    return int(value)


class Trace:
    def __init__(self) -> None:
        self.cut_off: list[Path] = []
        self._jobs: dict[int, Job] = {}
        self._batch = array("d")
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115

    def close(self) -> None:
        self._spool.close()

    def jobs(self) -> list[Job]:
        """Those with a call or a wait, in the order in which they began."""
        return sorted((job for job in self._jobs.values() if job.begin() < math.inf), key=Job.begin)

    def batches_backwards(self) -> Iterator[bytes]:
        """Slices as doubles. Each rank wrote its calls in the order in which they ended."""
        size = BATCH * SLICE_FIELDS * self._batch.itemsize
        for offset in reversed(range(0, self._spool.seek(0, 2), size)):
            self._spool.seek(offset)
            yield self._spool.read(size)

    def _flush(self) -> None:
        try:
            self._batch.tofile(self._spool)
            self._spool.flush()
        except OSError as error:
            raise PlotError(f"cannot write in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR") from error
        del self._batch[:]

    def _new_rank(self, path: Path, process: object) -> Rank:
        number, rank = divmod(whole(process, LATEST), RANK_DIGITS)
        ranks = self._jobs.setdefault(number, Job(number)).ranks
        if rank in ranks:
            raise PlotError(f"{path} and {ranks[rank].path} both have rank {rank} of one job: give only one of them")
        return ranks.setdefault(rank, Rank(path))

    def _add_slice(self, rank: Rank, event: dict[str, Any]) -> None:
        begin, details = event["ts"], event["args"]
        end = begin + event["dur"]
        if not 0 <= begin <= end < LATEST:
            raise ValueError(end)
        rank.begin, rank.end = min(rank.begin, begin), max(rank.end, end)
        link_ends = 0, 0
        if event["cat"] == "call":
            kind = CALL
            rank.calls += 1
            if details["status"] != "ok" and (not rank.failure or end < rank.failure.time):
                rank.failure = Failure(end, str(details.get("error", details["status"])))
        elif details["cause"] == "late":
            kind = whole(details["culprit"], RANK_DIGITS)
        elif details["cause"] == "link":
            kind, link_ends = LINK, (whole(details["culprit"], RANK_DIGITS), whole(details["to"], RANK_DIGITS))
        elif details["cause"] == "other":  # blames nobody, and is drawn as part of its call
            return
        else:
            raise ValueError(details["cause"])
        self._batch.extend((event["pid"], kind, begin, end, *link_ends))
        if len(self._batch) == BATCH * SLICE_FIELDS:
            self._flush()

    def add(self, source: Source) -> None:
        if not source.is_trace():
            raise PlotError(f"{source.path} is not a trace, and so needs a picture of its own")
        ranks: dict[int, Rank] = {}
        for index, event in enumerate(read_events(source)):
            try:
                kind = event.get("cat") or event["name"]
                if kind not in ("call", "wait", "trace", "process_name"):
                    continue
                process = event["pid"]
                rank = ranks.get(process) or ranks.setdefault(process, self._new_rank(source.path, process))
                if kind == "process_name":
                    rank.host = match[0] if (match := HOST.search(event["args"]["name"])) else ""
                elif kind != "trace":
                    self._add_slice(rank, event)
                elif event["name"] == "left out":
                    rank.left_out += whole(event["args"]["count"], LATEST)
            except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
                cause = f"lacks {error}" if isinstance(error, KeyError) else "has a value that plait does not write"
                raise PlotError(f"{source.path}, event {index + 1} {cause}: {event!r:.300}") from error
        self._flush()
        if source.cut_off:
            self.cut_off.append(source.path)
