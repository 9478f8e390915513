"""Help, the version, and the refusal of bad command lines."""

import re

import pytest
from command import REPOSITORY, output, plait

BENCH_PAGES = ["benchmarks", "benchmark-scripts", "replay"]


def flags_in(place, text):
    return set(re.findall(r"--[\w-]+", " ".join(re.findall(place, text, re.MULTILINE))))


def test_the_version_is_that_of_the_header():
    (version,) = re.findall('PLAIT_VERSION "(.*)"', (REPOSITORY / "include/plait/info.h").read_text())
    assert output("--version") == f"plait {version}\n"


@pytest.mark.parametrize("command", ["run", "bench", "info"])
def test_help_and_the_manual_list_the_same_flags(command):
    assert f"\n  {command} " in output("--help")
    manual = (REPOSITORY / "docs/command.md").read_text().split(f"## plait {command}\n")[1].split("\n## ")[0]
    if command == "bench":
        manual = "".join(page.read_text() for page in REPOSITORY.glob("docs/*") if page.stem in BENCH_PAGES)
    documented = flags_in(r"^\| `-.*?` \|", manual)
    offered = flags_in(r"^  (?:-\w,|   )(?: --\S+)+", output(command, "--help"))
    assert offered == documented | {"--help"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "Usage: plait COMMAND"),
        ("walk", 'no command "walk"'),
        ("run true", "how many ranks"),
        ("run -n 2", "name a program"),
        ("run -n", "-n needs a value"),
        ("run -n 0 true", '"0": give a whole number from 1'),
        ("run -n 2x true", '"2x": give a whole number'),
        ("run -n 4294967298 true", '"4294967298": give a whole number'),
        ("run -n 2 --bind socket true", '"socket": give one of auto|core|none'),
        ("run -n 2 --grace soon true", '"soon": give a time'),
        ("run -n 2 -xv true", 'no flag "-x"'),
        ("run -n 2 --gra 1 true", 'no flag "--gra"'),
        ("run -n 2 --prefix=yes true", 'no flag "--prefix=yes"'),
        ("run --topology 2by3 true", '"2by3" is not a shape such as'),
        ("run --topology 2x3 -n 4 true", "needs 6 ranks, but there are 4"),
        ("run --topology=-1x2 true", "needs a number of ranks"),
        ("run --topology 2x2 --hosts 5 true", "--hosts cannot be 5: give from 1 to 4"),
        ("bench allreduce --topology 2x3 --ranks 4", "needs 6 ranks, but there are 4"),
        ("bench allreduce --topology 2x2 --subslice 0,1:3", "coordinate 2 of dimension 1, whose extent is 2"),
        ("info all", '"all" is not a flag'),
        ("bench", "name a mode: allreduce, "),
        ("bench allsum", 'no mode "allsum"; the modes are allreduce, '),
        ("bench allreduce 2", '"2" is neither a flag'),
        ("bench allreduce --fast", 'no flag "--fast"'),
        ("bench allreduce -b lots", '"lots": give a size'),
        ("bench allreduce -b -8", '"-8": give a size'),
        ("bench allreduce -b 2M -e 1M", "2097152 bytes) is larger than the last"),
        ("bench allreduce -e 1000000G", "lower -e"),
        ("bench allreduce -i 0", "cannot be 0"),
        ("bench allreduce -n 0", '"0": give a whole number from 1'),
        ("bench allreduce -d float,quad", '"quad": give all, or a comma list of bool, int8'),
        ("bench allreduce -o mean", '"mean": give all, or a comma list of sum, prod'),
        ("bench allreduce -o bxor", "bxor is not defined for float32"),
        ("bench allreduce -g 4 --ranks 6", "must be a multiple of the 4"),
        ("bench allreduce -g 99999 -t 99999", "give 32767 ranks at most"),
        ("bench hypercube -g 3", "power of two"),
        ("bench scan -o avg", "avg is not defined for float32 in scan"),
        ("bench allreduce --memory gpu", '"gpu": give one of ordinary|plait'),
        ("bench --bitwidth 5", '--bitwidth cannot be "5": give one of 32|16|8'),
        ("bench --enable-profiler", "--enable-profiler cannot be honoured"),
        ("bench --col all_reduce", 'no flag "--col"'),
        ("bench --b lots", '--b cannot be "lots"'),
        ("bench --collective all_reduce,all_sum", '"all_sum": the collectives are allreduce, '),
        ("bench --ss 8,,16", '"": give a size'),
        ("bench allreduce --json --csv", "both take the table's place"),
        ("bench sweep --window 2", "--window does not go with the mode sweep"),
        ("bench sweep --mode comms-compute", "--mode comms-compute does not go with the mode sweep"),
        ("bench --mode comms --kernel gemm", "--mode comms does not go with the mode compute"),
        ("bench allreduce --in-split 1", "are for the uneven collectives"),
        ("bench allgatherv --in-split 1", "give --out-split, not --in-split"),
        ("bench alltoallv --ranks 3 --in-split 1,2", "has 2 counts, and needs one for each rank"),
        ("bench allreduce --ranks 2 --multi-comms 3", "give from 1 to 2"),
        ("bench reduce --ranks 4 --multi-comms 2 --root 2", "give a rank from 0 to 1"),
        ("bench incast --ranks 3 --src-ranks 0", "needs a rank besides its root"),
        ("bench incast --ranks 3 --src-ranks 1:3", "cannot hold 3"),
        ("bench incast --src-ranks 2:1", "the lower end of a range first"),
        ("bench incast --src-ranks 0:2000000000", "1048576 numbers at most"),
        ("bench overlap --high-priority 1", "give --overlap-pair-pgs"),
        ("bench overlap --overlap-pair-pgs --high-priority 2", "cannot hold 2"),
        ("bench overlap --ss 8,16,32 --sizes-pair 8,16", "has 2 sizes and the main collective 3"),
        ("bench overlap --ss 8 --collective-pair allreduce:100000G", "the buffers need"),
        ("bench overlap --ranks 2 --collective-pair reduce --root 2", "give a rank from 0 to 1"),
        ("bench compute --mm-dim 4 4", "has 2 sides"),
        ("bench compute --kernel emb_lookup --num-embs 2000000000", "the buffers need"),
        ("bench embedding --device cuda", "live in host memory"),
        ("bench embedding --ranks 2 --tables 999 --rows 2000000000", "the buffers need"),
        ("bench embedding --width 65537", "give 65536 at most"),
        ("bench embedding --zipf 1,05", "give a number from 0 to 10"),
        ("bench embedding --zipf nan", "give a number from 0 to 10"),
        ("bench embedding --table-type float64", "give float32, bfloat16 or float16"),
        ("bench embedding --ranks 2 --checkpoint /dev/null", "Not a directory"),
        ("bench embedding --checkpoint=", "No such file"),
        ("bench embedding --dense never", "give an hour at most"),
        ("bench --optimizer Rowwise-Adagrad --sharding column", "needs whole rows"),
        ("bench pt2pt", "needs two ranks"),
        ("bench --pt2pt one2one --ranks 4 --src-ranks 0,1 --dst-ranks 2,3", "give --pt2pt pairwise"),
        ("bench --pt2pt pairwise --ranks 4 --src-ranks 0,1 --dst-ranks 2", "2 sources and 1 destinations"),
        ("bench pt2pt --ranks 2 --src-ranks 1", "rank 1 is among the sources and destinations twice"),
        ("bench reduce --ranks 2 -r 2", "cannot be 2: give a rank from 0 to 1"),
    ],
)
def test_a_bad_command_line_is_refused_once_with_its_reason(arguments, words):
    result = plait(*arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count(words) == 1
