// Owns the process's groups and completion callbacks, so that all have ended before the interpreter does.
#include "process.h"

#include "ctrl_c.h"
#include "linger.h"

#include <c10/util/Exception.h>
#include <pthread.h>
#include <pybind11/pybind11.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <optional>

namespace plait {
namespace {

thread_local bool in_callback = false;

} // namespace

bool on_main_thread() { return syscall(SYS_gettid) == getpid(); }

Process &Process::current() {
  // Never freed: plait's threads may outlive static destructors.
  static Process *process = [] {
    pthread_atfork(nullptr, nullptr, [] { process = new Process; });
    return new Process;
  }();
  return *process;
}

// Calls that were cancelled or have failed are judged by PendingCalls. That leaves a trace that could not be written.
void Process::destroy(plait_group *group) {
  SharedLinger::apply_to(group);
  const plait_status status = plait_group_destroy(group);
  if (status == PLAIT_ERROR_SYSTEM || status == PLAIT_ERROR_RESOURCE) {
    const std::lock_guard lock(mutex_);
    error_at_exit_ = plait_last_error();
  }
}

std::weak_ptr<plait_group> Process::adopt(plait_group *group, std::shared_ptr<PendingCalls> pending) {
  const std::shared_ptr<plait_group> owner(group, [this](plait_group *unused) { destroy(unused); });
  const std::lock_guard lock(mutex_);
  groups_.emplace(owner, std::move(pending));
  return owner;
}

bool Process::has_groups() {
  const std::lock_guard lock(mutex_);
  return !groups_.empty();
}

void Process::abort_awaited_groups(const char *reason) {
  const std::lock_guard lock(mutex_);
  for (const auto &[group, pending] : groups_)
    if (pending->has_unfinished_calls()) {
      pending->acknowledge();
      (void)plait_group_abort(group.get(), reason);
      pending->dependents().abort(reason);
    }
}

void Process::leave(const std::weak_ptr<plait_group> &group) {
  const SharedLinger with_its_embeddings;
  if (!is_current() || group.expired())
    return;
  // Python may be dropping a backend, and the callbacks of its last calls need the GIL.
  std::optional<pybind11::gil_scoped_release> without_gil;
  if (PyGILState_Check())
    without_gil.emplace();
  auto owner = group.lock();
  if (!owner)
    return;
  std::unique_lock lock(mutex_);
  auto entry = groups_.extract(owner);
  lock.unlock();
  const auto pending = entry ? entry.mapped() : nullptr;
  if (pending)
    pending->dependents().end();
  entry = {};
  if (owner.use_count() > 1)
    (void)plait_group_abort(owner.get(), "the group was destroyed during a call");
  owner.reset();
  if (pending && !pending->unreported_failure().empty()) {
    lock.lock();
    failed_.push_back(pending);
  }
}

void Process::run_callback(void *argument, plait_status status) {
  in_callback = true;
  auto *callback = static_cast<Callback *>(argument);
  (*callback)(status);
  // Dropping the callback's tensors may take the GIL, so it counts as running until then.
  delete callback;
  in_callback = false;
  current().count_callbacks(-1);
}

void Process::count_callbacks(int change) {
  const std::lock_guard lock(mutex_);
  callbacks_ += change;
  callbacks_changed_.notify_all();
}

void Process::prepare_to_exit() {
  exiting_ = true;
  const SharedLinger for_all_groups;
  std::unique_lock lock(mutex_);
  while (!groups_.empty()) {
    const std::weak_ptr<plait_group> group = groups_.begin()->first;
    lock.unlock();
    leave(group);
    lock.lock();
  }
  callbacks_changed_.wait(lock, [this] { return callbacks_ == 0; });
  const auto failed = std::exchange(failed_, {});
  const std::string error = std::exchange(error_at_exit_, {});
  lock.unlock();
  stop_listening_for_ctrl_c();
  for (const auto &pending : failed)
    pending->throw_unreported_failure();
  TORCH_CHECK_WITH(DistBackendError, error.empty(), "plait: ", error);
}

void Process::hold_thread_if_exiting() const {
  while (exiting_ && !in_callback && !on_main_thread() && !PyGILState_Check())
    pause();
}

} // namespace plait
