/* What all ranks must agree on about a collective, and its words in errors. */
#ifndef PLAIT_ENGINE_CALL_H
#define PLAIT_ENGINE_CALL_H

#include "base/hash.h"
#include "base/text.h"
#include "plan/plan.h"

#include <plait/types.h>

typedef enum call_form { CALL_EVEN, CALL_UNEVEN, CALL_FUSED, CALL_SPLIT } call_form;

enum { SHOWN_COUNTS = 4 };

typedef struct call {
  uint64_t count; /* as the user passed it. Uneven: the sum of the counts if all ranks know them, otherwise 0 */
  plait_op op;
  uint64_t counts_hash;                /* of the uneven or fused counts that all ranks know */
  uint32_t first_counts[SHOWN_COUNTS]; /* for errors: each plus 1, or 0 beyond the last */
  int32_t root;
  uint8_t collective, dtype, form, unused;
} call;

/* A group's chain is a hash of all its calls so far, and every frame carries it. So any frame reveals any earlier
 * disagreement, and a barrier proves that there has been none. */
static inline uint64_t call_chain(uint64_t chain, const call *call) {
  uint64_t kind = (uint64_t)call->root << 24 | (uint64_t)call->form << 16 | (uint64_t)call->dtype << 8;
  return hash_add(chain, call->count * 0xa0761d6478bd642fU + (call->op ^ call->op >> 32) * 0xe7037ed1a0b428dbU +
                             (kind | call->collective) * 0x8ebc6af09c88c6e3U + call->counts_hash);
}

/* Notes the index-th of the counts. */
void call_add_count(call *call, size_t index, size_t count);

/* "allreduce" */
void call_add_name(text *text, const call *call);

/* "allreduce (1000 float32, sum)" */
void call_add_description(text *text, const call *call);

#endif
