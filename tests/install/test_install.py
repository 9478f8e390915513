"""An installed plait serves a user's program through pkg-config and CMake, shared and static."""

import os
import re
import shlex
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from command import BUILD, REPOSITORY

EXAMPLE = REPOSITORY / "examples/allreduce.c"
HEADERS = sorted(str(file.relative_to(REPOSITORY / "include")) for file in (REPOSITORY / "include").rglob("*.h"))
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def output(*command, seconds=120, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PLAIT_", "LD_"))}
    result = subprocess.run(
        command, env=inherited | variables, capture_output=True, text=True, timeout=seconds, check=False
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
    """It sees no other package, as on a machine without the dependencies' development packages."""
    folder = str(prefix / "lib/pkgconfig")
    return shlex.split(output("pkg-config", *flags, "plait", PKG_CONFIG_PATH=folder, PKG_CONFIG_LIBDIR=folder))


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


def test_find_package_needs_no_other_headers_for_the_shared_library(prefix, tmp_path):
    only_plait = [f"-DCMAKE_FIND_ROOT_PATH={prefix}", f"-DCMAKE_PREFIX_PATH={prefix}", "-DLIBRARIES=plait"]
    only_plait += [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "LIBRARY")]
    output("cmake", "-G", "Ninja", "-S", Path(__file__).parent, "-B", tmp_path, *only_plait)
    missing = re.findall(r"=(\w+)-NOTFOUND", (tmp_path / "CMakeCache.txt").read_text())
    assert {"OPENSSL_INCLUDE_DIR", "PLAIT_JANSSON_HEADERS"} <= set(missing)
    output("cmake", "--build", tmp_path)
    assert_sums_on_three_ranks(prefix, tmp_path / "with_plait")


@pytest.mark.parametrize(("compiler", "suffix", "standard"), [("cc", "c", "c11"), ("c++", "cpp", "c++11")])
def test_each_header_compiles_alone(prefix, tmp_path, compiler, suffix, standard):
    sources = [tmp_path / f"{Path(header).stem}.{suffix}" for header in HEADERS]
    for source, header in zip(sources, HEADERS, strict=True):
        source.write_text(f"#include <{header}>\n")
    output(compiler, f"-std={standard}", *STRICT, "-fsyntax-only", *pkg_config(prefix, "--cflags"), *sources)


def in_headers(pattern):
    headers = "".join((REPOSITORY / "include" / header).read_text() for header in HEADERS)
    return set(re.findall(pattern, headers, re.MULTILINE))


@pytest.mark.parametrize(
    ("compiler", "suffix", "standard"),
    [("gcc", "c", "c11"), ("clang", "c", "c2x"), ("g++", "cpp", "c++11"), ("clang++", "cpp", "c++20")],
)
def test_a_strict_program_uses_each_init_macro_and_sees_the_version(prefix, tmp_path, compiler, suffix, standard):
    tagged = in_headers(r"^typedef struct (\w+) \{\n  size_t struct_size;")
    assert "plait_options" in tagged
    source = tmp_path / f"strict.{suffix}"
    source.write_text(
        "#include <plait.h>\n#include <stdio.h>\n"
        + "".join(f"{name} a_{name} = {name.upper()}_INIT;\n" for name in tagged)
        + f"""int main(void) {{
          printf("%s %d\\n", plait_version(), PLAIT_VERSION_NUMBER);
          return {" || ".join(f"a_{name}.struct_size != sizeof a_{name}" for name in tagged)};
        }}\n"""
    )
    flags = [f"-std={standard}", *STRICT, "-Wconversion", "-Wshadow", "-Wundef"]
    output(compiler, *flags, source, *pkg_config(prefix, "--cflags", "--libs"), "-o", tmp_path / "strict")
    (version,) = pkg_config(prefix, "--modversion")
    major, minor, patch = map(int, version.split("."))
    assert output(tmp_path / "strict") == f"{version} {major * 10000 + minor * 100 + patch}\n"


def exported(library, flag):
    """The names of the versions themselves are absolute symbols, of kind A."""
    return set(re.findall(r"^[0-9a-f]+ [^A] (\S+)$", output("nm", flag, "--defined-only", library), re.MULTILINE))


def test_the_libraries_export_the_declared_functions_and_nothing_else(prefix):
    declared = in_headers(r"^PLAIT_API [^(]*\b(plait_\w+)\(")
    assert "plait_allreduce" in declared
    assert exported(prefix / "lib/libplait.a", "--extern-only") == declared
    assert {symbol.split("@@PLAIT_")[0] for symbol in exported(prefix / "lib/libplait.so", "--dynamic")} == declared


def test_clang_builds_the_same_libraries_whatever_flags_a_packager_adds(prefix, tmp_path):
    options = ["-DPLAIT_TOOLS=OFF", "-DPLAIT_WERROR=ON", "-DPLAIT_CUDA_ARCHITECTURES=", "-DCMAKE_BUILD_TYPE=None"]
    flags = "-O2 -flto -D_FORTIFY_SOURCE=2 -fstack-protector-strong -ffast-math"
    output("cmake", "-G", "Ninja", "-S", REPOSITORY, "-B", tmp_path, *options, CC="clang", CFLAGS=flags)
    output("cmake", "--build", tmp_path, seconds=600)
    for library, table in [("lib/libplait.a", "--extern-only"), ("lib/libplait.so", "--dynamic")]:
        assert exported(tmp_path / library, table) == exported(prefix / library, table)
    program = tmp_path / "program"
    output(
        "cc",
        EXAMPLE,
        "-o",
        program,
        *pkg_config(prefix, "--cflags"),
        tmp_path / "lib/libplait.so.1",
        f"-Wl,-rpath,{tmp_path}/lib",
    )
    assert loaded_plait(program).parent == tmp_path / "lib"
    assert_sums_on_three_ranks(prefix, program)


def test_the_shared_library_has_the_released_name_and_symbol_versions(prefix):
    (soname,) = re.findall(r"SONAME +(\S+)", output("objdump", "--private-headers", prefix / "lib/libplait.so"))
    functions = ElementTree.parse(REPOSITORY / f"tests/abi/{soname}.abi").iterfind("elf-function-symbols/*")
    released = {f"{symbol.get('name')}@@{symbol.get('version')}" for symbol in functions}
    assert "plait_allreduce@@PLAIT_1.0" in released
    assert released <= exported(prefix / "lib" / soname, "--dynamic")
