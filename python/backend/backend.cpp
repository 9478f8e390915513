// The life of a backend: its start, settings, state and end.
#include "backend.h"

#include "errors.h"
#include "join.h"
#include "types.h"

namespace plait {

Backend::Backend(const c10d::DistributedBackendOptions &options, const Backend *world)
    : c10d::Backend(options.group_rank, options.group_size),
      options_(c10::make_intrusive<Options>("plait", std::chrono::round<std::chrono::milliseconds>(options.timeout))) {
  options_->group_name = options.group_id;
  options_->global_ranks_in_group.assign(options.global_ranks_in_group.begin(), options.global_ranks_in_group.end());
  group_ = process_.adopt(world ? join_from_world(options, world->live_group().get()) : join_through_store(options));
  init();
}

Backend::~Backend() { shutdown(); }

std::shared_ptr<plait_group> Backend::live_group() const {
  TORCH_CHECK_WITH(DistBackendError, process_.is_current(),
                   "plait: a child of fork() cannot use its parent's process group");
  auto group = group_.lock();
  if (!group)
    process_.hold_thread_if_exiting();
  TORCH_CHECK_WITH(DistBackendError, group, "plait: process group \"", options_->group_name, "\" has been destroyed");
  return group;
}

// NOLINTNEXTLINE(readability-const-return-type): the signature is PyTorch's
const std::string Backend::getBackendName() const { return options_->backend; }

c10::intrusive_ptr<Backend::Options> Backend::getBackendOptions() { return options_; }

uint64_t Backend::getSequenceNumberForGroup() { return collectives_; }

c10d::ErrorType Backend::getError() {
  switch (plait_group_status(live_group().get())) {
  case PLAIT_OK:
    return c10d::ErrorType::SUCCESS;
  case PLAIT_ERROR_TIMEOUT:
    return c10d::ErrorType::TIMEOUT;
  case PLAIT_ERROR_RANK_DIED:
  case PLAIT_ERROR_RANK_LEFT:
    return c10d::ErrorType::REMOTE_ERROR;
  default:
    return c10d::ErrorType::COMM_ERROR;
  }
}

void Backend::setTimeout(std::chrono::milliseconds timeout) {
  check(plait_group_set_timeout(live_group().get(), to_seconds(timeout)));
  options_->timeout = timeout;
}

void Backend::abort() {
  if (const auto group = group_.lock(); group && process_.is_current())
    plait_group_abort(group.get(), nullptr);
}

void Backend::shutdown() { process_.leave(group_); }

} // namespace plait
