/* Whose script a command line comes from, which decides the form of the table. */
#ifndef PLAIT_TOOLS_DIALECT_H
#define PLAIT_TOOLS_DIALECT_H

#include <stdbool.h>

typedef struct dialect {
  enum { DIALECT_PLAIT, DIALECT_NCCL_TESTS, DIALECT_PARAM } tool;
  const char *program; /* that tool's, without its folder; NULL if none was named */
  const char *mode;    /* the name of a mode or a collective; NULL if the flags choose */
} dialect;

/* Whether this names a program of nccl-tests or PARAM, such as build/all_reduce_perf or comms.py. */
bool is_foreign_program(const char *path);

/* operand is the command line's first, or NULL. */
dialect dialect_of(const char *operand, char **argv);

#endif
