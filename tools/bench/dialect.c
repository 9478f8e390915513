/* Recognises the programs of nccl-tests and PARAM, and the flags that only PARAM spells so. */
#include "bench/dialect.h"

#include "cli/cli.h"

#include <stdio.h>
#include <string.h>

static const struct {
  const char *program, *mode;
} param_programs[] = {
    {"comms.py", NULL},
    {"commsOverlapBench.py", NULL},
    {"commsComputeBench.py", "compute"},
    {"commsTraceReplay.py", "replay"},
};

static const char *const param_flags[] = {
    "--b",         "--e",         "--f",         "--n",          "--w",          "--z",
    "--c",         "--ss",        "--sb",        "--pair",       "--collective", "--collectives",
    "--pt2pt",     "--backend",   "--master-ip", "--begin-size", "--end-size",   "--data-types",
    "--data-type", "--num-iters", "--nw-stack",  "--mode",
};

static dialect of_program(const char *path) {
  static char collective[64];
  const char *name = basename(path), *suffix = strstr(name, "_perf");
  if (suffix && (same_word(suffix, "_perf") || same_word(suffix, "_perf_mpi"))) {
    snprintf(collective, sizeof collective, "%.*s", (int)(suffix - name), name);
    return (dialect){DIALECT_NCCL_TESTS, name, collective};
  }
  for (size_t i = 0; i < LENGTH(param_programs); i++)
    if (!strcmp(name, param_programs[i].program))
      return (dialect){DIALECT_PARAM, name, param_programs[i].mode};
  return (dialect){DIALECT_PLAIT, NULL, path};
}

bool is_foreign_program(const char *path) { return of_program(path).program; }

static bool is_param_flag(const char *word) {
  char flag[32];
  snprintf(flag, sizeof flag, "%.*s", (int)strcspn(word, "="), word);
  for (size_t i = 0; !strncmp(flag, "--", 2) && i < LENGTH(param_flags); i++)
    if (same_word(flag, param_flags[i]))
      return true;
  return false;
}

dialect dialect_of(const char *operand, char **argv) {
  if (operand)
    return of_program(operand);
  while (*argv && !is_param_flag(*argv))
    argv++;
  return (dialect){.tool = *argv ? DIALECT_PARAM : DIALECT_PLAIT};
}
