"""The command line: which files, under which names, which of their parts, and where the picture goes."""

import argparse
import importlib.util
import math
import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from . import PlotError
from .choice import choose, parse_choice
from .percentiles import NAMES, OVER, Percentiles, parse_percentiles
from .results import Row, read_rows
from .source import Source
from .trace import Trace
from .units import parse_time

KINDS = ("png", "svg", "pdf")


def picture_path(text: str) -> Path:
    path = Path(text).expanduser()
    if path.suffix.lower()[1:] not in KINDS:
        raise argparse.ArgumentTypeError(f"{text!r} does not end in .png, .svg or .pdf")
    return path


def parse_arguments(program: str, arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        program,
        description="Draws results of plait bench (JSON or CSV) or of python -m bench, or a trace (PLAIT_TRACE).",
        allow_abbrev=False,
    )
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a run's results, or a host's trace")
    parser.add_argument(
        "-o", "--output", type=picture_path, default="plot.png", help="a .png, .svg or .pdf file (default: %(default)s)"
    )
    parser.add_argument(
        "-l",
        "--label",
        action="append",
        default=[],
        help="a run's name, once for each FILE (default: its tag or file name)",
    )
    parser.add_argument(
        "--only",
        action="append",
        type=parse_choice,
        default=[],
        metavar="FIELD=VALUES",
        help="draws only such rows, as in type=float32,bfloat16, or of a trace rank=0-7 or job=2; may be repeated",
    )
    parser.add_argument(
        "-p",
        "--percentiles",
        type=parse_percentiles,
        metavar="NAMES",
        help=f"some of {','.join(NAMES)}: the first is the line, and bands reach to the others (default: mean)",
    )
    parser.add_argument("--over", choices=OVER, help=f"what the percentiles are taken over (default: {OVER[0]})")
    parser.add_argument("--from", type=parse_time, metavar="TIME", help="draws a trace from this time on, such as 1.5s")
    parser.add_argument("--to", type=parse_time, metavar="TIME", help="draws a trace up to this time")
    options = parser.parse_intermixed_args(arguments)
    if options.label and len(options.label) != len(options.files):
        parser.error(f"give --label once for each of the {len(options.files)} files, or not at all")
    if options.over and not options.percentiles:
        parser.error("--over needs --percentiles")
    return options


def named_runs(sources: Sequence[Source], labels: Sequence[str]) -> list[Row]:
    """Files share a name, and so a line, only if their labels say so."""
    paths, files = [source.path for source in sources], [read_rows(source) for source in sources]
    if labels:
        return [row.with_fields(run=label) for rows, label in zip(files, labels, strict=True) for row in rows]
    uses = Counter(
        name for path, rows in zip(paths, files, strict=True) for name in {row.text("tag") or path.stem for row in rows}
    )

    def name(path: Path, tag: str) -> str:
        return tag or path.stem if uses[tag or path.stem] == 1 else f"{tag} ({path})" if tag else str(path)

    return [
        row.with_fields(run=name(path, row.text("tag")))
        for path, rows in zip(paths, files, strict=True)
        for row in rows
    ]


def require_matplotlib() -> None:
    if not importlib.util.find_spec("matplotlib"):
        pip = shlex.join([sys.executable, "-m", "pip", "install", "matplotlib"])
        raise PlotError(f"matplotlib is missing: run {pip}, or install your system's python3-matplotlib")


def refuse_flags(options: argparse.Namespace, flags: Sequence[str], reason: str) -> None:
    for flag in flags:
        if vars(options)[flag] not in (None, []):
            raise PlotError(f"--{flag} {reason}")


def picture_of_results(sources: Sequence[Source], options: argparse.Namespace, kind: str) -> bytes:
    refuse_flags(options, ["from", "to"], f"is for traces, and {sources[0].path} is none")
    rows = choose(named_runs(sources, options.label), options.only)
    require_matplotlib()
    from .picture import draw, render

    return render(lambda: draw(rows, Percentiles(options.percentiles or (), options.over or OVER[0])), kind)


def picture_of_trace(sources: Sequence[Source], options: argparse.Namespace, kind: str) -> bytes:
    refuse_flags(options, ["label", "percentiles"], f"is for results, and {sources[0].path} is a trace")
    require_matplotlib()
    from .picture import draw_views, render
    from .views import choose_views

    with closing(Trace()) as trace:
        for source in sources:
            trace.add(source)
        views = choose_views(
            trace, options.only, vars(options)["from"] or 0, math.inf if options.to is None else options.to
        )
        return render(lambda: draw_views(views), kind)


def plot(options: argparse.Namespace) -> None:
    sources, output = list(map(Source, options.files)), options.output
    make_picture = picture_of_trace if sources[0].is_trace() else picture_of_results
    picture = make_picture(sources, options, output.suffix.lower()[1:])
    try:
        output.write_bytes(picture)
    except OSError as error:
        raise PlotError(f"cannot write {output}: {error.strerror}") from error


def main(program: str, arguments: Sequence[str] | None = None) -> None:
    options = parse_arguments(program, sys.argv[1:] if arguments is None else arguments)
    try:
        plot(options)
    except PlotError as error:
        sys.exit(f"{program}: {error}")
    except KeyboardInterrupt:
        sys.exit(f"{program}: interrupted")
