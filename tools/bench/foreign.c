/* Accepts the flags of other benchmarks so that their scripts run, and refuses those that would make a result
 * misleading. */
#include "bench/foreign.h"

#include "cli/cli.h"

#include <stdio.h>

static const char *param_mode;

const char *foreign_mode(void) { return param_mode; }

static void read_mode(const flag *flag, const char *text) {
  (void)choice_of(flag, text);
  read_text(flag, text);
}

static void accept_only(const flag *flag, const char *text) {
  char reason[256];
  snprintf(reason, sizeof reason, "%s; give %s or leave the flag out", flag->help, flag->value);
  if (!same_word(text, flag->value))
    refuse_value(flag, text, reason);
}

#define SAME(letter, name, value, reason)                                                                              \
  { letter, name, value, read_nothing, NULL, "no difference: " reason }
#define ONLY(letter, name, value, reason)                                                                              \
  { letter, name, value, accept_only, NULL, reason }
#define DECLINED(letter, name, value, reason)                                                                          \
  { letter, name, value, read_refusal, NULL, reason }

static const flag flags[] = {
    {0, "mode", "comms|compute|comms-compute", read_mode, &param_mode, "the last two choose the mode compute"},
    SAME('p', "parallel_init", "N", "all ranks start at once"),
    SAME('V', "device_cta_count", "N", "it is for -D"),
    SAME(0, "backend|nw-stack", "NAME", "plait takes their place"),
    SAME(0, "use-ext-dist|use-ext-pg", NULL, "it is another way to start PyTorch's groups"),
    SAME(0, "eager-init|init-device", NULL, "the job and the device are ready before any call"),
    SAME(0, "enable-torch-nccl-timing", NULL, "it is for PyTorch's NCCL backend"),
    SAME(0, "num-tpu-cores", "N", "it is for --device tpu"),
    SAME(0, "num-emb-tables-batched", "N", "a lookup on the host has no launch to share"),
    SAME(0, "profiler-active-iters|profiler-num-replays|profiler-num-replays-start", "N", "they are for the profiler"),
    ONLY('y', "stream_null", "0", "there is no null stream"),
    ONLY('G', "cudagraph|graph-launches", "0", "a CUDA graph cannot hold plait's calls"),
    ONLY('x', "cta_policy", "0", "that is a setting of NCCL's kernels"),
    ONLY('D', "device_implementation", "0", "that needs NCCL's device API"),
    ONLY('U', "tuning", "0", "that reports NCCL's choices"),
    ONLY('M', "memory_report", "0", "the use of memory is not reported"),
    ONLY(0, "comp-data-type", "float32", "the computation is in float32"),
    DECLINED('H', "host_rma_implementation", "N", "that needs NCCL's one-sided calls"),
    DECLINED(0, "ibv-devices", "LIST", "PLAIT_TRANSPORT=ofi and libfabric's variables choose the device"),
    DECLINED(0, "enable-profiler", NULL, "PLAIT_TRACE writes a timeline instead"),
    DECLINED(0, "size-start-profiler", "SIZE", "PLAIT_TRACE writes a timeline instead"),
    DECLINED(0, "use-perf-logger|use-custom-perf-logger", "NAME", "-J writes JSON and CSV instead"),
    DECLINED(0, "enable-local-report", NULL, "only rank 0 reports, for all"),
    DECLINED(0, "use-triton", NULL, "the matrix product is OpenBLAS's"),
    DECLINED(0, "process-group|process-group-pair", "LIST", "--multi-comms and --overlap-pair-pgs make the groups"),
};

const flag_table foreign_flags = {
    "Other flags of nccl-tests and PARAM, which make no difference here, take one value or are refused", flags,
    LENGTH(flags)};
