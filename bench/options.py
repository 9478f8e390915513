"""The command's flags."""

import argparse
import math
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from bench.embedding_shape import Shape
from bench.hosts import check_hosts
from bench.peers import PEERS
from bench.sizes import parse_size
from bench.torch_call_titles import TORCH_CALLS

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/performance.md"
LIBRARIES = ["plait", *PEERS, "gloo", "free", "torchrec", "fbgemm", "torch"]
SIZES = "8,64,256,1k,4k,16k,64k,256k,1m,4m,16m,64m,128m"
PLACEMENT_THRESHOLD = 0.17
TYPES = ["float32", "bfloat16", "float16", "float64", "int32", "int64"]
WIRE_FORMATS = ["bfloat16", "float16", "fp8", "int8"]
# The calls that ranks/timer.c can time, with their titles.
BASIC_CALLS = {
    "allreduce": "All-reduce",
    "allreduce_in_place": "All-reduce in place",
    "reduce_scatter": "Reduce-scatter",
    "allgather": "All-gather",
    "alltoall": "All-to-all",
    "broadcast": "Broadcast",
    "reduce": "Reduce",
    "gather": "Gather",
    "scatter": "Scatter",
    "barrier": "Barrier",
    "reduce_scatterv": "Uneven reduce-scatter",
    "allgatherv": "Uneven all-gather",
    "alltoallv": "Uneven all-to-all",
    "gatherv": "Uneven gather",
    "scatterv": "Uneven scatter",
    "ping_pong": "Ping-pong",
    "exchange": "Asynchronous receive and send",
    "async_allreduce": "Asynchronous all-reduce",
    "async_allreduces": "16 of those at once",
}
MPI_CALLS = {
    "sendrecv": "Send and receive in one call",
    "shift": "Shift, with nobody at the ends",
    "halo_wait_all": "Halo, waiting for all",
    "halo_wait_any": "Halo, waiting for any",
    "ping_pong_any": "Ping-pong, any source and tag",
    "ping_pong_probe": "Ping-pong with probes",
    "scan": "Scan",
    "exscan": "Exclusive scan",
    "maxloc": "Maximum with its location",
    "own_sum": "A reduction of the user's",
    "with_timeout": "All-reduce with its own timeout",
}
CALLS = BASIC_CALLS | MPI_CALLS

Item = TypeVar("Item")
Number = TypeVar("Number", int, float)


@dataclass
class Options:
    suites: list[str]
    sizes: list[int]
    calls: list[str]
    torch_calls: list[str]
    hosts: list[str]
    megabits: int
    delays: list[float]
    types: list[str]
    wire_formats: list[str]
    rows: int
    ranks: int | None
    cpus: list[int] | None
    contestants: list[str]
    rounds: int
    threshold: float
    limit: float
    suite_limit: int
    build: Path
    peers: Path
    python: str
    json: Path
    page: Path | None
    readme: Path | None
    replay: Path | None
    chosen: dict[str, Any]  # the flags that were given and say what to measure

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Options":
        return replace(self, **{name: value for name, value in defaults.items() if name not in self.chosen})

    def command(self, suite: str) -> str:
        """What repeats the suite's measurement, without this machine's paths."""
        chosen = (self.chosen | {"suites": suite}).items()
        flags = (f"{flag(name)}={','.join(map(str, own)) if isinstance(own, list) else own}" for name, own in chosen)
        return shlex.join(["python3", "-m", "bench", *flags])

    def backends(self) -> list[str]:
        """The chosen libraries that PyTorch can use."""
        return [name for name in self.contestants if name in ("plait", "gloo")]


def list_of(parse: Callable[[str], Item]) -> Callable[[str], list[Item]]:
    return lambda text: list(dict.fromkeys(parse(word) for word in text.split(",")))


def one_of(choices: Iterable[Item]) -> Callable[[str], Item]:
    names = {str(choice): choice for choice in choices}

    def parse(text: str) -> Item:
        name = text.strip().lower().replace("-", "_")
        if name not in names:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(names)}")
        return names[name]

    return parse


def number(kind: type[Number], least: float, most: float) -> Callable[[str], Number]:
    def parse(text: str) -> Number:
        try:
            if least <= kind(text) <= most:
                return kind(text)
        except ValueError:
            pass
        what = "a whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"{text!r} is not {what} from {least:g} to {most:g}")

    return parse


def path(text: str) -> Path:
    return Path(text).expanduser().resolve()


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def parse_options(arguments: Sequence[str], on_page: Sequence[str], others: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser(
        prog="python3 -m bench",
        description="Compares plait with MPI libraries, Gloo and TorchRec, and prints the tables. Lists take commas. "
        "A suite may have defaults of its own, which bench/suites.py lists. Run nothing else meanwhile.",
        allow_abbrev=False,
    )
    what = parser.add_argument_group("what to measure")
    usable = sorted(os.sched_getaffinity(0))
    measures: list[tuple[str, Callable[[str], Any], str | None, str]] = [
        (
            "suites",
            list_of(one_of([*on_page, *others])),
            ",".join(on_page),
            f"default, those of the page: {', '.join(on_page)}; the others only print: {', '.join(others)}",
        ),
        ("sizes", list_of(parse_size), SIZES, "of the whole buffer (default: %(default)s)"),
        (
            "calls",
            list_of(one_of(CALLS)),
            ",".join(CALLS),
            "for calls, mpi_calls and their forms over TCP, and python: %(default)s",
        ),
        (
            "torch_calls",
            list_of(one_of(TORCH_CALLS)),
            ",".join(TORCH_CALLS),
            "for torch_calls, torch_free and links: %(default)s",
        ),
        (
            "hosts",
            list_of(check_hosts),
            "2x2,4x1,4x2,3+2+1",
            "for links and wire: hosts x ranks (default: %(default)s)",
        ),
        ("megabits", number(int, 1, 10**6), "1000", "a second, on each of those links (default: %(default)s)"),
        ("delays", list_of(number(float, 0, 1000)), "0,1", "between those hosts, ms each way (default: %(default)s)"),
        ("types", list_of(one_of(TYPES)), "float32,bfloat16", f"for links: {','.join(TYPES)} (default: %(default)s)"),
        (
            "wire_formats",
            list_of(one_of(WIRE_FORMATS)),
            "bfloat16,int8",
            f"{','.join(WIRE_FORMATS)} (default: %(default)s)",
        ),
        ("rows", number(int, 1, 2**31 - 1), str(Shape.rows), "scales embedding tables (default: %(default)s)"),
        ("ranks", number(int, 2, 1024), None, "default: 2 in most suites"),
        (
            "cpus",
            list_of(one_of(usable)),
            None,
            "dealt to the ranks in turn (default: one each; two in all if crowded)",
        ),
        ("contestants", list_of(one_of(LIBRARIES)), ",".join(LIBRARIES), "the libraries to time: %(default)s"),
        ("rounds", number(int, 1, 10000), "15", "batches for each library and size (default: %(default)s)"),
        (
            "threshold",
            number(float, 0, math.inf),
            str(PLACEMENT_THRESHOLD),
            "µs for a cache-line exchange from which the cores count as far (default: %(default)s)",
        ),
        (
            "limit",
            number(float, 0.001, 86400),
            "10",
            "seconds for a batch, or a peer is dropped (default: %(default)s)",
        ),
    ]
    for name, parse, default, text in measures:
        what.add_argument(flag(name), type=parse, default=default, help=text)
    parser.add_argument(
        "--suite-limit",
        type=number(int, 1, 86400),
        default=600,
        help="seconds after which a suite fails and the next one starts (default: %(default)s)",
    )

    where = parser.add_argument_group("where things are")
    for name, location, text in [
        ("build", ROOT / "build", "plait's build folder (default: build)"),
        ("peers", ROOT / "build/peers", "where missing peers are installed (default: build/peers)"),
        ("json", ROOT / "build/bench.json", "where the raw results go (default: build/bench.json)"),
        ("page", None, "the page whose tables are replaced (default: docs/performance.md, if only --suites is chosen)"),
        ("readme", None, "the page with the summary (default: README.md, if the page is the default one)"),
        ("replay", None, "make the tables from these raw results, and measure nothing"),
    ]:
        where.add_argument(f"--{name}", type=path, default=location, help=text)
    where.add_argument("--python", default=sys.executable, help="a Python with torch and plait (default: this one)")

    values = vars(parser.parse_args(arguments))
    # A namespace that already has an attribute does not get its default.
    given = vars(parser.parse_args(arguments, argparse.Namespace(**dict.fromkeys(values))))
    chosen = {name: values[name] for name, *_ in measures if given[name] is not None}
    if values["page"] is None and values["replay"] is None and chosen.keys() <= {"suites"}:
        values["page"] = PAGE
    if values["readme"] is None and values["page"] == PAGE:
        values["readme"] = ROOT / "README.md"
    values["sizes"].sort()
    return Options(**values, chosen=chosen)
