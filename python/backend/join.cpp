// Makes the plait group behind a process group.
#include "join.h"

#include "errors.h"
#include "types.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <algorithm>

namespace plait {
namespace {

// The context of a plait_store. An exception cannot pass through C, so it waits here.
struct StoreContext {
  c10d::Store &store;
  std::exception_ptr error;
};

template <class Request> plait_status ask_store(void *opaque, Request request) {
  auto &context = *static_cast<StoreContext *>(opaque);
  try {
    return request(context.store);
  } catch (...) {
    context.error = std::current_exception();
    return PLAIT_ERROR_SYSTEM;
  }
}

plait_status store_set(void *context, const char *key, const void *value, size_t length) {
  return ask_store(context, [&](c10d::Store &store) {
    const auto *bytes = static_cast<const uint8_t *>(value);
    store.set(key, std::vector<uint8_t>(bytes, bytes + length));
    return PLAIT_OK;
  });
}

plait_status store_get(void *context, const char *key, void *value, size_t capacity, size_t *length) {
  return ask_store(context, [&](c10d::Store &store) {
    if (!store.check({key}))
      return PLAIT_PENDING;
    const std::vector<uint8_t> bytes = store.get(key);
    *length = bytes.size();
    std::copy_n(bytes.begin(), std::min(capacity, bytes.size()), static_cast<uint8_t *>(value));
    return PLAIT_OK;
  });
}

// Where a store over TCP is served, which tells plait the interface to use; "" for any other store.
std::string place_of(c10::intrusive_ptr<c10d::Store> store) {
  while (auto *prefixed = dynamic_cast<c10d::PrefixStore *>(store.get()))
    store = prefixed->getUnderlyingStore();
  const auto *tcp = dynamic_cast<const c10d::TCPStore *>(store.get());
  return tcp && !tcp->getHost().empty() ? "tcp:" + tcp->getHost() + ":" + std::to_string(tcp->getPort()) : "";
}

} // namespace

plait_group *join_through_store(const c10d::DistributedBackendOptions &group) {
  StoreContext context{*group.store, nullptr};
  const plait_store store{&context, store_set, store_get};
  const std::string place = place_of(group.store);
  plait_options options = PLAIT_OPTIONS_INIT;
  options.rendezvous = place.empty() ? nullptr : place.c_str();
  options.rank = group.group_rank;
  options.size = group.group_size;
  options.store = &store;
  options.name = group.global_ranks_in_group.empty() ? nullptr : group.group_id.c_str();
  options.timeout = to_seconds(group.timeout);
  options.interrupted = signal_handler_raised;

  plait_group *joined = nullptr;
  const plait_status status = plait_init(&options, &joined);
  if (status == PLAIT_ERROR_SYSTEM && context.error)
    std::rethrow_exception(context.error);
  check(status);
  return joined;
}

plait_group *join_from_world(const c10d::DistributedBackendOptions &group, plait_group *world) {
  const std::vector<int> ranks(group.global_ranks_in_group.begin(), group.global_ranks_in_group.end());
  plait_group_options options = PLAIT_GROUP_OPTIONS_INIT;
  options.name = group.group_id.c_str();
  options.timeout = to_seconds(group.timeout);

  plait_group *joined = nullptr;
  check(plait_group_from_ranks(world, ranks.data(), group.group_size, &options, &joined));
  return joined;
}

} // namespace plait
