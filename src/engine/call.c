/* Describes calls. */
#include "engine/call.h"

#include "base/types.h"

#include <inttypes.h>

void call_add_name(text *text, const call *call) {
  if (call->form == CALL_SPLIT)
    text_add(text, "group_split");
  else
    text_add(text, "%s%s", collectives[call->collective].name, call->form == CALL_UNEVEN ? "v" : "");
}

void call_add_description(text *text, const call *call) {
  const collective_traits *traits = &collectives[call->collective];
  call_add_name(text, call);
  if (call->collective == COLLECTIVE_BARRIER || call->form == CALL_SPLIT)
    return;
  text_add(text, " (");
  if (call->form != CALL_UNEVEN || call->counts_hash)
    text_add(text, "%" PRIu64 " ", call->count);
  text_add(text, "%s", plait_dtype_name((plait_dtype)call->dtype));
  if (call->counts_hash)
    text_add(text, " in all, %s with hash %08" PRIx32, call->form == CALL_FUSED ? "batched" : "counts",
             (uint32_t)call->counts_hash);
  if (traits->reduces)
    text_add(text, ", %s", plait_op_name(call->op));
  if (traits->reduces && op_kind(call->op) == OP_PREMUL)
    text_add(text, " by %.17g", op_factor(call->op));
  if (traits->rooted != ROOTED_NEITHER)
    text_add(text, ", root %d", call->root);
  text_add(text, ")");
}
