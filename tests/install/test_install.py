"""An installed plait serves a user's program through pkg-config and CMake, shared and static."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PLAIT_TEST_BUILD", REPOSITORY / "build")).resolve()
EXAMPLE = REPOSITORY / "examples/allreduce.c"
HEADERS = sorted(str(file.relative_to(REPOSITORY / "include")) for file in (REPOSITORY / "include").rglob("*.h"))
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def output(*command, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PLAIT_", "LD_"))}
    result = subprocess.run(
        command, env=inherited | variables, capture_output=True, text=True, timeout=120, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Staged with DESTDIR and then moved, so that a path which was fixed at install time breaks a test."""
    folder = tmp_path_factory.mktemp("install")
    output("cmake", "--install", BUILD, "--prefix", folder / "planned", DESTDIR=str(folder / "stage"))
    return Path(f"{folder}/stage{folder}/planned").rename(folder / "moved")


def pkg_config(prefix, *flags):
    return shlex.split(output("pkg-config", *flags, "plait", PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig")))


def loaded_plait(program):
    found = re.search(r"libplait\S* => (\S+)", output("ldd", program))
    return found and Path(found[1]).resolve()


def assert_sums_on_three_ranks(prefix, program):
    lines = output(prefix / "bin/plait", "run", "-n", "3", program).splitlines()
    assert sorted(lines) == [f"rank {rank} of 3: 3 {0 + 1 + 2} {0 + 1 + 4}" for rank in range(3)]


def test_the_command_loads_the_installed_library(prefix):
    assert loaded_plait(prefix / "bin/plait") == (prefix / "lib/libplait.so").resolve()


def test_a_program_builds_through_pkg_config(prefix, tmp_path):
    program = tmp_path / "allreduce"
    output("cc", EXAMPLE, *pkg_config(prefix, "--cflags", "--libs"), "-o", program)
    assert loaded_plait(program) == (prefix / "lib/libplait.so").resolve()
    assert_sums_on_three_ranks(prefix, program)
    assert output(program) == "rank 0 of 1: 1 0 0\n"


def test_a_program_links_statically_through_pkg_config(prefix, tmp_path):
    program = tmp_path / "allreduce"
    output("cc", "-static", EXAMPLE, *pkg_config(prefix, "--static", "--cflags", "--libs"), "-o", program)
    assert_sums_on_three_ranks(prefix, program)


def test_a_program_builds_through_find_package(prefix, tmp_path):
    output("cmake", "-G", "Ninja", "-S", Path(__file__).parent, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", tmp_path)
    assert loaded_plait(tmp_path / "with_plait") == (prefix / "lib/libplait.so").resolve()
    assert loaded_plait(tmp_path / "with_plait_static") is None
    assert_sums_on_three_ranks(prefix, tmp_path / "with_plait")
    assert_sums_on_three_ranks(prefix, tmp_path / "with_plait_static")


@pytest.mark.parametrize(("compiler", "suffix", "standard"), [("cc", "c", "c11"), ("c++", "cpp", "c++11")])
def test_each_header_compiles_alone(prefix, tmp_path, compiler, suffix, standard):
    sources = [tmp_path / f"{Path(header).stem}.{suffix}" for header in HEADERS]
    for source, header in zip(sources, HEADERS, strict=True):
        source.write_text(f"#include <{header}>\n")
    output(compiler, f"-std={standard}", *STRICT, "-fsyntax-only", *pkg_config(prefix, "--cflags"), *sources)


def test_a_cpp_program_links_and_sees_the_packaged_version(prefix, tmp_path):
    source = tmp_path / "version.cpp"
    source.write_text(
        """#include <plait.h>
        #include <cstdio>
        plait_options options = PLAIT_OPTIONS_INIT;
        plait_group_options group_options = PLAIT_GROUP_OPTIONS_INIT;
        int main() { std::puts(plait_version()); }"""
    )
    output("c++", *STRICT, source, *pkg_config(prefix, "--cflags", "--libs"), "-o", tmp_path / "version")
    assert output(tmp_path / "version").split() == pkg_config(prefix, "--modversion")


@pytest.mark.parametrize(("library", "flag"), [("libplait.so", "--dynamic"), ("libplait.a", "--extern-only")])
def test_a_library_exports_the_declared_functions_and_nothing_else(prefix, library, flag):
    headers = "".join((prefix / "include" / header).read_text() for header in HEADERS)
    declared = set(re.findall(r"^PLAIT_API [^(]*\b(plait_\w+)\(", headers, re.MULTILINE))
    symbols = output("nm", flag, "--defined-only", prefix / "lib" / library)
    assert "plait_allreduce" in declared
    assert set(re.findall(r"^[0-9a-f]+ \w (\S+)$", symbols, re.MULTILINE)) == declared
