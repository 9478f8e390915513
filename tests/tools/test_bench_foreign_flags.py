"""Every flag and variable of nccl-tests 2.19 and of PARAM works, makes no difference, or is refused with the reason.

A line of a table has the spellings, the rest of the command line, and what must come of it: fields of the run's
summary, a regular expression for its output, SAME, or Refused.
"""

import functools
import json
import re
import tempfile
from pathlib import Path

import pytest
from benchmarks import run_with_shim

SAME = object()


class Refused(str):
    pass


NCCL_TESTS = [
    ("-t --nthreads", "2", {"ranks": 2}),
    ("-g --ngpus", "2", {"ranks": 2}),
    ("-b --minbytes --min", "32", {"size": [32, 64, 128]}),
    ("-e --maxbytes", "256", {"size": [64, 128, 256]}),
    ("-i --stepbytes", "32 -f 1", {"size": [64, 96, 128]}),
    ("-f --stepfactor", "4", {"size": [64]}),
    ("-n --iters", "3", {"calls": 12}),
    ("-m --agg_iters", "3", {"calls": 24, "agg_iters": 3}),
    ("-w --warmup_iters --warmup", "3", {"calls": 20}),
    ("-N --run_cycles", "2", {"size": [64, 128] * 2}),
    ("-N", "0", Refused("JSON and CSV are written at the end")),
    ("-p --parallel_init", "1", SAME),
    ("-I --per_iter_timing", "1", r"#wrong +i_min +i_max +i_p99 +i_cv% +time"),
    ("-K --per_iter_skip", "1 -I 1", r"(?m)^ +64 .* 0 +(\S+) +\1 +\1 +0.00$"),
    ("-K", "2", Refused("give fewer than the 2 iterations")),
    ("-c --check", "0", {"wrong": None}),
    ("-o --op", "mulsum", {"op": ["premul"] * 2}),
    ("-d --datatype", "f8e4m3", {"type": ["float8_e4m3"] * 2}),
    ("-r --root", "1 -g 2 --collective broadcast", {"root": [1, 1, None, None]}),
    ("-z --blocking", "0", {"blocking": False}),
    ("-y --stream_null", "0", SAME),
    ("-y --stream_null", "1", Refused("no null stream")),
    ("-T --timeout", "70", "PLAIT_TIMEOUT=70"),
    ("-G --cudagraph", "0", SAME),
    ("-G --cudagraph", "1", Refused("a CUDA graph cannot hold")),
    ("-C --report_cputime", "1", "root +cputime +algbw"),
    ("-S --report_timestamps", "1", r"(?m)^ +64 .* 0  \d{4}-\d\d-\d\d \d\d:\d\d:\d\d$"),
    ("-J --output_file", "/dev/stdout", '"average_busbw"'),
    ("-a --average", "3", {"time_over_ranks": "maximum"}),
    ("-R --local_register", "2", {"memory": "plait"}),
    ("-R", "1 --device cuda", Refused("plait registers no buffers there")),
    ("-x --cta_policy", "0", SAME),
    ("-x --cta_policy", "1", Refused("a setting of NCCL's kernels")),
    ("-D --device_implementation", "0", SAME),
    ("-D --device_implementation", "1", Refused("NCCL's device API")),
    ("-V --device_cta_count", "16", SAME),
    ("-M --memory --memory_report", "0", SAME),
    ("-M --memory --memory_report", "1", Refused("the use of memory is not reported")),
    ("-u --unalign", "3", {"misaligned": "4"}),
    ("-H --host_rma_implementation", "1", Refused("NCCL's one-sided calls")),
    ("-U --tuning", "0", SAME),
    ("-U --tuning", "1", Refused("reports NCCL's choices")),
    ("NCCL_TESTS_SPLIT=MOD2 NCCL_TESTS_SPLIT_MASK=1", "--ranks 2", {"multi_comms": 2}),
    ("NCCL_TESTS_SPLIT=MOD0 NCCL_TESTS_SPLIT=2 NCCL_TESTS_SPLIT=AND-1", "", Refused("give AND, OR, MOD or DIV")),
    ("NCCL_TESTS_SPLIT_MASK=x", "", Refused("give a hexadecimal number")),
    ("NCCL_TESTS_SPLIT=MOD2", "--ranks 2 --multi-comms 2", Refused("both make groups")),
    ("NCCL_TESTS_SPLIT= NCCL_TESTS_DEVICE=-1", "", SAME),
    ("NCCL_TESTS_DEVICE=0", "", "NCCL_TESTS_DEVICE has no effect"),
    ("NCCL_TESTS_DEVICE=0", "--device cuda", {"device": "cuda"}),
    ("NCCL_TESTS_DEVICE=1", "--device cuda", Refused("up to number 1, and 1 are visible")),
    ("NCCL_TESTS_MIN_BW=0", "", r"# Avg bus bandwidth    : \S+ OK"),
    ("NCCL_TESTS_MIN_BW=fast", "", Refused("give a number")),
    ("NCCL_TESTS_ALLTOALLV_SPREAD=0.5", "--collective alltoallv -g 2", "0:4,12>4,12"),
    ("NCCL_TESTS_ALLTOALLV_MATRIX_FILE=m", "--collective alltoallv", Refused("give each rank its row")),
    ("NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY=1", "--collective alltoallv", Refused("-I 1 prints percentiles")),
    ("NCCL_TESTS_COMM_RANK=0 NCCL_TESTS_COMM_NRANKS=2 NCCL_TESTS_COMM_LOCAL_RANK=0", "", Refused("set PLAIT_RANK")),
]

COMMS = [
    ("--master-ip", "127.0.0.1", {"MASTER_ADDR": "127.0.0.1"}),
    ("--master-port", "29777", {"MASTER_PORT": "29777"}),
    ("--init-method --pg-init-method", "env://", SAME),
    ("--init-method", "tcp://127.0.0.1:29777", {"PLAIT_RENDEZVOUS": "tcp://127.0.0.1:29777"}),
    ("--init-method", "file:///store", Refused("give env:// or tcp://HOST:PORT")),
    ("--log --log-level", "ERROR", "PLAIT_LOG=error"),
    ("--backend", "nccl", SAME),
    ("--nw-stack", "pytorch-dist", SAME),
    ("--use-ext-dist --use-ext-pg --eager-init --init-device --enable-torch-nccl-timing --use-device-time", "", SAME),
    ("--num-tpu-cores --profiler-active-iters", "1", SAME),
    ("--device", "cuda", {"device": "cuda"}),
    ("--device", "tpu", Refused("give one of cpu|cuda")),
    ("--use-device-time", "--device cuda", {"device_time": True}),
    ("--use-device-time", "--device cuda --pair", Refused("whose times are the host's")),
    ("--z --blocking", "0", {"blocking": False}),
    ("--c --check", "0", {"wrong": None}),
    ("--bitwidth", "32", SAME),
    ("--bitwidth", "16 --ranks 2 --hosts 2", {"wire_format": "float16"}),
    ("--bitwidth", "8", "--bitwidth has no effect here"),
    ("--bitwidth", "4", Refused("no wire format has fewer than 8 bits")),
    ("--quant-threshold --quant-a2a-embedding-dim", "256", SAME),
    ("--quant-threshold", "128 --bitwidth 16", Refused("run the sizes below 128 bytes without")),
    ("--quant-a2a-embedding-dim", "32 --bitwidth 8", Refused("a scale for every 128 elements")),
    ("--init-only", "", "Dry run: sweep can run on 1 rank"),
    ("--graph-launches", "0", SAME),
    ("--graph-launches", "5", Refused("a CUDA graph cannot hold")),
    ("--enable-local-report", "", Refused("only rank 0 reports")),
    ("--enable-profiler", "", Refused("PLAIT_TRACE")),
    ("--size-start-profiler", "64", Refused("PLAIT_TRACE")),
    ("--use-perf-logger --use-custom-perf-logger", "scuba", Refused("-J writes")),
    ("--ibv-devices", "mlx5_0", Refused("PLAIT_TRANSPORT=ofi")),
    ("--w", "3", {"calls": 20}),
    ("--n --num_iters --num-iters", "3", {"calls": 12}),
    ("--num-coll --num-coll-per-iteration", "2", {"calls": 16}),
    ("--b --begin-size", "32", {"size": [32, 64, 128]}),
    ("--e --end-size", "256", {"size": [64, 128, 256]}),
    ("--f --step-factor", "4", {"size": [64]}),
    ("--sb --step-bytes", "32", {"size": [64, 96, 128]}),
    ("--ss --sizes", "12,4", {"size": [12, 4]}),
    ("--i --in-split", "1,5 --collective all_to_allv --ranks 2", "0:1,5>1,1"),
    ("--o --out-split", "1,5 --collective all_to_allv --ranks 2", "0:1,1>1,5"),
    ("--include-0B", "--collective all_to_all --ranks 2", "0:16,0>16,0"),
    ("--data-types --data-type --dtype", "double", {"type": ["float64"] * 2}),
    ("--collective --collectives", "all_gather_v", {"collective": ["allgatherv"] * 2}),
    ("--collective", "all_gather_object", Refused("the collectives are")),
    ("--root", "1 --collective reduce --ranks 2", {"root": [1, 1]}),
    ("--src-ranks", "1 --collective incast --ranks 3", {"sends": {"1>0"}}),
    ("--dst-ranks", "2 --collective multicast --ranks 3", {"sends": {"0>2"}}),
    ("--multi-comms", "2 --ranks 2", {"multi_comms": 2}),
    ("--pt2pt", "pairwise --ranks 4 --window 1", {"sends": {"0>2", "2>0", "1>3", "3>1"}}),
    ("--window", "3 --pt2pt one2one --ranks 2", {"window": [1] * 4 + [3] * 4}),
    ("--tag", "new", "COMMS-RES-all_reduce-float32-new "),
    ("--mode", "comms", SAME),
]

OVERLAP = [
    ("--pair", "", {"mode": "overlap"}),
    ("--collective-pair --collectives-pair", "all_gather broadcast --pair", {"bytes": [192, 384]}),
    ("--ssp --sizes-pair", "8,16 --pair", {"bytes": [72, 144]}),
    ("--overlap-pair-pgs", "--pair", {"groups": 2}),
    ("--process-group --process-group-pair", "[0]", Refused("--overlap-pair-pgs make the groups")),
]

COMPUTE = [
    ("--mode", "comms-compute", SAME),
    ("--kernel", "emb_lookup --num-embs 9", {"kernel": "emb_lookup"}),
    ("--kernel", "add", Refused("give one of gemm|emb_lookup")),
    ("--use-triton", "", Refused("OpenBLAS")),
    ("--num-compute --num-compute-per-iteration", "3", {"kernels": [3, 3]}),
    ("--mm-dim --comp-dim", "2 3 4", {"mm_dim": [2, 3, 4]}),
    ("--comp-data-type", "float32", SAME),
    ("--comp-data-type", "half", Refused("the computation is in float32")),
    ("--emb-dim", "5 --kernel emb_lookup --num-embs 9", {"emb_dim": 5}),
    ("--num-embs", "7 --kernel emb_lookup", {"num_embs": 7}),
    ("--batch-size", "3 --kernel emb_lookup --num-embs 9", {"batch_size": 3}),
    ("--bag-size", "3 --kernel emb_lookup --num-embs 9", {"bag_size": 3}),
    ("--ntables --num-emb-tables --num-emb-tables-per-device", "2 --kernel emb_lookup --num-embs 9", {"ntables": 2}),
    ("--num-emb-tables-batched", "2", SAME),
]

REPLAY = [
    ("--trace-path", "TRACE", SAME),
    ("--trace-type", "basic", SAME),
    ("--use-one-trace", "--ranks 2", {"ranks": 2}),
    ("--disable-parallel-read --do-warm-up --reuse-tensors", "", SAME),
    ("--profiler-num-replays --profiler-num-replays-start", "1", SAME),
    ("--dry-run", "", "Dry run: replay can run on 1 rank"),
    ("--num-replays", "5", {"iterations": 5}),
    ("--auto-shrink --use-timestamp", "", Refused("calls keep their sizes")),
    ("--max-msg-cnt --allow-ops --allow-list --rebalance-policy --colls-per-batch", "1", Refused("the whole trace")),
    ("--output-path --output-ranks", "0", Refused("-J writes")),
]

SWEEP = "--device cpu -b 64 -e 128 -f 2 -n 2 -w 0"
PROGRAMS = {
    f"all_reduce_perf {SWEEP}": NCCL_TESTS,
    f"comms.py {SWEEP}": COMMS,
    f"commsOverlapBench.py {SWEEP}": OVERLAP,
    f"commsComputeBench.py {SWEEP} -c 0 --num-compute 1": COMPUTE,
    "commsTraceReplay.py --device cpu --trace-path TRACE --num-replays 2 -w 0": REPLAY,
}


def summarise(document, traced):
    """What a run did, without its times."""
    rows = document["results"]
    summary = {
        name: value for name, value in document.items() if not re.search("results|_us$|busbw|over_iterations", name)
    }
    for name in "collective", "size", "type", "op", "root", "window", "bytes", "kernels":
        summary[name] = [row.get(name) for row in rows]
    return summary | {
        "calls": traced.count("call"),
        "sends": {word for word in traced if re.fullmatch(r"\d>\d", word)},
    }


@functools.cache
def run(line, variable=""):
    """The result, all its output, and the summary if it wrote a document."""
    with tempfile.TemporaryDirectory() as folder:
        trace, written = Path(folder, "trace.json"), Path(folder, "out", "run.json")
        trace.write_text('[{"comms": "all_reduce", "in_msg_size": 4, "out_msg_size": 4, "dtype": "float32"}]')
        written.parent.mkdir()
        words = line.replace("TRACE", str(trace)).split()
        shim = "" if "cuda" in words else "details"  # which reads the input
        result = run_with_shim(shim, *words, "-J", written, **dict([variable.split("=")] if variable else []))
        text = written.read_text().replace(folder, "") if written.exists() else None
    traced = result.stderr.split()
    summary = text and summarise(json.loads(text), traced) | dict(w.split("=") for w in traced if re.match(r"\w+=", w))
    return result, result.stdout + result.stderr, summary


CASES = [
    pytest.param(program, spelling, rest, expected, id=f"{program.split()[0]} {spelling} {rest}".strip())
    for program, table in PROGRAMS.items()
    for spellings, rest, expected in table
    for spelling in spellings.split()
]


@pytest.mark.parametrize(("program", "spelling", "rest", "expected"), CASES)
def test_nothing_is_ignored_in_silence(program, spelling, rest, expected):
    is_flag = spelling.startswith("-")
    result, printed, summary = run(f"{program} {spelling} {rest}") if is_flag else run(f"{program} {rest}", spelling)
    _, usually_printed, usual = run(program)
    assert result.returncode == (2 if isinstance(expected, Refused) else 0), result.stderr
    if isinstance(expected, Refused):
        assert expected in result.stderr
    elif expected is SAME:
        assert (summary, "no effect" in printed) == (usual, False)
    elif isinstance(expected, dict):
        assert {name: summary[name] for name in expected} == expected != {name: usual.get(name) for name in expected}
    else:
        assert re.search(expected, printed)
        assert not re.search(expected, usually_printed)
