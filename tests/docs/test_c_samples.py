"""Compiles and runs the manual's C. A program in frames/ surrounds each fragment, and checks what it has done."""

import re
import subprocess
from pathlib import Path

import pytest
from command import BUILD, REPOSITORY
from manual import find, output, samples_in

FRAMES = Path(__file__).parent / "frames"
HOLE = re.compile(r"^ *SAMPLE\(([\w-]+), (\w+)\)$", re.MULTILINE)
KERNEL_LAUNCH = re.compile(r"<<<.*>>>")
PLAIT = BUILD / "bin/plait"
LIBRARY = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lplait"]


def build(frame, folder, *flags):
    def fill(hole):
        sample, line = find("c", *hole.groups()), hole.string.count("\n", 0, hole.end()) + 2
        return f'#line {sample.line} "{sample.page}"\n{KERNEL_LAUNCH.sub("", sample.code)}#line {line} "{source}"'

    source = FRAMES / f"{frame}.c.in"
    (folder / "frame.c").write_text(HOLE.sub(fill, source.read_text()))
    warnings = ["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"]
    output("cc", "-D_GNU_SOURCE", *warnings, f"-I{REPOSITORY}/include", "frame.c", *flags, "-o", frame, folder=folder)
    return folder / frame


def test_each_sample_has_a_frame():
    framed = {find("c", *hole) for frame in FRAMES.iterdir() for hole in HOLE.findall(frame.read_text())}
    whole_program = find("c", "getting-started")  # the commands of its page run it
    assert set(samples_in("c")) - framed == {whole_program}


def test_the_program_in_the_readme_sums(tmp_path):
    printed = output(PLAIT, "run", "-n", "3", build("readme", tmp_path, *LIBRARY))
    assert sorted(printed.splitlines()) == [f"rank {rank} has the sum 3" for rank in range(3)]


def test_the_program_in_the_readme_fails_when_a_peer_dies(tmp_path):
    build("readme", tmp_path, *LIBRARY)
    build("dying_rank", tmp_path, *LIBRARY)
    script = 'if [ "$PLAIT_RANK" = 0 ]; then ./readme 2>&1; echo "exit status $?"; else ./dying_rank; fi'
    printed = output(PLAIT, "run", "-n", "2", "sh", "-c", script, folder=tmp_path)
    assert re.fullmatch(r"allreduce #1 .* rank 1 .* has died.*\nexit status 1\n", printed), printed


def test_the_fragments_do_what_their_pages_say(tmp_path):
    output(PLAIT, "run", "--topology", "dp=2,tp=3", build("job", tmp_path, *LIBRARY), folder=tmp_path)
    assert (tmp_path / "runs/words/plait-checkpoint.json").exists()


def test_the_fragment_for_growing_hands_the_weights_on(tmp_path):
    output(PLAIT, "run", "-n", "3", build("growing", tmp_path, *LIBRARY))


def test_the_fragment_for_cuda_sums(tmp_path):
    driver = BUILD / "cuda-stand-in"
    program = build("cuda", tmp_path, f"-I{REPOSITORY}/tests/cuda/stand_in", *LIBRARY, driver / "libcuda.so.1")
    assert output(PLAIT, "run", "-n", "2", program, LD_LIBRARY_PATH=str(driver)) == ""


def test_the_new_algorithm_passes_the_checker(tmp_path):
    headers = [f"-I{REPOSITORY}/src", f"-I{REPOSITORY}/tests/plan"]
    archives = [BUILD / "tests/plan/libplan_checker.a", BUILD / "src/libplait_inner.a"]
    assert output(build("algorithm", tmp_path, *headers, *archives, "-lcrypto", "-ljansson", "-lm")) == ""


def test_the_example_of_a_test_passes(tmp_path):
    support = BUILD.glob("tests/api/CMakeFiles/api_support.dir/support/*.o")
    flags = [f"-I{REPOSITORY}/tests/api/support", "-DRANKS_ARE_THREADS=false", *support, *LIBRARY, "-lcmocka", "-lm"]
    assert "[       OK ] sums_are_right" in output(build("api_test", tmp_path, *flags))


@pytest.mark.parametrize("compiler", ["gcc -xc -std=c11", "clang -xc -std=c11", "g++ -xc++", "clang++ -xc++"])
@pytest.mark.parametrize(("use", "warns"), [("", True), ("(void)", False), ("return ", False)])
def test_the_compiler_warns_of_a_dropped_status(compiler, use, warns):
    program = f"#include <plait.h>\nint main(void) {{ {use}plait_barrier(NULL, NULL); }}\n"
    command = [*compiler.split(), "-pedantic", f"-I{REPOSITORY}/include", "-fsyntax-only", "-"]
    said = subprocess.run(command, input=program, text=True, capture_output=True, check=True).stderr
    assert "-Wunused-result" in said if warns else said == ""
