/* Chooses a request's plan and hands it to the engine. */
#include "group/request.h"

#include "engine/stream.h"

#include <stdlib.h>

static const plan *make_plan(plait_group *group, algorithm_id id, int root) {
  size_t roots = collectives[algorithms[id].collective].rooted == ROOTED_NEITHER ? 1 : (size_t)group->size;
  if (!group->plans[id] && !(group->plans[id] = calloc(roots, sizeof(plan *))))
    return NULL;
  return group->plans[id][root] =
             plan_create(algorithms[id].generate, (plan_role){group->rank, group->size, root, group->topology});
}

/* Enters the engine and completes the order. */
static inline void enter_with_plan(plait_group *group, order *order) {
  const call *call = &order->call;

  engine_enter(group->engine);
  if (order->kind != OPERATION_COLLECTIVE) {
    order->tile_bytes = group->job->overrides.tile_bytes;
    return;
  }
  size_t bytes = call->form == CALL_UNEVEN ? SIZE_MAX : call->count * dtype_bytes[call->dtype];
  const choice *choice = selection_choose(&group->selection, (collective)call->collective, bytes);
  plan **plans = group->plans[choice->algorithm];
  order->tile_bytes = choice->tile_bytes;
  order->plan = plans ? plans[call->root] : NULL;
  if (unlikely(!order->plan) && !(order->plan = make_plan(group, choice->algorithm, call->root)))
    team_run_out_of_memory(group->team);
}

plait_status request_no_memory(plait_group *group) {
  engine_enter(group->engine);
  team_run_out_of_memory(group->team);
  plait_status status = team_status(group->team);
  engine_leave(group->engine);
  return status;
}

/* Gives the layout arrays of its own at *space, with the offsets spelled out. */
static void copy_blocks(layout *layout, int size, size_t **space) {
  if (!layout->counts)
    return;
  size_t *counts = *space, *offsets = counts + size, end = 0;
  for (int block = 0; block < size; block++) {
    counts[block] = layout->counts[block];
    offsets[block] = !counts[block] ? 0 : layout->offsets ? layout->offsets[block] : end;
    end += counts[block];
  }
  layout->counts = counts;
  layout->offsets = offsets;
  *space = offsets + size;
}

operation *request_prepare(const request *request, size_t extra_bytes, void **extra) {
  int size = request->group->size;
  size_t arrays = 2 * (size_t)(!!request->order.input.counts + !!request->order.output.counts);
  operation *operation = operation_create(request->group->engine, arrays * (size_t)size * sizeof(size_t) + extra_bytes);
  if (!operation)
    return NULL;
  operation->order = request->order;
  size_t *space = (size_t *)(operation + 1);
  copy_blocks(&operation->order.input, size, &space);
  copy_blocks(&operation->order.output, size, &space);
  if (extra)
    *extra = space;
  return operation;
}

plait_status request_submit(prepared prepared, plait_work *after) {
  enter_with_plan(prepared.group, &prepared.operation->order);
  return operation_submit(prepared.group->team, prepared.operation, after);
}

static plait_status queue(const request *request, plait_work *after, plait_work **work) {
  operation *operation = request_prepare(request, 0, NULL);
  if (!operation)
    return request_no_memory(request->group);
  plait_work *handle = task_retain(operation->work);
  if (request_submit((prepared){request->group, operation}, after) || !work)
    return plait_wait(handle);
  *work = handle;
  return PLAIT_OK;
}

plait_status request_start(request *request, plait_work **work) {
  if (work)
    *work = NULL;
  if (unlikely(batch_is_open()))
    return batch_add(request, work);
  plait_status status = request_check(request);
  if (unlikely(status))
    return status;
  plait_work *after = stream_current_tail();
  if (work || after || request->order.call.form == CALL_UNEVEN) {
    status = queue(request, after, work);
    task_release(after);
    return status;
  }
  enter_with_plan(request->group, &request->order);
  return order_run(request->group->team, &request->order);
}
