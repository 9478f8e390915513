/* Reads tables of flags with getopt_long, and prints their help. */
#include "cli/flags.h"

#include "cli/cli.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HELP_COLUMN = 32, OPERAND = 1, FIRST_LONG_CODE = 256 };

static const flag help_flag = {.letter = 'h', .name = "help", .help = "show this"};

/* One way to write a flag. */
typedef struct spelling {
  char name[LONGEST_FLAG];
  const flag *flag;
  table_use *use;
} spelling;

typedef struct parser {
  spelling *spellings;
  size_t count;
  struct option *options; /* the spellings as getopt_long wants them */
  char letters[2 * CHAR_MAX];
} parser;

static void print_flag(const flag *flag) {
  int width = flag->letter ? printf("  -%c, --", flag->letter) : printf("      --");
  for (const char *letter = flag->name; *letter; letter++)
    width += *letter == '|' ? printf(", --") : printf("%c", *letter);
  width += printf(" %s", flag->value ? flag->value : "");
  if (width >= HELP_COLUMN) {
    putchar('\n');
    width = 0;
  }
  printf("%*s%s\n", HELP_COLUMN - width, "", flag->help);
}

static void print_tables(const table_use *uses, size_t count) {
  for (size_t i = 0; i < count; i++) {
    printf("\n%s:\n", uses[i].table->title);
    for (size_t j = 0; j < uses[i].table->count; j++)
      print_flag(&uses[i].table->flags[j]);
    if (i == 0)
      print_flag(&help_flag);
  }
}

static void add_spelling(parser *self, spelling way) {
  self->spellings = grow(self->spellings, self->count, sizeof way);
  self->spellings[self->count++] = way;
}

/* Each name goes in twice: as declared, and with its separators swapped. */
static void add_flag(parser *self, const flag *flag, table_use *use) {
  if (flag->letter)
    sprintf(strchr(self->letters, 0), "%c%s", flag->letter, flag->value ? ":" : "");
  for (const char *name = flag->name; *name; name += *name == '|') {
    spelling way = {.flag = flag, .use = use};
    int length = (int)strcspn(name, "|");
    snprintf(way.name, sizeof way.name, "%.*s", length, name);
    name += length;
    for (int i = 0; i < 2; i++) {
      add_spelling(self, way);
      for (char *separator = way.name; (separator = strpbrk(separator, "-_")); separator++)
        *separator = *separator == '-' ? '_' : '-';
    }
  }
}

/* How many flags with a letter have a first name that starts so. 0 if this is already a flag's name. */
static int count_abbreviated(const parser *self, const char *start) {
  int count = 0;
  for (size_t i = 0; i < self->count; i++) {
    const spelling *way = &self->spellings[i];
    if (!strcmp(way->name, start))
      return 0;
    count += way->flag->letter && (!i || way->flag != way[-1].flag) && !strncmp(way->name, start, strlen(start));
  }
  return count;
}

static void add_abbreviations(parser *self) {
  for (size_t i = 0, declared = self->count; i < declared; i++) {
    spelling way = self->spellings[i];
    if (!way.flag->letter || (i && way.flag == self->spellings[i - 1].flag))
      continue;
    for (size_t length = strlen(way.name) - 1; length; length--) {
      way.name[length] = 0;
      if (count_abbreviated(&(parser){.spellings = self->spellings, .count = declared}, way.name) == 1)
        add_spelling(self, way);
    }
  }
}

static parser parser_create(table_use *uses, size_t count, bool operand_ends_flags, bool abbreviates) {
  parser self = {.letters = {operand_ends_flags ? '+' : '-', ':'}};
  add_flag(&self, &help_flag, NULL);
  for (size_t i = 0; i < count; i++)
    for (size_t j = 0; j < uses[i].table->count; j++)
      add_flag(&self, &uses[i].table->flags[j], &uses[i]);
  if (abbreviates)
    add_abbreviations(&self);
  self.options = allocate(self.count + 1, sizeof *self.options);
  for (size_t i = 0; i < self.count; i++)
    self.options[i] = (struct option){self.spellings[i].name, self.spellings[i].flag->value ? required_argument : 0,
                                      NULL, FIRST_LONG_CODE + (int)i};
  return self;
}

static noreturn void refuse_flag(const char *word) {
  refuse("there is no flag \"%s\"; \"plait %s --help\" lists the flags", word, command_name);
}

/* The spelling for which getopt_long has just given this code. */
static const spelling *identify(const parser *self, int code, char **argv) {
  const char *word = argv[optind - 1 - (optarg == argv[optind - 1])];
  if (code == ':')
    refuse("%s needs a value", word);
  if (code == '?')
    refuse_flag(optopt > 0 && optopt < CHAR_MAX && !strchr(self->letters, optopt) ? (char[]){'-', (char)optopt, 0}
                                                                                  : word);
  const spelling *found = self->spellings;
  if (code < FIRST_LONG_CODE) {
    while (found->flag->letter != code)
      found++;
    return found;
  }
  found += code - FIRST_LONG_CODE;
  /* Any other abbreviation would change its meaning when a flag is added. */
  if (strcspn(word + 2, "=") != strlen(found->name))
    refuse_flag(word);
  return found;
}

static bool takes_several(const flag *flag) { return flag->value && strstr(flag->value, "..."); }

static char **parse(void (*print_introduction)(void), table_use *uses, size_t count, bool operand_ends_flags,
                    bool abbreviates, int argc, char **argv) {
  static char **operands; /* lives as long as argv */
  char **operand = operands = allocate((size_t)argc + 1, sizeof *operands);
  parser parser = parser_create(uses, count, operand_ends_flags, abbreviates);
  flag last = {0};
  for (int code; (code = getopt_long(argc, argv, parser.letters, parser.options, NULL)) != -1;) {
    if (code != OPERAND) {
      const spelling *found = identify(&parser, code, argv);
      if (found->flag == &help_flag) {
        print_introduction();
        print_tables(uses, count);
        exit(0);
      }
      last = *found->flag;
      last.name = memcpy(found->use->given, found->name, LONGEST_FLAG);
      last.read(&last, optarg);
    } else if (takes_several(&last)) {
      last.read(&last, optarg);
    } else {
      *operand++ = optarg;
    }
  }
  memcpy(operand, argv + optind, (size_t)(argc - optind) * sizeof *argv);
  free(parser.spellings);
  free(parser.options);
  return operands;
}

char **read_flags(const command_line *line, int argc, char **argv) {
  table_use use = {.table = &(flag_table){"Flags", line->flags, line->flag_count}};
  return parse(line->print_introduction, &use, 1, line->operand_ends_flags, false, argc, argv);
}

char **read_flag_tables(void (*print_introduction)(void), table_use *uses, size_t count, int argc, char **argv) {
  return parse(print_introduction, uses, count, false, true, argc, argv);
}
