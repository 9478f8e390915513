/* Flags declared in a table, from which their parsing, errors and help derive. */
#ifndef PLAIT_TOOLS_FLAGS_H
#define PLAIT_TOOLS_FLAGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdnoreturn.h>

typedef struct flag flag;

/* Stores the meaning of text in flag->target, or refuses it. */
typedef void flag_reader(const flag *flag, const char *text);

struct flag {
  char letter;       /* 0 for none */
  const char *name;  /* a hyphen and an underscore in it stand for each other */
  const char *value; /* as the help shows it; NULL if the flag takes none */
  flag_reader *read;
  void *target;
  const char *help;
};

flag_reader read_switch;   /* bool: set */
flag_reader read_text;     /* const char * */
flag_reader read_natural;  /* int: 0 or more */
flag_reader read_positive; /* int: 1 or more */
flag_reader read_size;     /* size_t, in bytes */
flag_reader read_time;     /* double, in seconds */
flag_reader read_choice;   /* int: the position of the word in flag->value, which is "first|second|..." */

noreturn void refuse_value(const flag *flag, const char *text, const char *reason);

typedef struct command_line {
  void (*print_introduction)(void); /* the help above the flags */
  const flag *flags;
  size_t flag_count;
  bool operand_ends_flags; /* otherwise flags and operands may mix */
} command_line;

/* Reads the flags and returns the operands, which end in NULL. Exits after --help or a bad flag. */
char **read_flags(const command_line *line, int argc, char **argv);

#endif
