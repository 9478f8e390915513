/* Flags declared in a table, from which their parsing, errors and help derive. */
#ifndef PLAIT_TOOLS_FLAGS_H
#define PLAIT_TOOLS_FLAGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdnoreturn.h>

typedef struct flag flag;

/* Stores the meaning of text in flag->target, or refuses it. flag->name is the one that was typed. */
typedef void flag_reader(const flag *flag, const char *text);

struct flag {
  char letter;       /* 0 for none */
  const char *name;  /* or "name|alias|..."; a hyphen and an underscore stand for each other */
  const char *value; /* as the help shows it; NULL for none; ends in "..." if each following word is read as one */
  flag_reader *read;
  void *target;
  const char *help;
};

flag_reader read_nothing;  /* no target */
flag_reader read_refusal;  /* no target; the help is the reason */
flag_reader read_switch;   /* bool: set */
flag_reader read_text;     /* const char * */
flag_reader read_natural;  /* int: 0 or more */
flag_reader read_positive; /* int: 1 or more */
flag_reader read_size;     /* size_t, in bytes */
flag_reader read_time;     /* double, in seconds */
flag_reader read_choice;   /* int: the position of the word in flag->value, which is "first|second|..." */

/* What read_choice would store. */
int choice_of(const flag *flag, const char *text);

typedef struct list {
  size_t *items;
  size_t count;
} list;

void list_append(list *self, size_t item);
bool list_holds(const list *self, size_t item);

/* Each reads a comma list, which may end in a comma, into a list. */
flag_reader read_sizes;   /* in bytes */
flag_reader read_numbers; /* 0 or more; FIRST:LAST stands for these two and all between */

/* Gives each item of a comma list to a reader. */
void read_items(const flag *flag, const char *text, flag_reader *read_item);

noreturn void refuse_value(const flag *flag, const char *text, const char *reason);

typedef struct command_line {
  void (*print_introduction)(void); /* the help above the flags */
  const flag *flags;
  size_t flag_count;
  bool operand_ends_flags; /* otherwise flags and operands may mix */
} command_line;

/* Reads the flags and returns the operands, which end in NULL. Exits after --help or a bad flag. */
char **read_flags(const command_line *line, int argc, char **argv);

/* Flags that the help lists under one title. */
typedef struct flag_table {
  const char *title;
  const flag *flags;
  size_t count;
} flag_table;

enum { LONGEST_FLAG = 40 };

typedef struct table_use {
  const flag_table *table;
  char given[LONGEST_FLAG]; /* the name of the last of its flags on the command line; "" for none */
} table_use;

/* As read_flags, for flags from several tables that may mix with the operands. As in nccl-tests, the first
 * name of a flag with a letter may be cut short, as long as no other such name starts the same. */
char **read_flag_tables(void (*print_introduction)(void), table_use *uses, size_t count, int argc, char **argv);

#endif
