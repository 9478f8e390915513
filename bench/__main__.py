"""Runs the chosen suites, saves their raw results, prints and writes their tables, and draws the picture."""

import json
import os
import platform
import re
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench import BenchError
from bench.libraries import Libraries
from bench.options import Options, parse_options
from bench.page import replace_section
from bench.picture import PICTURED_SUITE, check_matplotlib, draw_picture, plot_fields
from bench.process import progress
from bench.suites import SUITES, Result

QUIET_LOAD = 0.15  # of one CPU


def cpu_model() -> str:
    """With family and model, since a virtual machine often gives one name to several generations."""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    numbers = [f"{key.split()[-1]} {fields[key]}" for key in ("cpu family", "model", "CPU part") if key in fields]
    return f"{fields.get('model name', platform.machine())} ({', '.join(numbers)})"


def foreign_cpu_seconds() -> float:
    """The host's busy time so far, less that of this process and its ended children."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def measure(options: Options) -> Iterator[tuple[str, Result]]:
    results = {}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    settings = [f"{key}={value}" for key, value in sorted(os.environ.items()) if key.startswith("PLAIT_")]
    with tempfile.TemporaryDirectory(prefix="plait-bench-") as folder:
        for name in options.suites:
            progress(name)
            libraries = Libraries(options, Path(folder))
            ranks, cpus = SUITES[name].layout(options)
            start, foreign = time.monotonic(), foreign_cpu_seconds()
            result = SUITES[name].measure(libraries, ranks, cpus)
            if result is None:
                progress("  nothing to measure with these sizes and libraries")
                continue
            results[name] = (
                result
                | plot_fields(name, result)
                | {
                    "ranks": result.get("ranks", ranks),
                    "cpus": cpus,
                    "foreign_load": (foreign_cpu_seconds() - foreign) / (time.monotonic() - start),
                    "cpu_model": cpu_model(),
                    "versions": libraries.versions,
                    "command": " ".join([*settings, options.command]),
                }
            )
            options.json.write_text(json.dumps(results) + "\n")
            yield name, results[name]


def section(name: str, result: Result) -> str:
    versions = ", ".join(f"{package} {version}" for package, version in result["versions"].items())
    load = result["foreign_load"]
    warning = f"- **Disturbed:** other programs used {load:.0%} of a CPU meanwhile.\n" if load > QUIET_LOAD else ""
    return (
        f"{SUITES[name].title}:\n\n{SUITES[name].render(result)}\n{warning}"
        f"- {result['ranks']} ranks on {len(result['cpus'])} CPUs, {result['cpu_model']}; {versions}; "
        f"`{result['command']}`."
    )


def replay(options: Options, path: Path) -> list[tuple[str, Result, str]]:
    try:
        results = json.loads(path.read_bytes())
        return [(name, result, section(name, result)) for name, result in results.items() if name in options.suites]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BenchError(f"{path} does not hold results that --json saved: {error!r}") from error


def main() -> None:
    options = parse_options(sys.argv[1:], SUITES)
    # Unwinding ends the libraries' jobs, which run in sessions of their own.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.page and PICTURED_SUITE in options.suites:
            check_matplotlib()
        measured = ((name, result, section(name, result)) for name, result in measure(options))
        for name, result, text in replay(options, options.replay) if options.replay else measured:
            print(text, end="\n\n", flush=True)
            if page := options.page:
                page.write_text(replace_section(page.read_text() if page.exists() else "", name, text))
                if name == PICTURED_SUITE:
                    draw_picture(result, page.with_suffix(".svg"))
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")


if __name__ == "__main__":
    main()
