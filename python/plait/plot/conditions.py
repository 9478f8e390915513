"""Where runs were measured. Results from different conditions never share a line, and a caption tells them apart."""

from collections.abc import Iterable, Sequence

from .page import Page
from .results import Row

HOST_NAMES = "conditions.host_names"
WORDINGS = {
    "version": "plait",
    "conditions.hosts": "hosts",
    "conditions.machines": "machines",
    "conditions.ranks_per_host": "ranks per host",
    HOST_NAMES: "host names",
    "cpu_model": "CPU",  # of python -m bench
    "conditions.cpu": "CPU",
    "conditions.isa": "instruction set",
    "conditions.gpu": "GPU",
    "conditions.binding": "binding",
    "conditions.transports": "transports",
    "conditions.encryption": "encryption",
    "conditions.settings": "settings",
}
NOT_RECORDED = "conditions not recorded"
SEPARATOR = "\N{NO-BREAK SPACE}\N{NO-BREAK SPACE}\N{MIDDLE DOT}  "


def separate_runs(rows: Sequence[Row]) -> list[Row]:
    """Numbers the parts of a run whose conditions differ. Hosts that differ only in name count as the same."""
    keys = [tuple(row.text(name) for name in WORDINGS if name != HOST_NAMES) for row in rows]
    parts: dict[str, dict[tuple[str, ...], int]] = {}
    for row, key in zip(rows, keys, strict=True):
        own = parts.setdefault(row.text("run"), {})
        own.setdefault(key, len(own) + 1)
    return [
        row.with_fields(run=f"{row.text('run')} ({own[key]})") if len(own := parts[row.text("run")]) > 1 else row
        for row, key in zip(rows, keys, strict=True)
    ]


def facts_of(rows: Sequence[Row]) -> list[str]:
    values = {name: " or ".join(dict.fromkeys(row.text(name) for row in rows)) for name in WORDINGS}
    facts = [f"{WORDINGS[name]}: {value}" for name, value in values.items() if value]
    return facts if values["conditions.hosts"] or values["cpu_model"] else [*facts, NOT_RECORDED]


def facts_text(facts: Iterable[str]) -> str:
    """A line does not break inside a short fact."""
    return SEPARATOR.join(fact.replace(" ", "\N{NO-BREAK SPACE}") if len(fact) < 70 else fact for fact in facts)


def draw_conditions(page: Page, rows: Sequence[Row]) -> None:
    runs: dict[str, list[Row]] = {}
    for row in rows:
        runs.setdefault(row.text("run"), []).append(row)
    facts = {run: facts_of(own) for run, own in runs.items()}
    shared = [fact for fact in next(iter(facts.values())) if all(fact in own for own in facts.values())]
    differ = any(own != shared for own in facts.values())
    if not differ and NOT_RECORDED in shared:
        return
    page.heading("Where it was measured" + ": the runs differ" * differ, "")
    page.note(facts_text(shared), "all runs" * differ)
    for run, own in facts.items():
        page.note(facts_text(fact for fact in own if fact not in shared), run)
