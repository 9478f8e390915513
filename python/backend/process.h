// Owns the process's groups and completion callbacks, so that all have ended before the interpreter does.
#ifndef PLAIT_BACKEND_PROCESS_H
#define PLAIT_BACKEND_PROCESS_H

#include "pending_calls.h"

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

namespace plait {

// A backend's reference to its group. One thread may replace it while another aborts the group.
class GroupReference {
public:
  GroupReference &operator=(std::weak_ptr<plait_group> group) {
    const std::lock_guard guard(mutex_);
    group_ = std::move(group);
    is_set_ = true;
    return *this;
  }

  // Null if there has been no group yet, or if it has been destroyed.
  std::shared_ptr<plait_group> lock() const {
    const std::lock_guard guard(mutex_);
    return group_.lock();
  }

  operator std::weak_ptr<plait_group>() const { return lock(); }
  bool is_set() const { return is_set_; }

private:
  mutable std::mutex mutex_;
  std::weak_ptr<plait_group> group_;
  std::atomic<bool> is_set_ = false;
};

class Process {
public:
  using Callback = std::function<void(plait_status)>;

  // A child of fork() gets a new one, and so neither uses nor ends what it has inherited.
  static Process &current();
  bool is_current() const { return this == &current(); }

  // A call locks the result for its duration, so that no other thread frees the group under it.
  std::weak_ptr<plait_group> adopt(plait_group *group, std::shared_ptr<PendingCalls> pending);
  bool has_groups();

  // Destroys the group unless that is done. Calls that are blocked on it fail.
  void leave(const std::weak_ptr<plait_group> &group);

  // Aborts the groups that have unfinished calls in their PendingCalls.
  void abort_awaited_groups(const char *reason);

  // Calls queue(target, function, argument), such as plait_work_on_completion or plait_stream_call, with a function
  // that runs callback. The callback must not throw.
  template <class Queue, class Target> plait_status add_callback(Queue queue, Target *target, Callback callback) {
    auto *argument = new Callback(std::move(callback));
    count_callbacks(1);
    const plait_status status = queue(target, run_callback, argument);
    if (status != PLAIT_OK) {
      delete argument;
      count_callbacks(-1);
    }
    return status;
  }

  // Leaves every group and waits for the callbacks, which may need the GIL. Throws a failure that has not been reported
  // yet.
  void prepare_to_exit();

  // A daemon thread that wakes from a cancelled call and asks a dying interpreter for the GIL aborts the process.
  // This blocks such a thread forever, and returns on any other.
  void hold_thread_if_exiting() const;

private:
  void destroy(plait_group *group);
  static void run_callback(void *argument, plait_status status);
  void count_callbacks(int change);

  std::mutex mutex_;
  std::condition_variable callbacks_changed_;
  std::map<std::shared_ptr<plait_group>, std::shared_ptr<PendingCalls>> groups_;
  std::vector<std::shared_ptr<PendingCalls>> failed_; // of the groups that were left with an unreported failure
  std::string error_at_exit_;
  int callbacks_ = 0;
  std::atomic<bool> exiting_ = false;
};

bool on_main_thread();

} // namespace plait

#endif
