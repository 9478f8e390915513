"""Runs the chosen suites, saves their raw results, and reports them."""

import contextlib
import json
import os
import platform
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from bench import BenchError
from bench.libraries import Libraries
from bench.options import Options, parse_options
from bench.picture import PICTURED_SUITE, check_matplotlib, plot_fields
from bench.process import progress
from bench.report import report
from bench.suites import OTHER_SUITES, PAGE_SUITES, SUITES, Result

SHOWN_SETTING = re.compile("PLAIT_(?!SECRET|TEST_)")


def cpu_model() -> str:
    """With family and model, since a virtual machine often gives one name to several generations."""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    numbers = [f"{key.split()[-1]} {fields[key]}" for key in ("cpu family", "model", "CPU part") if key in fields]
    return f"{fields.get('model name', platform.machine())} ({', '.join(numbers)})"


def foreign_cpu_seconds() -> float:
    """The host's busy time so far, less that of this process and its ended children."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


class OverdueError(Exception):
    """Of its own kind, so that no suite takes it for the failure of one of its programs."""


@contextlib.contextmanager
def time_limit(seconds: int) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise OverdueError

    signal.signal(signal.SIGALRM, expire)
    signal.alarm(seconds)
    try:
        yield
    except OverdueError:
        raise BenchError(f"the suite took over {seconds} s; --suite-limit allows more") from None
    finally:
        signal.alarm(0)


def measure(name: str, options: Options, folder: Path) -> Result | None:
    suite = SUITES[name]
    libraries = Libraries(options.with_defaults(suite.defaults), folder)
    ranks, cpus = suite.layout(options)
    settings = [f"{key}={value}" for key, value in sorted(os.environ.items()) if SHOWN_SETTING.match(key)]
    progress(name)
    start, foreign = time.monotonic(), foreign_cpu_seconds()
    with time_limit(options.suite_limit):
        result = suite.measure(libraries, ranks, cpus)
    seconds = time.monotonic() - start
    if result is None:
        progress("  nothing to measure with these sizes and libraries")
        return None
    progress(f"{name} took {seconds:.0f} s")
    return (
        result
        | plot_fields(name, result)
        | {
            "ranks": result.get("ranks", ranks),
            "cpus": cpus,
            "foreign_load": (foreign_cpu_seconds() - foreign) / seconds,
            "cpu_model": cpu_model(),
            "versions": libraries.versions,
            "command": " ".join([*settings, options.command(name)]),
        }
    )


def run_suites(options: Options) -> list[str]:
    """Saves and reports each suite as it ends. Gives those that have failed."""
    results, failed = {}, []
    options.json.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="plait-bench-") as folder:
        for name in options.suites:
            try:
                if result := measure(name, options, Path(folder)):
                    results[name] = result
                    options.json.write_text(json.dumps(results) + "\n")
                    report(name, result, options)
            except Exception as error:  # whatever it is, the other suites' figures are still wanted
                progress(f"bench: {error if isinstance(error, BenchError | OSError) else traceback.format_exc()}")
                failed.append(name)
    return failed


def replay(options: Options, path: Path) -> None:
    try:
        for name, result in json.loads(path.read_bytes()).items():
            if name in options.chosen.get("suites", SUITES):
                report(name, result, options)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BenchError(f"{path} does not hold results that --json saved: {error!r}") from error


def main() -> None:
    options = parse_options(sys.argv[1:], list(PAGE_SUITES), list(OTHER_SUITES))
    # Unwinding ends the libraries' jobs, which run in sessions of their own.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.page and PICTURED_SUITE in options.suites:
            check_matplotlib()
        if options.replay:
            replay(options, options.replay)
        elif failed := run_suites(options):
            sys.exit(f"bench: some suites failed; --suites={','.join(failed)} runs them again")
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")


if __name__ == "__main__":
    main()
