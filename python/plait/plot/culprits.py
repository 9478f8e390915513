"""What the ranks of a trace waited for. The rules follow those of `plait status`, which docs/slow-ranks.md states."""

from itertools import compress

import numpy as np

from .shares import View
from .trace import CALL, KINDS, LINK, RANK_DIGITS

LEAST_SHARE = 0.01  # of the time, for a culprit to be named
MOST_RANKS_COUNTED = 100  # in that time, so that a large job does not hide a culprit that holds up only a few
LEAST_LEAD = 0.05  # of the time: a rank stands out if it waits that much less than another
OUTSTANDING_SHARE = 0.8  # of the waiting for links: a host stands out if it is at one end of that much


def link_name(view: View) -> str:
    """Asks all ranks of the job, since those of one host see mostly their own link."""
    ranks = view.job.ranks
    hosts = ["", *sorted({rank.host for rank in ranks.values()} - {""})]
    host_of_rank = np.zeros(RANK_DIGITS, np.int64)
    host_of_rank[list(ranks)] = np.searchsorted(hosts, [rank.host for rank in ranks.values()])
    by_host, total = np.zeros(len(hosts)), 0.0
    for slices in view._replace(ranks=sorted(ranks)).slices():
        is_link = slices.kind == LINK
        ends, times = host_of_rank[slices.link_ends[is_link]], (slices.end - slices.begin)[is_link]
        known = ends.all(axis=1) & (ends[:, 0] != ends[:, 1])
        np.add.at(by_host, ends[known], times[known, None])
        total += times.sum()
    named = [host for host, time in zip(hosts, by_host, strict=True) if time >= OUTSTANDING_SHARE * total]
    return ("the network", "the link of ", "the link between ")[len(named)] + " and ".join(named)


class Culprits:
    """A culprit is a late rank's number, or LINK for all links together."""

    def __init__(self, view: View) -> None:
        by_kind, by_rank = np.zeros(KINDS), np.zeros(len(view.ranks))
        for slices in view.slices():
            times = (slices.end - slices.begin) * (slices.kind != CALL)
            np.add.at(by_kind, slices.kind, times)
            np.add.at(by_rank, slices.place, times)
        longest_first = sorted(np.flatnonzero(by_kind), key=lambda kind: -by_kind[kind])
        self.times = {int(kind): float(by_kind[kind]) for kind in longest_first}  # µs over all ranks
        time_per_rank = view.total_time() / len(view.ranks)
        least = LEAST_SHARE * time_per_rank * min(len(view.ranks), MOST_RANKS_COUNTED)
        self.large = [culprit for culprit, time in self.times.items() if time >= least]
        waits_most = by_rank.max() - by_rank < LEAST_LEAD * time_per_rank
        late = set(self.large) - {LINK}
        self._take_turns = bool(late) and late <= set(compress(view.ranks, waits_most))
        self._ranks, self._link = view.job.ranks, link_name(view) if LINK in self.times else ""

    def name(self, culprit: int, with_host: bool) -> str:
        if culprit == LINK:
            return self._link
        host = self._ranks[culprit].host if with_host and culprit in self._ranks else ""
        return f"rank {culprit} ({host})" if host else f"rank {culprit}"

    def verdict(self) -> str:
        if not self.times:
            return "The trace has no wait for a late rank or a link."
        if not self.large:
            return f"No late rank or link cost {LEAST_SHARE:.0%} of the time."
        if self._take_turns:
            return "No rank stands out: these wait about as long as any other, as when ranks take turns at being last."
        return "What the ranks were waiting for in the end: a rank that was late, or data on its way."
