/* The plait command: picks the subcommand. */
#include "bench/bench.h"
#include "bench/dialect.h"
#include "cli/cli.h"
#include "info/info.h"
#include "plot/plot.h"
#include "run/run.h"
#include "status/status.h"
#include "tune/tune.h"

#include <errno.h>
#include <fcntl.h>
#include <plait.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct {
  const char *name;
  int (*main)(int argc, char **argv);
  const char *help;
} commands[] = {
    {"run", run_main, "start the ranks of a job on this host"},
    {"bench", bench_main, "time and check communication"},
    {"tune", tune_main, "fit the choice of algorithms and tiles to this machine"},
    {"plot", plot_main, "draw results of the benchmarks, or a trace"},
    {"status", status_main, "show what a running job is waiting for, and why"},
    {"info", info_main, "show what this machine offers, and the settings"},
};

static void print_help(FILE *stream) {
  fputs("Usage: plait COMMAND [FLAGS]\n\nCommands:\n", stream);
  for (size_t i = 0; i < LENGTH(commands); i++)
    fprintf(stream, "  %-8s%s\n", commands[i].name, commands[i].help);
  fputs("\n\"plait COMMAND --help\" lists a command's flags, and \"plait --version\" gives the version.\n", stream);
}

static int dispatch(int argc, char **argv) {
  const char *word = argv[0];
  if (!strcmp(word, "--help") || !strcmp(word, "-h") || same_word(word, "help")) {
    print_help(stdout);
    return 0;
  }
  if (!strcmp(word, "--version") || !strcmp(word, "-V")) {
    printf("plait %s\n", plait_version());
    return 0;
  }
  for (size_t i = 0; i < LENGTH(commands); i++)
    if (same_word(word, commands[i].name)) {
      command_name = commands[i].name;
      return commands[i].main(argc, argv);
    }
  complain("there is no command \"%s\"", word);
  print_help(stderr);
  return STATUS_USAGE;
}

/* Otherwise the next pipe or socket would become a standard stream. */
static void fill_closed_standard_streams(void) {
  int spare;
  do
    spare = open("/dev/null", O_RDWR);
  while (spare >= 0 && spare <= STDERR_FILENO);
  if (spare >= 0)
    close(spare);
}

int main(int argc, char **argv) {
  fill_closed_standard_streams();
  /* Under a name such as all_reduce_perf, this is plait bench. The ranks that it starts are told so. */
  bool is_bench = argc && is_foreign_program(argv[0]) && (argc < 2 || strcmp(argv[1], "bench"));
  if (argc < 2 && !is_bench) {
    print_help(stderr);
    return STATUS_USAGE;
  }
  char **words = with_words((char *[]){is_bench ? "bench" : NULL, NULL}, argv + !is_bench);
  int status = dispatch(is_bench ? argc + 1 : argc - 1, words);
  free(words);
  if (fflush(stdout) || ferror(stdout))
    fail("cannot write the output: %s", strerror(errno));
  return status;
}
