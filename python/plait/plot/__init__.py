"""Draws results of the benchmarks, and traces. Run ``python -m plait.plot --help``.

``plait plot`` runs a copy of this folder outside the package, so it imports its own modules by relative names and
nothing else of plait.
"""


class PlotError(Exception):
    """A failure that the command reports in words, without a traceback."""


def crowded(what: str, most: int, fields: list[str]) -> PlotError:
    return PlotError(f"{what}, and {most} are the most: choose some with --only FIELD=VALUE, by {' or '.join(fields)}")
