/* Reads the variables in the forms that nccl-tests documents. */
#include "bench/nccl_variables.h"

#include "cli/cli.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *skip_spaces(const char *text) { return text + strspn(text, " \t\r\n"); }

/* NULL if the variable is blank. */
static const char *value_of(const char *variable) {
  const char *text = getenv(variable);
  return text && *skip_spaces(text) ? skip_spaces(text) : NULL;
}

static double number_in(const char *variable, double most) {
  const char *text = value_of(variable);
  if (!text)
    return -1;
  char *end;
  double number = strtod(text, &end);
  if (*skip_spaces(end) || !((number >= 0 && number <= most) || number == -1))
    refuse("%s cannot be \"%s\": give a number from 0 to %.0f", variable, text, most);
  return number;
}

static bool read_operand(const char *text, int base, unsigned *operand) {
  char *end;
  unsigned long long number = strtoull(text, &end, base);
  *operand = (unsigned)number;
  return isxdigit((unsigned char)*text) && !*skip_spaces(end) && number <= UINT_MAX;
}

static bool read_split(const char *text, grouping *split) {
  static const char symbols[] = "&|%/", *const words[] = {"AND", "OR", "MOD", "DIV"};
  for (size_t i = 0; i < LENGTH(words); i++) {
    size_t length = *text == symbols[i] ? 1 : strlen(words[i]);
    if (*text != symbols[i] && strncasecmp(text, words[i], length))
      continue;
    const char *number = skip_spaces(text + length);
    bool is_binary = !strncasecmp(number, "0b", 2);
    split->operation = symbols[i];
    return read_operand(is_binary ? number + 2 : number, is_binary ? 2 : 0, &split->operand) &&
           (split->operand || strchr("&|", split->operation));
  }
  return false;
}

nccl_variables nccl_variables_read(int ranks_per_process) {
  nccl_variables self = {.split = {'&', 0, ranks_per_process},
                         .first_device = (int)number_in("NCCL_TESTS_DEVICE", SHRT_MAX),
                         .min_bandwidth = number_in("NCCL_TESTS_MIN_BW", INT_MAX),
                         .spread = number_in("NCCL_TESTS_ALLTOALLV_SPREAD", 1)};
  static const char *const of_launch[] = {"NCCL_TESTS_COMM_RANK", "NCCL_TESTS_COMM_NRANKS",
                                          "NCCL_TESTS_COMM_LOCAL_RANK"};
  for (size_t i = 0; i < LENGTH(of_launch); i++)
    if (value_of(of_launch[i]))
      refuse("%s cannot be honoured: without a launcher, set PLAIT_RANK, PLAIT_SIZE and PLAIT_RENDEZVOUS instead",
             of_launch[i]);
  const char *mask = value_of("NCCL_TESTS_SPLIT_MASK"), *split = value_of("NCCL_TESTS_SPLIT");
  self.split_variable = mask ? "NCCL_TESTS_SPLIT_MASK" : split ? "NCCL_TESTS_SPLIT" : NULL;
  if (mask && !read_operand(mask, 16, &self.split.operand))
    refuse("NCCL_TESTS_SPLIT_MASK cannot be \"%s\": give a hexadecimal number, such as 0x7", mask);
  if (!mask && split && !read_split(split, &self.split))
    refuse(
        "NCCL_TESTS_SPLIT cannot be \"%s\": give AND, OR, MOD or DIV and a number, such as \"MOD 8\" or \"AND 0x7\"; "
        "a divisor is above 0",
        split);
  if (value_of("NCCL_TESTS_ALLTOALLV_MATRIX_FILE"))
    self.alltoallv_refusal =
        "NCCL_TESTS_ALLTOALLV_MATRIX_FILE cannot be honoured: give each rank its row as --in-split";
  else if (number_in("NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY", INT_MAX) > 0)
    self.alltoallv_refusal =
        "NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY cannot be honoured: -I 1 prints percentiles over the ranks instead";
  return self;
}
