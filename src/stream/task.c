/* Creates tasks, connects them with edges, and starts those that were waiting when one ends. */
#include "stream/task.h"

#include "base/assert.h"
#include "base/error.h"
#include "base/process.h"

#include <plait/stream.h>
#include <stdlib.h>
#include <string.h>

plait_work *task_create(const task_ops *ops, size_t payload_bytes, size_t edge_count) {
  size_t edges_at = sizeof(plait_work) + (payload_bytes + 15) / 16 * 16;
  plait_work *task = malloc(edges_at + edge_count * sizeof(task_edge));
  if (!task)
    return NULL;
  *task = (plait_work){.ops = ops, .generation = process_generation, .blockers = 1};
  task->free_edge = (task_edge *)(void *)((char *)task + edges_at);
  completion_init(&task->completion);
  atomic_init(&task->references, 1);
  list_init(&task->dependents);
  return task;
}

static const task_ops no_ops = {0};
/* Its references are not counted. */
static plait_work done = {&no_ops, {PLAIT_OK}, .dependents = {&done.dependents, &done.dependents}};

plait_work *task_done(void) { return &done; }

plait_work *task_retain(plait_work *task) {
  if (task && task != &done)
    atomic_fetch_add_explicit(&task->references, 1, memory_order_relaxed);
  return task;
}

void task_release(plait_work *task) {
  if (!task || task == &done || atomic_fetch_sub_explicit(&task->references, 1, memory_order_acq_rel) != 1)
    return;
  if (task->ops->destroy)
    task->ops->destroy(task);
  task_release(task->origin);
  free(task->error);
  free(task);
}

static plait_work *origin_of(plait_work *task) { return task->origin ? task->origin : task; }

void task_set_origin(plait_work *task, plait_work *failed) {
  if (!task->origin && origin_of(failed) != task)
    task->origin = task_retain(origin_of(failed));
}

void task_mark_seen(plait_work *task) { origin_of(task)->is_seen = true; }

bool task_is_seen(plait_work *task) { return origin_of(task)->is_seen; }

plait_status task_report(plait_work *task, plait_status status) {
  if (unlikely(status != PLAIT_OK && status != PLAIT_PENDING)) {
    process_lock();
    task_mark_seen(task);
    process_unlock();
  }
  return status;
}

static void inherit(plait_work *task, plait_work *before) {
  plait_status status = completion_get(&before->completion);
  if (status && !task->inherited && !completion_is_set(&task->completion)) {
    task->inherited = status;
    task_set_origin(task, before);
    task->error = before->error ? strdup(before->error) : NULL;
  }
}

void task_need(plait_work *task) {
  if (atomic_load_explicit(&task->needed_since, memory_order_relaxed) != 0 || completion_is_set(&task->completion))
    return;
  atomic_store_explicit(&task->needed_since, clock_now_rounded_up(), memory_order_relaxed);
  if (task->ops->need)
    task->ops->need(task);
}

void task_hurry(plait_work *task) {
  if (task->ops->hurry && task->generation == process_generation && !completion_is_set(&task->completion))
    task->ops->hurry(task);
}

void task_wrap(plait_work *whole, plait_work *part) {
  if (completion_is_set(&part->completion)) {
    inherit(whole, part);
    return;
  }
  if (!whole->ops->hurry) /* otherwise it passes that on, once something depends on it */
    task_hurry(part);
  task_edge *edge = whole->free_edge++;
  edge->dependent = task_retain(whole);
  list_append(&part->dependents, &edge->node);
  whole->blockers++;
}

void task_depend(plait_work *task, plait_work *before) {
  if (!before)
    return;
  task_need(before);
  task_wrap(task, before);
}

/* Removes one blocker, and starts the task if that was the last. Gives true for a join that has thereby ended. */
static bool unblock(plait_work *task) {
  ASSERT(task->blockers > 0);
  if (--task->blockers > 0 || completion_is_set(&task->completion))
    return false;
  if (task->ops->start)
    task->ops->start(task);
  else
    completion_set(&task->completion, task->inherited);
  return !task->ops->start;
}

/* Unblocks the dependents of a task that has ended. It does not recurse, since a stream can be a chain of a million
 * joins. */
static void propagate_end(plait_work *first) {
  for (plait_work *ended = first; ended;) {
    plait_work *task = ended;
    ended = task->next_ended;
    if (task->watcher)
      completion_set(task->watcher, PLAIT_OK);
    for (list *edge; (edge = list_take(&task->dependents));) {
      plait_work *dependent = container_of(edge, task_edge, node)->dependent;
      inherit(dependent, task);
      if (unblock(dependent)) {
        dependent->next_ended = ended;
        ended = dependent;
        atomic_fetch_sub_explicit(&dependent->references, 1, memory_order_relaxed); /* it still has its own */
      } else {
        task_release(dependent);
      }
    }
    task_release(task);
  }
}

void task_launch(plait_work *task) {
  if (unblock(task))
    propagate_end(task);
}

void task_end(plait_work *task, plait_status status, const char *error) {
  process_lock();
  if (error) {
    free(task->error);
    task->error = strdup(error);
  }
  completion_set(&task->completion, status);
  propagate_end(task);
  process_unlock();
}

plait_status task_status(plait_work *task) {
  plait_status status = completion_get(&task->completion);
  if (status == PLAIT_PENDING && task->generation != process_generation)
    return error_set(PLAIT_ERROR_ARGUMENT, "this work belongs to the process that forked this one");
  if (status != PLAIT_OK && status != PLAIT_PENDING)
    error_write("%s", task->error ? task->error : plait_status_name(status));
  return status;
}

plait_status task_wait(plait_work *task, countdown *limit) {
  plait_status status = task_status(task);
  if (status != PLAIT_PENDING)
    return status;
  if (limit->deadline == INFINITY)
    task_need(task);
  atomic_fetch_add_explicit(&task->waiters, 1, memory_order_relaxed);
  if (task->ops->wait)
    task->ops->wait(task, limit);
  while ((status = task_status(task)) == PLAIT_PENDING && !countdown_expired(limit))
    completion_sleep(&task->completion, countdown_wake_time(limit));
  atomic_fetch_sub_explicit(&task->waiters, 1, memory_order_relaxed);
  return status;
}

plait_status task_order_stream(plait_work *task, device_stream stream) {
  task_need(task);
  if (task->ops->order_stream && task->generation == process_generation)
    return task->ops->order_stream(task, stream);
  (void)task_wait(task, COUNTDOWN_ENDLESS);
  return PLAIT_OK;
}

static plait_status no_work(const char *function) {
  return error_set(PLAIT_ERROR_ARGUMENT, "%s: work is NULL; pass the handle that an asynchronous call gave", function);
}

plait_status plait_wait(plait_work *work) {
  if (!work)
    return no_work(__func__);
  if (work == &done)
    return PLAIT_OK;
  plait_status status = task_report(work, task_wait(work, COUNTDOWN_ENDLESS));
  task_release(work);
  return status;
}

void plait_work_release(plait_work *work) { task_release(work); }

plait_status plait_work_peek(plait_work *work) {
  if (!work)
    return no_work(__func__);
  if (work->ops->poll && task_status(work) == PLAIT_PENDING)
    work->ops->poll(work);
  return task_status(work);
}

plait_status plait_work_test(plait_work *work) {
  return work ? task_report(work, plait_work_peek(work)) : no_work(__func__);
}

plait_status plait_work_wait_for(plait_work *work, double seconds) {
  if (!(seconds >= 0))
    return error_set(PLAIT_ERROR_ARGUMENT, "%s: the time is %g s; it must be 0 or more", __func__, seconds);
  countdown limit = countdown_start(seconds);
  return work ? task_report(work, task_wait(work, &limit)) : no_work(__func__);
}
