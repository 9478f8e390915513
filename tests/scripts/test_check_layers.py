"""The layer check accepts what the layer table allows, and names each line that breaks it."""

import runpy
import subprocess
import sys

import pytest
from command import REPOSITORY

SCRIPT = REPOSITORY / "scripts/check_layers.py"
HEADERS = [
    "include/plait.h",
    "src/base/error.h",
    "src/kernel/kernel.h",
    "src/plan/plan.h",
    "src/transport/transport.h",
    "src/transport/shm/ring.h",
    "src/group/group.h",
    "tools/cli/flags.h",
]


def run(root):
    return subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True, check=False)


def check(root, file, line):
    for name in [*HEADERS, file]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / file).write_text(f"#include <stdio.h>\n{line}\n")
    return run(root)


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("src/algorithm/ring.c", '#include "plan/plan.h"'),
        ("src/executor/step.c", '#include "kernel/kernel.h"'),
        ("src/executor/step.c", '#include "transport/transport.h"'),
        ("src/transport/shm/ring.c", '#include "ring.h"'),
        ("src/api/init.c", '#include "transport/shm/ring.h"'),
        ("tools/run/run.c", '#include "cli/flags.h"'),
        ("python/backend/work.cpp", "#include <plait.h>"),
    ],
)
def test_a_layer_may_use_its_dependencies_and_theirs(tmp_path, file, line):
    result = check(tmp_path, file, line)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("file", "line", "header"),
    [
        ("src/algorithm/ring.c", '#include "transport/transport.h"', "src/transport/transport.h"),
        ("src/transport/shm/ring.c", '#include "plan/plan.h"', "src/plan/plan.h"),
        ("src/executor/step.c", '#include "transport/shm/ring.h"', "src/transport/shm/ring.h"),
        ("src/transport/transport.c", '#include "shm/ring.h"', "src/transport/shm/ring.h"),
        ("src/bootstrap/store.c", "  # include <kernel/kernel.h>", "src/kernel/kernel.h"),
        ("src/base/clock.h", '#include "../group/group.h"', "src/group/group.h"),
        ("include/plait/group.h", '#include "base/error.h"', "src/base/error.h"),
        ("tools/run/run.c", '#include "base/error.h"', "src/base/error.h"),
        ("python/backend/work.cpp", '#include "src/base/error.h"', "src/base/error.h"),
        ("examples/sum.c", '#include "../src/plan/plan.h"', "src/plan/plan.h"),
        ("bench/ranks/timer.c", '#include "../../tools/cli/flags.h"', "tools/cli/flags.h"),
    ],
)
def test_a_forbidden_include_is_named_with_its_line(tmp_path, file, line, header):
    result = check(tmp_path, file, line)
    assert result.returncode == 1
    assert f"{file}:2: includes {header}," in result.stdout


@pytest.mark.parametrize("file", ["src/extra/extra.c", "src/transport/extra/extra.c"])
def test_a_new_folder_must_be_given_a_layer(tmp_path, file):
    result = check(tmp_path, file, "")
    assert result.returncode == 1
    assert f"{file}: belongs to no layer" in result.stdout


def test_a_tree_without_sources_does_not_pass(tmp_path):
    result = run(tmp_path)
    assert result.returncode == 2
    assert f"{tmp_path} has no C or C++ file" in result.stderr


def test_a_cycle_among_the_layers_is_named(tmp_path, monkeypatch, capsys):
    script = runpy.run_path(str(SCRIPT))
    script["LAYERS"].clear()
    script["LAYERS"].update({"src/a": ["src/b"], "src/b": ["src/c"], "src/c": ["src/a"]})
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), str(tmp_path)])
    assert script["main"]() == 1
    assert "cycle: src/a uses src/b uses src/c uses src/a" in capsys.readouterr().out


def check_beside_a_type(root, file, line):
    (root / "src/kernel").mkdir(parents=True)
    (root / "src/kernel/span.c").write_text("typedef struct span {\n  int first;\n} span;\n")
    return check(root, file, line)


@pytest.mark.parametrize(
    "definition",
    [
        "typedef struct span { char *at; } span;",
        "typedef struct { union { int a; } b; } span;",
        "static struct span { int a; } all[2];",
        "typedef enum span { SHORT } length;",
        "typedef unsigned long span;",
        "typedef struct other *span;",
        "typedef char span[8];",
        "typedef int span(void *argument);",
        "typedef void (*span)(int);",
        "typedef float span __attribute__((vector_size(16)));",
    ],
)
def test_a_type_name_that_is_defined_twice_is_named_with_both_files(tmp_path, definition):
    result = check_beside_a_type(tmp_path, "src/plan/step.c", definition)
    assert result.returncode == 1
    assert "src/kernel/span.c: defines the type span, and so does src/plan/step.c" in result.stdout


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("src/plan/step.c", "typedef struct span span;"),
        ("src/plan/step.c", "typedef struct step { struct span *span; } step;"),
        ("src/plan/step.c", "typedef void visit(span *span);"),
        ("src/plan/step.c", '/* typedef int span; */ const char *text = "struct span {";'),
        ("tools/run/run.c", "typedef int span;"),
    ],
)
def test_using_a_type_or_defining_it_outside_the_library_is_no_second_definition(tmp_path, file, line):
    result = check_beside_a_type(tmp_path, file, line)
    assert result.returncode == 0, result.stdout
