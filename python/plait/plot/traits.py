"""What tells two lines or bars apart, and how a chart says so."""

from collections.abc import Sequence

from .results import Row

# Each field's wording, and the usual value, which goes without saying. A window is not among them: it shrinks
# along a line.
WORDINGS = {
    "run": ("{}", ""),
    "contestant": ("{}", ""),
    "pattern": ("{}", ""),
    "ranks": ("{} ranks", ""),
    "groups": ("{} groups", "1"),
    "multi_comms": ("{} groups at once", "1"),
    "split": ("split by {}", ""),
    "type": ("{}", ""),
    "op": ("{}", ""),
    "root": ("root {}", ""),
    "kernel": ("{}", ""),
    "wire_format": ("{} between hosts", "exact"),
    "subslice": ("subslice {}", ""),
    "device": ("{}", "cpu"),
    "memory": ("{} memory", "ordinary"),
    "unalign": ("unaligned by {}", "0"),
    "include_0b": ("with empty blocks", "false"),
    "spread": ("spread {}", "0"),
    "reuse": ("reused buffers", "false"),
    "blocking": ("asynchronous", "true"),
    "report_cputime": ("until queued", "false"),
    "device_time": ("by the GPU's clock", "false"),
    "agg_iters": ("batches of {}", "1"),
    "num_coll": ("{} calls an iteration", "1"),
    "time_over_ranks": ("time over ranks: {}", "mean"),
    "in_split": ("input split {}", ""),
    "out_split": ("output split {}", ""),
    "pairs": ("pairs {}", ""),
    "mm_dim": ("matrices {}", ""),
}
LISTS = ("in_split", "out_split", "pairs", "mm_dim")  # may be long, so they are said only where they differ
NAMES = ("run", "contestant")  # whose letter case counts

Traits = tuple[str, ...]  # a value for each of WORDINGS


def trait(row: Row, name: str) -> str:
    if name in LISTS:
        return str(row.get(name) or "").replace(" ", "")
    if name == "spread" and row.word("collective") != "alltoallv":  # the only one that it changes
        return ""
    return row.text(name) if name in NAMES else row.word(name)


def traits_of(row: Row) -> Traits:
    return tuple(trait(row, name) for name in WORDINGS)


class Naming:
    """What all of a chart's lines share is said once, under its title, and the rest in each one's label."""

    def __init__(self, lines: Sequence[Traits]) -> None:
        columns = zip(WORDINGS, zip(*lines, strict=True), strict=True)
        self.differing = [name for name, values in columns if len(set(values)) > 1]
        self.shared = self._say(lines[0], differing=False)

    def _say(self, traits: Traits, differing: bool) -> str:
        return ", ".join(
            wording.format(value)
            for (name, (wording, usual)), value in zip(WORDINGS.items(), traits, strict=True)
            if value not in ("", usual) and (name in self.differing) == differing and (differing or name not in LISTS)
        )

    def label(self, traits: Traits) -> str:
        return self._say(traits, differing=True) or ("usual" if self.differing else "")
