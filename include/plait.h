/* plait: collective communication for distributed training and inference. This header includes the whole API.
 *
 * Conventions
 *  - A function that can fail returns a plait_status, and plait_last_error() then says why.
 *  - Counts and offsets are in elements of the call's type. Ranks are numbered within the group that is passed.
 *  - Texts, arrays and structs that are passed are read during the call and not kept, unless the function says so.
 *  - A struct that starts with struct_size must start from its INIT macro. That lets later versions add fields.
 *    docs/compatibility.md says what stays the same between releases.
 *  - Every function may be called from any thread. Collectives on one group match in the order in which they were
 *    made, so threads that share a group must agree on that order.
 *  - The library never aborts, prints only what PLAIT_LOG asks for, and installs no signal handler. It creates no files
 * but PLAIT_TRACE's and those of the checkpoints that it is asked to save.
 *  - A child of fork() inherits no groups: calls on them fail there, and destroying them does nothing. */
#ifndef PLAIT_H
#define PLAIT_H

#include <plait/checkpoint.h>
#include <plait/collective.h>
#include <plait/counters.h>
#include <plait/device.h>
#include <plait/embedding.h>
#include <plait/group.h>
#include <plait/info.h>
#include <plait/inquiry.h>
#include <plait/memory.h>
#include <plait/mesh.h>
#include <plait/recovery.h>
#include <plait/status.h>
#include <plait/stream.h>
#include <plait/table.h>
#include <plait/tuning.h>
#include <plait/types.h>
#include <plait/waiting.h>

#endif
