// Makes the plait group behind a process group.
#ifndef PLAIT_BACKEND_JOIN_H
#define PLAIT_BACKEND_JOIN_H

#include <plait.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

namespace plait {

// Starts a job of its own, whose ranks meet through the group's store.
plait_group *join_through_store(const c10d::DistributedBackendOptions &group);

// Takes the members from world, which is the default group. Nothing is sent and nobody waits.
plait_group *join_from_world(const c10d::DistributedBackendOptions &group, plait_group *world);

} // namespace plait

#endif
