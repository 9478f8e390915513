/* Makes private groups, and runs calls on them. */
#include "api/private_group.h"

#include "api/request.h"
#include "api/subgroup.h"
#include "coll/collective.h"
#include "group/failure.h"

#include <stdlib.h>

/* Its identity is that of a shrink with the number 0, which none has. */
plait_status private_group_create(plait_group *parent, double timeout, plait_group **group) {
  int *ranks = calloc((size_t)parent->size, sizeof *ranks);
  if (!ranks)
    return error_no_memory();
  for (int rank = 0; rank < parent->size; rank++)
    ranks[rank] = rank;
  text label = {0};
  text_add(&label, "%.200s, growing", parent->name);
  plait_group_options options = PLAIT_GROUP_OPTIONS_INIT;
  options.timeout = timeout;
  options.label = label.chars;
  plait_status status =
      subgroup_create(parent, ranks, parent->size, &options, subgroup_shrink_identity(parent, 0), false, group);
  free(ranks);
  return status;
}

plait_status private_group_attach(plait_group *parent, plait_group *group) {
  worker_lock(parent->worker);
  bool is_free = !parent->handle->attached && !parent->handle->is_closing;
  group->handle->is_private = true;
  if (is_free)
    parent->handle->attached = group;
  worker_unlock(parent->worker);
  return is_free ? PLAIT_OK : error_set(PLAIT_ERROR_ARGUMENT, "another thread is growing it, or destroying it");
}

void private_group_detach(plait_group *parent) {
  worker_lock(parent->worker);
  parent->handle->attached = NULL;
  worker_unlock(parent->worker);
}

void private_group_give_up(plait_group *group, plait_status status) {
  worker_lock(group->worker);
  group_abort(group, status, "has given up", plait_last_error());
  worker_unlock(group->worker);
}

void private_group_leave(plait_group *group, plait_status status, plait_status (*leave)(plait_group *)) {
  text cause = {0};
  text_add(&cause, "%s", plait_last_error());
  if (status)
    private_group_give_up(group, status);
  (void)leave(group);
  error_write("%s", cause.chars);
}

static plait_status run_collective(plait_group *group, collective kind, size_t bytes, int root, buffer_layout input,
                                   buffer_layout output) {
  call_request request = {group, PLAIT_U8, {.call = {bytes, .collective = kind, .root = root}, input, output}};
  plait_status status = request_check(&request);
  if (status)
    return status;
  worker_lock(group->worker);
  return coll_run(group, &request.args);
}

plait_status private_group_allgather(plait_group *group, const void *own, size_t bytes, void *all) {
  return run_collective(group, COLLECTIVE_ALLGATHER, bytes, 0, layout_whole(own, bytes),
                        layout_even(all, bytes, group));
}

plait_status private_group_broadcast(plait_group *group, void *buffer, size_t bytes, int root) {
  return run_collective(group, COLLECTIVE_BROADCAST, bytes, root, layout_whole(buffer, bytes),
                        layout_whole(buffer, bytes));
}

plait_status private_group_barrier(plait_group *group) {
  return run_collective(group, COLLECTIVE_BARRIER, 0, 0, layout_whole(NULL, 0), layout_whole(NULL, 0));
}
