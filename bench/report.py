"""Prints a suite's table, and rewrites the suite's parts of the performance page and of the README."""

from pathlib import Path

from bench.options import Options
from bench.page import replace_rows, replace_section
from bench.picture import PICTURED_SUITE, draw_picture
from bench.suites import PAGE_SUITES, SUITES, Result

QUIET_LOAD = 0.15  # of one CPU
ROW_ORDER = [comparison.title for suite in PAGE_SUITES.values() for comparison in suite.comparisons]
LOSS_HEADER = ["What", "Against", "Cases behind", "Worst cases"]
VERSION_HEADER = ["Package", "Version"]
README_HEADER = ["What", "Against", "Mean", "Worst"]


def counted(number: int | str, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def closing_lines(name: str, result: Result) -> str:
    """The suite's summary, and where and how it was measured."""
    lines = [line for comparison in SUITES[name].comparisons for line in comparison.line(result)]
    if (load := result["foreign_load"]) > QUIET_LOAD:
        lines.append(f"- **Disturbed:** other programs used {load:.0%} of a CPU meanwhile.")
    place = f"{counted(result['ranks'], 'rank')} on {counted(len(result['cpus']), 'CPU')}, {result['cpu_model']}"
    return "\n".join([*lines, f"- {place}; `{result['command']}`."])


def read(page: Path) -> str:
    return page.read_text() if page.exists() else ""


def report(name: str, result: Result, options: Options) -> None:
    suite, closing = SUITES[name], closing_lines(name, result)
    whole = f"{suite.title}:\n\n{suite.render(result)}\n{closing}"
    versions = ", ".join(f"{package} {version}" for package, version in result["versions"].items())
    print(f"{whole}\n- {versions}.", end="\n\n", flush=True)
    if name not in PAGE_SUITES:
        return
    if page := options.page:
        losses = {comparison.title: comparison.loss_cells(result) for comparison in suite.comparisons}
        text = replace_section(read(page), name, closing if suite.is_brief else whole)
        text = replace_rows(text, "versions", VERSION_HEADER, {key: [own] for key, own in result["versions"].items()})
        page.write_text(replace_rows(text, "losses", LOSS_HEADER, losses, ROW_ORDER))
        if name == PICTURED_SUITE:
            draw_picture(result, page.with_suffix(".svg"))
    if readme := options.readme:
        rows = {comparison.title: comparison.readme_cells(result) for comparison in suite.comparisons}
        readme.write_text(replace_rows(read(readme), "speed", README_HEADER, rows, ROW_ORDER))
