"""The binary interface keeps the promises of the stored description, and the comparison tells growth from a break."""

import shutil
import subprocess
import sys

import pytest
from command import REPOSITORY

NEW_FUNCTION = ("info.h", "#endif", "PLAIT_API int plait_novelty(void);\n#endif")
NEW_NODE = ("../../src/plait.map", "local: *;\n};", "local: *;\n};\nPLAIT_1.99 { global: plait_novelty; } PLAIT_1.0;")

BREAKS = {
    "removed function": ("memory.h", "plait_free(", "plait_release(", "plait_free"),
    "narrowed parameter": ("memory.h", "(size_t bytes", "(int bytes", "plait_alloc"),
    "changed callback": ("stream.h", "plait_function)(void *argument, ", "plait_function)(", "plait_function"),
    "renumbered status": ("status.h", "PLAIT_ERROR_TIMEOUT, 6,", "PLAIT_ERROR_TIMEOUT, 99,", "PLAIT_ERROR_TIMEOUT"),
    "renumbered reduction": ("types.h", "PLAIT_BXOR, 7,", "PLAIT_BXOR, 99,", "PLAIT_BXOR"),
    "changed constant": ("group.h", "PLAIT_NO_COLOR = -1", "PLAIT_NO_COLOR = -2", "PLAIT_NO_COLOR"),
    "renamed constant": ("types.h", "X(PLAIT_C64,", "X(PLAIT_COMPLEX64,", "PLAIT_C64"),
    "swapped fields": ("mesh.h", "offset, extent, stride;", "extent, offset, stride;", "plait_range"),
    "renamed field": ("group.h", "double linger;", "double grace;", "linger"),
    "field in the middle": ("group.h", "double linger;", "double novelty, linger;", "plait_options"),
    "field in padding": ("group.h", "int sockets;", "int sockets, novelty;", "novelty"),
    "growth without a size tag": ("mesh.h", "} plait_range;", "int novelty; } plait_range;", "novelty"),
    "new function in a released version": (*NEW_FUNCTION, "plait_novelty"),
}


def compare(root, *flags):
    command = [sys.executable, REPOSITORY / "scripts/abi.py", *flags, root]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)


def edit(tree, header, old, new):
    file = tree / "include/plait" / header
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture
def tree(tmp_path):
    for folder in "include", "tests/abi":
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    (tmp_path / "src").mkdir()
    shutil.copy(REPOSITORY / "src/plait.map", tmp_path / "src")
    return tmp_path


def test_the_interface_keeps_the_promises_of_the_last_release():
    result = compare(REPOSITORY)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(("header", "old", "new", "named"), BREAKS.values(), ids=BREAKS)
def test_a_break_is_caught_and_not_stored(tree, header, old, new, named):
    edit(tree, header, old, new)
    result = compare(tree, "--renew")
    assert result.returncode == 1
    assert named in result.stdout
    for stored in (REPOSITORY / "tests/abi").glob("*.abi"):
        assert (tree / "tests/abi" / stored.name).read_text() == stored.read_text()


def test_growth_is_allowed_and_once_stored_is_a_promise_too(tree):
    edit(tree, *NEW_FUNCTION)
    edit(tree, *NEW_NODE)
    edit(tree, "status.h", 'X(PLAIT_OK, 0, "ok")', 'X(PLAIT_OK, 0, "ok") X(PLAIT_ERROR_NOVELTY, 99, "novelty")')
    edit(tree, "info.h", "} plait_setting;", "int novelty; } plait_setting;")
    edit(tree, "group.h", "} plait_options;", "int novelty; } plait_options;")
    result = compare(tree, "--renew")
    assert result.returncode == 0, result.stdout
    edit(tree, "group.h", "} plait_group_options;", "bool small; } plait_group_options;")

    edit(tree, "group.h", "int novelty; }", "int novelty, in_the_tail_padding; }")
    result = compare(tree)
    assert result.returncode == 1
    assert "in_the_tail_padding" in result.stdout
    assert "bool small" not in result.stdout
