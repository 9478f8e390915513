/* The first asynchronous call that fails on a group stands for the failure. The later ones name it as their origin. */
#include "group/late_failure.h"

#include "base/process.h"
#include "group/failure.h"
#include "stream/task.h"

/* The list is walked only when it has doubled, since thousands of groups may fail at once. */
static void forget_seen(group_set *set) {
  if (set->failures_until_walk-- > 0)
    return;
  set->failures_until_walk = 0;
  for (plait_work **link = &set->late_failures; *link;) {
    plait_work *first = *link;
    if (task_is_seen(first)) {
      *link = first->older_failure;
      task_release(first);
    } else {
      link = &first->older_failure;
      set->failures_until_walk++;
    }
  }
}

void late_failure_note(plait_group *group, plait_work *work) {
  group_set *set = group->set;
  process_lock();
  if (group->failure.first_late) {
    task_set_origin(work, group->failure.first_late);
  } else {
    forget_seen(set);
    work->older_failure = set->late_failures;
    set->late_failures = task_retain(work);
    group->failure.first_late = task_retain(work);
  }
  if (group->failure.is_acknowledged)
    task_mark_seen(work);
  process_unlock();
}

void late_failure_acknowledge(plait_group *group) {
  process_lock();
  group->failure.is_acknowledged = true;
  if (group->failure.first_late)
    task_mark_seen(group->failure.first_late);
  process_unlock();
}

plait_status late_failure_report(plait_group *group) {
  if (group->failure.status)
    late_failure_acknowledge(group);
  return group_status(group);
}

plait_status late_failures_close(group_set *set) {
  plait_status status = PLAIT_OK;
  process_lock();
  for (plait_work *first; (first = set->late_failures); task_release(first)) {
    set->late_failures = first->older_failure;
    if (!task_is_seen(first) && completion_is_set(&first->completion)) {
      status = task_status(first);
      error_write("a call failed after it had returned, and nothing has reported that: %s", plait_last_error());
    }
  }
  process_unlock();
  return status;
}
