/* The symbols that stand for a tile's data in the checker, and what steps make of them. */
#ifndef PLAIT_TESTS_PLAN_CHECK_SYMBOL_H
#define PLAIT_TESTS_PLAN_CHECK_SYMBOL_H

#include "check_job.h"

typedef enum stage { STAGE_UNWRITTEN, STAGE_INPUT, STAGE_PARTIAL, STAGE_FINISHED } stage;

/* Data from the ranks that stand from first to last in topology.ranks, which always form a node of the promised tree.
 */
typedef struct symbol {
  stage stage;
  int first, last;
  int block; /* its identity */
} symbol;

static inline bool same_symbol(symbol a, symbol b) {
  return a.stage == b.stage && a.first == b.first && a.last == b.last && a.block == b.block;
}

/* What an input block holds at the start. */
symbol input_symbol(const job *job, int rank, int block);

/* Turns the symbols of a step's sources into its result, which replaces the first of them. Packed blocks stay as they
 * are. */
bool apply_step(const job *job, position at, symbol *sources);

/* Whether an output block ends with what the collective defines. */
bool check_output(const job *job, position writer, int block, symbol found);

#endif
