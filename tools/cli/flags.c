/* Reads a table of flags with getopt_long, and prints its help. */
#include "cli/flags.h"

#include "cli/cli.h"

#include <getopt.h>
#include <limits.h>
#include <plait.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HELP_COLUMN = 32, FIRST_LONG_CODE = 256, MOST_FLAGS = 64, LONGEST_NAME = 32 };

void refuse_value(const flag *flag, const char *text, const char *reason) {
  char letter[] = {'-', flag->letter, '/', 0};
  refuse("%s--%s cannot be \"%s\": %s", flag->letter ? letter : "", flag->name, text, reason);
}

void read_switch(const flag *flag, const char *text) {
  (void)text;
  *(bool *)flag->target = true;
}

void read_text(const flag *flag, const char *text) { *(const char **)flag->target = text; }

static void read_integer(const flag *flag, const char *text, int least) {
  char *end;
  long long value = strtoll(text, &end, 10);
  if (end == text || end[strspn(end, " \t")] || value < least || value > INT_MAX) {
    char reason[64];
    snprintf(reason, sizeof reason, "give a whole number from %d to %d", least, INT_MAX);
    refuse_value(flag, text, reason);
  }
  *(int *)flag->target = (int)value;
}

void read_natural(const flag *flag, const char *text) { read_integer(flag, text, 0); }

void read_positive(const flag *flag, const char *text) { read_integer(flag, text, 1); }

void read_size(const flag *flag, const char *text) {
  if (plait_parse_size(text, flag->target) != PLAIT_OK)
    refuse_value(flag, text, "give a size such as 4096, 64K, 1.5M or 2GiB");
}

void read_time(const flag *flag, const char *text) {
  if (plait_parse_time(text, flag->target) != PLAIT_OK)
    refuse_value(flag, text, "give a time such as 250ms, 3s, 10min or never");
}

void read_choice(const flag *flag, const char *text) {
  char words[128];
  snprintf(words, sizeof words, "%s", flag->value);
  char *rest = words;
  for (int position = 0; rest; position++)
    if (same_word(text, strsep(&rest, "|"))) {
      *(int *)flag->target = position;
      return;
    }
  snprintf(words, sizeof words, "give one of %s", flag->value);
  refuse_value(flag, text, words);
}

static void print_flag(const flag *flag) {
  int width = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");
  width += printf("--%s %s", flag->name, flag->value ? flag->value : "");
  if (width >= HELP_COLUMN) {
    putchar('\n');
    width = 0;
  }
  printf("%*s%s\n", HELP_COLUMN - width, "", flag->help);
}

static noreturn void print_help(const command_line *line) {
  line->print_introduction();
  puts("\nFlags:");
  for (size_t i = 0; i < line->flag_count; i++)
    print_flag(&line->flags[i]);
  print_flag(&(flag){.letter = 'h', .name = "help", .help = "show this"});
  exit(0);
}

/* The table as getopt_long wants it. Each name is there twice: as declared, and with its separators swapped. */
typedef struct getopt_table {
  char letters[2 * MOST_FLAGS + 4];
  char respelled[MOST_FLAGS][LONGEST_NAME];
  struct option names[2 * MOST_FLAGS + 2];
} getopt_table;

static int code_of(const command_line *line, size_t index) {
  return line->flags[index].letter ? line->flags[index].letter : FIRST_LONG_CODE + (int)index;
}

static void fill_table(getopt_table *table, const command_line *line) {
  char *letter = stpcpy(table->letters, line->operand_ends_flags ? "+:h" : ":h");
  struct option *name = table->names;
  *name++ = (struct option){"help", no_argument, NULL, 'h'};
  for (size_t i = 0; i < line->flag_count && i < MOST_FLAGS; i++) {
    const flag *flag = &line->flags[i];
    if (flag->letter)
      letter += sprintf(letter, "%c%s", flag->letter, flag->value ? ":" : "");
    char *respelled = table->respelled[i];
    snprintf(respelled, LONGEST_NAME, "%s", flag->name);
    for (char *separator = respelled; (separator = strpbrk(separator, "-_")); separator++)
      *separator = *separator == '-' ? '_' : '-';
    int argument = flag->value ? required_argument : no_argument;
    *name++ = (struct option){flag->name, argument, NULL, code_of(line, i)};
    *name++ = (struct option){respelled, argument, NULL, code_of(line, i)};
  }
}

static noreturn void refuse_flag(const char *word) {
  refuse("there is no flag \"%s\"; \"plait %s --help\" lists the flags", word, command_name);
}

char **read_flags(const command_line *line, int argc, char **argv) {
  getopt_table table = {0};
  fill_table(&table, line);
  for (int code, named = -1; (code = getopt_long(argc, argv, table.letters, table.names, &named)) != -1; named = -1) {
    const char *word = argv[optind - 1 - (optarg == argv[optind - 1])];
    if (code == ':')
      refuse("%s needs a value", word);
    if (code == '?')
      refuse_flag(optopt > 0 && optopt < CHAR_MAX && !strchr(table.letters, optopt) ? (char[]){'-', (char)optopt, 0}
                                                                                    : word);
    /* An abbreviation would change its meaning when a flag is added. */
    if (named >= 0 && strcspn(word + 2, "=") != strlen(table.names[named].name))
      refuse_flag(word);
    if (code == 'h')
      print_help(line);
    for (size_t i = 0; i < line->flag_count; i++)
      if (code == code_of(line, i))
        line->flags[i].read(&line->flags[i], optarg);
  }
  return argv + optind;
}
