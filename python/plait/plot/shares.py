"""Adds a trace's slices up for each rank in each short stretch of time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .trace import CALL, KINDS, RANK_DIGITS, SLICE_FIELDS, Job, Trace

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class Slices(NamedTuple):
    place: Integers  # of the rank, among those of the view
    kind: Integers
    begin: Floats  # µs from the start of the view
    end: Floats
    link_ends: Integers  # two ranks for each slice


class View(NamedTuple):
    """The part of a job that is drawn."""

    trace: Trace
    job: Job
    ranks: Sequence[int]  # ascending
    begin: float
    end: float

    def total_time(self) -> float:
        """That of all ranks together, each from its first event to its last."""
        ranks = (self.job.ranks[rank] for rank in self.ranks)
        return sum(max(0, min(rank.end, self.end) - max(rank.begin, self.begin)) for rank in ranks)

    def slices(self) -> Iterator[Slices]:
        """In batches, the latest first."""
        processes = self.job.number * RANK_DIGITS + np.array(self.ranks)
        for batch in self.trace.batches_backwards():
            rows = np.frombuffer(batch).reshape(-1, SLICE_FIELDS)
            rows = rows[np.isin(rows[:, 0], processes) & (rows[:, 2] < self.end) & (rows[:, 3] > self.begin)]
            begin, end = (np.clip(rows[:, 2:4], self.begin, self.end) - self.begin).T
            place, kind = np.searchsorted(processes, rows[:, 0]), rows[:, 1].astype(np.int64)
            yield Slices(place, kind, begin, end, rows[:, 4:].astype(np.int64))


def trim_overlaps(slices: Slices, earliest: Floats) -> None:
    """Shortens calls so that a moment in several of a rank's counts once. earliest has each rank's earliest begin among
    the calls that ended later."""
    calls = np.flatnonzero(slices.kind == CALL)
    calls = calls[np.lexsort((-slices.end[calls], slices.place[calls]))]
    ranks, starts = np.unique(slices.place[calls], return_index=True)
    for rank, own in zip(ranks, np.split(calls, starts)[1:], strict=True):
        limits = np.minimum.accumulate(np.append(earliest[rank], slices.begin[own]))
        slices.end[own] = np.clip(limits[:-1], slices.begin[own], slices.end[own])
        earliest[rank] = limits[-1]


def stacked_shares(view: View, culprits: Sequence[int], rows: int, columns: int) -> Floats:
    """By layer, row and column: the share of that time that those ranks spent in this layer or in one before it. The
    layers are waiting for each of the culprits, for any other, and being in a call. A row is one rank or several."""
    layer_of_kind = np.full(KINDS, len(culprits))
    layer_of_kind[list(culprits)] = range(len(culprits))
    layer_of_kind[CALL] = len(culprits) + 1
    row_of_rank = np.arange(len(view.ranks)) * rows // len(view.ranks)
    steps = np.zeros((len(culprits) + 2, rows, columns + 2))
    earliest = np.full(len(view.ranks), np.inf)
    for slices in view.slices():
        trim_overlaps(slices, earliest)
        layer, row = layer_of_kind[slices.kind], row_of_rank[slices.place]
        for time, sign in (slices.begin, 1), (slices.end, -1):
            fraction, column = np.modf(time * columns / (view.end - view.begin))
            np.add.at(steps, (layer, row, column.astype(np.int64)), sign * (1 - fraction))
            np.add.at(steps, (layer, row, column.astype(np.int64) + 1), sign * fraction)
    shares: Floats = steps.cumsum(axis=2)[:, :, :columns] / np.bincount(row_of_rank)[:, None]
    shares[:-1] = shares[:-1].cumsum(axis=0)
    shares[-1] = np.maximum(shares[-1], shares[-2])  # a call that never ended has waits, but no slice
    return shares.clip(0, 1)
