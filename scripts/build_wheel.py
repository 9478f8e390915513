"""Builds the one wheel: libplait, the command, the stable-ABI modules, and a backend for each PyTorch and CPython.

The compilers and libraries come from conda-forge, whose sysroot has an old glibc, so no container is needed.
"""

import argparse
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from plait import _compile
from plait._torch_abi import build_name


@dataclass(frozen=True)
class Release:
    versions: list[str]  # they have the same headers, and so share their builds
    pythons: list[str]
    conda_pybind11: str | None = None  # where conda-forge has the release, with other internals than PyPI's


# The last four releases of PyTorch, each with the CPythons for which it has wheels.
RELEASES = {
    "2.13": Release(["2.13.0"], ["3.10", "3.11", "3.12", "3.13", "3.14"]),
    "2.14": Release(["2.14.0", "2.14.1"], ["3.10", "3.11", "3.12", "3.13", "3.14"], conda_pybind11="3.0.4"),
    "2.15": Release(["2.15.0"], ["3.11", "3.12", "3.13", "3.14", "3.15"]),
    "2.16": Release(["2.16.0"], ["3.11", "3.12", "3.13", "3.14", "3.15"]),
}

MACHINE = platform.machine()
CONDA_PLATFORM = "linux-64" if MACHINE == "x86_64" else f"linux-{MACHINE}"
GLIBC = "2.28"  # as PyTorch's wheels ask for
TOOLS = [f"gxx_{CONDA_PLATFORM}=12", f"sysroot_{CONDA_PLATFORM}={GLIBC}", "python=3.11", "pip", "wheel"]
TOOLS += ["auditwheel", "cmake", "ninja", "patchelf", "pkg-config", "scikit-build-core"]
# These end up in the wheel, with their licences.
BUNDLED = ["openssl", "jansson", "libhwloc", "libarchive", "libxml2-16", "libiconv", "protobuf-c"]
# Not the builds that bring GPL code or ICU.
VARIANTS = ["libhwloc=*=default*", "libarchive=*=lgpl*", "libxml2-16=2.15.4=hbdfff7e*"]
LIBRARIES = [*BUNDLED, "libopenssl-static=3", *VARIANTS, "zlib", "libfabric=1"]  # of the last, only the headers
# The libraries look for their configuration and plug-ins below this, where only root may put any.
LIBRARY_PREFIX = "/opt/plait"
REPOSITORY = Path(__file__).resolve().parents[1]


def run(*command: object, **variables: object) -> None:
    words = list(map(str, command))
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    if result.returncode:
        sys.exit(f"{result.stdout.decode(errors='replace')}\nbuild_wheel: this has failed: {shlex.join(words)}")


def environment(folder: Path, *arguments: str) -> Path:
    """A conda environment, which is kept while it is asked for in the same words."""
    stamp = folder / "arguments"
    if not stamp.exists() or stamp.read_text() != repr(arguments):
        shutil.rmtree(folder, ignore_errors=True)
        run("micromamba", "create", "--yes", "--prefix", folder, "--override-channels", "-c", "conda-forge", *arguments)
        stamp.write_text(repr(arguments))
    return folder


def needs_python(file: Path) -> bool:
    """Whether a file of the backend includes CPython's headers, which it does through pybind11's."""
    text = file.read_text()
    own_headers = (file.with_name(name) for name in re.findall(r'^#include "(.+)"', text, re.MULTILINE))
    return bool(re.search(r"^#include <.*(pybind|python)", text, re.MULTILINE)) or any(map(needs_python, own_headers))


def pybind11_version(headers: Path) -> int:
    text = (headers / "pybind11/detail/internals.h").read_text()
    return int(re.findall(r"define PYBIND11_INTERNALS_VERSION (\d+)", text)[0])


class Builder:
    def __init__(self, work: Path) -> None:
        self.work = work
        self.tools = environment(work / "tools", *TOOLS)
        self.libraries = environment(work / "libraries", f"--relocate-prefix={LIBRARY_PREFIX}", *LIBRARIES)
        self.old_runtime = environment(work / "old-runtime", "--no-deps", "libstdcxx-ng=7") / "lib/libstdc++.so.6"
        self.python = self.tools / "bin/python"
        self.cc, self.cxx = (self.tools / f"bin/{MACHINE}-conda-linux-gnu-{name}" for name in ("gcc", "g++"))
        # This file gives every program a run path to the compiler's environment.
        for specs in self.tools.glob("lib/gcc/*/*/specs"):
            specs.unlink()
        # The command reads only tar files, for which the static libarchive needs no other library.
        for shared in self.libraries.glob("lib/libarchive.so*"):
            shared.unlink()
        # Nothing includes the headers of the libraries' own dependencies, so those are not installed.
        for file in self.libraries.glob("lib/pkgconfig/*.pc"):
            if "Requires.private" in (text := file.read_text()):
                file.write_text(re.sub("Requires.private.*", "", text))

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.work / name, ignore_errors=True)
        (self.work / name).mkdir(parents=True)
        return self.work / name

    def build_package(self) -> Path:
        """Gives the package's folder in an unpacked wheel that has all but the backends."""
        definitions = {
            "PLAIT_TORCH": "OFF",
            "CMAKE_C_COMPILER": self.cc,
            "CMAKE_PREFIX_PATH": self.libraries,
            # Its names are then private. A shared one would mix with any other OpenSSL that the process has loaded.
            "OPENSSL_USE_STATIC_LIBS": "ON",
            "CMAKE_EXE_LINKER_FLAGS": f"-Wl,-rpath-link,{self.libraries}/lib",
        }
        settings = [f"-Ccmake.define.{name}={value}" for name, value in definitions.items()]
        settings += [f"-Cbuild-dir={self.work}/cmake", "-Cwheel.py-api=cp310"]
        plain = self.fresh("plain")
        run(
            *[
                self.python,
                "-m",
                "pip",
                "wheel",
                "--no-build-isolation",
                "--no-deps",
                "-w",
                plain,
                *settings,
                REPOSITORY,
            ],
            PATH=f"{self.tools}/bin:{os.environ['PATH']}",
            PKG_CONFIG_LIBDIR=self.libraries / "lib/pkgconfig",
            PKG_CONFIG_PATH="",
            NVCC_PREPEND_FLAGS=f"--compiler-bindir={self.cxx}",
        )
        if not any(self.work.glob("cmake/**/*.fatbin")):
            shutil.rmtree(self.work / "cmake")
            sys.exit("build_wheel: the CUDA kernels need nvcc, on the PATH or in CUDA_HOME")
        run(self.python, "-m", "wheel", "unpack", "--dest", plain, *plain.glob("*.whl"))
        (package,) = plain.glob("*/plait")
        return package

    def torch_headers(self, name: str) -> Path:
        folder = self.work / "headers" / "+".join(RELEASES[name].versions)
        if not folder.exists():
            download, contents = self.fresh("download"), set()
            for version in RELEASES[name].versions:
                pip = [self.python, "-m", "pip", "download", "--no-deps", "--no-cache-dir", "--dest", download]
                run(*pip, f"torch=={version}")
                with zipfile.ZipFile(next(download.glob(f"torch-{version}*.whl"))) as wheel:
                    headers = [file for file in wheel.infolist() if file.filename.startswith("torch/include/")]
                    wheel.extractall(download, headers)
                # These two tell the version and the options of PyTorch's own build.
                differing = ("headeronly/version.h", "caffe2/core/macros.h")
                contents.add(frozenset(file.CRC for file in headers if not file.filename.endswith(differing)))
            if len(contents) > 1:
                sys.exit(f"build_wheel: the versions of PyTorch {name} differ in their headers; list them apart")
            folder.parent.mkdir(exist_ok=True)
            (download / "torch/include").rename(folder)
            shutil.rmtree(download)
        return folder

    def add_backends(self, package: Path, chosen: dict[str, list[str]], jobs: int) -> None:
        """Only the files that include pybind11 are compiled for each CPython, and on top of precompiled headers."""
        folder = self.work / "backends" / _compile.digest(package)
        if not folder.exists():
            self.fresh("backends")
            folder.mkdir()
        for kind, wanted in ("common", False), ("bindings", True):
            files = [file for file in _compile.sources(package) if needs_python(file) == wanted]
            (folder / f"{kind}.cpp").write_text(_compile.as_one_file(files))
        # The linker needs only the names of PyTorch's libraries.
        for library in _compile.LIBRARIES:
            run(self.cc, "-shared", "-xc", os.devnull, "-o", folder / f"lib{library}.so")
        # As on Red Hat's toolsets, what the oldest C++ runtime lacks is taken from the compiler's static one.
        link = [*_compile.link_flags(package, folder), self.old_runtime, "-static-libstdc++", "-shared-libgcc"]
        link.append("-Wl,--exclude-libs,ALL")

        def compile_to(output: Path, headers: list[Path], *arguments: object) -> None:
            if not output.exists():
                print(f"  {output.relative_to(folder)}", flush=True)
                unfinished = output.with_name(f"{output.name}.part")
                run(self.cxx, *_compile.compile_flags(package, headers), *arguments, "-o", unfinished)
                unfinished.rename(output)

        def prepare(name: str) -> None:
            (folder / name).mkdir(exist_ok=True)
            header = folder / name / "torch.h"
            header.write_text("#include <torch/csrc/distributed/c10d/Backend.hpp>\n")
            compile_to(header.with_suffix(".h.gch"), [torch[name]], "-xc++-header", header)
            compile_to(header.with_name("common.o"), [torch[name]], "-include", header, "-c", folder / "common.cpp")

        def add(name: str, python: str, pybind11: Path) -> None:
            suffix = f".cpython-{python.replace('.', '')}-{MACHINE}-linux-gnu.so"
            module = folder / name / f"pybind{pybind11_version(pybind11)}{suffix}"
            inputs = ["-include", module.with_name("torch.h"), folder / "bindings.cpp", module.with_name("common.o")]
            compile_to(module, [pybind11, torch[name], cpython[python]], *inputs, *link)
            for version in RELEASES[name].versions:
                build = package / "builds" / build_name(version, pybind11_version(pybind11))
                build.mkdir(parents=True, exist_ok=True)
                shutil.copy(module, build / f"_C{suffix}")

        def headers_from_conda(package: str, version: str) -> Path:
            return environment(self.work / f"{package}-{version}", "--no-deps", f"{package}={version}") / "include"

        torch = {name: self.torch_headers(name) for name in chosen}
        pythons = {python for wanted in chosen.values() for python in wanted}
        cpython = {python: headers_from_conda("python", python) / f"python{python}" for python in pythons}
        builds = [(name, python, torch[name]) for name in chosen for python in chosen[name]]
        for name in chosen:
            if version := RELEASES[name].conda_pybind11:
                builds += [(name, python, headers_from_conda("pybind11-global", version)) for python in chosen[name]]
        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(prepare, chosen))
            list(pool.map(lambda build: add(*build), builds))

    def add_licences(self, package: Path) -> None:
        (information,) = package.parent.glob("*.dist-info")
        for file in self.libraries.glob("conda-meta/*.json"):
            record = json.loads(file.read_text())
            if record["name"] in BUNDLED:
                licences = Path(record["extracted_package_dir"], "info/licenses")
                shutil.copytree(licences, information / "licenses" / f"{record['name']}-{record['version']}")

    def repair(self, package: Path, output: Path) -> Path:
        packed, repaired = self.fresh("packed"), self.fresh("repaired")
        run(self.python, "-m", "wheel", "pack", "--dest-dir", packed, package.parent)
        loaded_first = [f"--exclude=lib{name}.so" for name in _compile.LIBRARIES] + ["--exclude=libplait.so.1"]
        policy = f"manylinux_{GLIBC.replace('.', '_')}_{MACHINE}"
        run(
            *[self.python, "-m", "auditwheel", "repair", "--plat", policy, "--only-plat", *loaded_first],
            *["--wheel-dir", repaired, *packed.iterdir()],
            PATH=f"{self.tools}/bin:{os.environ['PATH']}",
            LD_LIBRARY_PATH=self.libraries / "lib",
        )
        (wheel,) = repaired.iterdir()
        output.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(wheel, output / wheel.name))


def main() -> None:
    pythons = sorted({python for release in RELEASES.values() for python in release.pythons})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder that keeps downloads and builds")
    parser.add_argument("--output", type=Path, default=REPOSITORY / "dist", help="the wheel's folder (dist)")
    parser.add_argument("--jobs", type=int, default=1, help="compilers at once, of which each takes 2 GB")
    parser.add_argument("--torch", nargs="*", choices=RELEASES, default=RELEASES, help="only these releases")
    parser.add_argument("--python", nargs="*", choices=pythons, default=pythons, help="only these CPythons")
    arguments = parser.parse_args()
    if not shutil.which("micromamba"):
        parser.error("it needs micromamba on the PATH, to fetch conda-forge's compilers")
    chosen = {name: [each for each in RELEASES[name].pythons if each in arguments.python] for name in arguments.torch}

    print("Fetching compilers and libraries", flush=True)
    builder = Builder(arguments.work.resolve())
    print("Building the library and the command", flush=True)
    package = builder.build_package()
    print("Building the backends", flush=True)
    builder.add_backends(package, {name: wanted for name, wanted in chosen.items() if wanted}, arguments.jobs)
    builder.add_licences(package)
    wheel = builder.repair(package, arguments.output)
    print(f"{wheel}: {wheel.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
