/* Connects the layers. A lower layer knows nothing of those above it, so whatever it has to report comes through here.
 */
#include "api/job.h"
#include "coll/strides.h"
#include "group/failure.h"
#include "group/history.h"
#include "group/prior_cause.h"
#include "group/revocation.h"
#include "p2p/message.h"

static job *job_of_peer(const peer *peer) { return peer->mux->context; }

static channel *open_channel(peer *from, uint64_t group) {
  member_state *member = member_open(&job_of_peer(from)->groups, from, group);
  return member ? &member->channel : NULL;
}

static void on_frame(channel *channel, rx_entry *entry) {
  member_state *member = member_of(channel);
  frame_kind kind = (frame_kind)entry->received.frame.kind;
  if (!member->group && !channel->discards) /* it is delivered again once this rank has made the group */
    list_append(&channel->rx_queue, &entry->node);
  else if (kind == FRAME_IPC_OFFER)
    device_on_ipc_offer(member, entry);
  else if (kind == FRAME_IPC_PROGRESS)
    device_on_ipc_progress(member, entry);
  else if (kind == FRAME_STRIDES)
    strides_on_offer(member, entry);
  else if (!channel->discards && (kind == FRAME_EAGER || kind == FRAME_RTS))
    p2p_on_frame(member, entry);
  else
    p2p_release(channel->peer, entry);
}

/* Each function checks the message's body. */
static void on_control(peer *from, const control_header *message) {
  job *job = job_of_peer(from);
  switch (message->kind) {
  case CONTROL_REVOCATION:
    revocation_receive(&job->groups, from, message);
    break;
  case CONTROL_HISTORY:
    history_receive(&job->groups, from, message);
    break;
  case CONTROL_PRIOR_CAUSE:
    prior_cause_receive(&job->groups, from, message);
    break;
  case CONTROL_STRIDES_REFUSED:
    strides_on_refusal(job->groups.worker, message);
    break;
  case CONTROL_DEVICE:
    device_on_control(&job->device, from, message);
    break;
  case CONTROL_AGREEMENT:
  case CONTROL_LAST_VOTE:
  case CONTROL_FORGET_VOTE:
  case CONTROL_DEATH_REPORT:
    fault_on_control(&job->fault, from, message);
    break;
  case CONTROL_STATUS_REQUEST:
  case CONTROL_STATUS_REPLY:
  case CONTROL_WAIT_QUESTION:
  case CONTROL_WAIT_ANSWER:
    diagnostics_on_control(&job->diagnostics, from, message);
    break;
  default:
    break;
  }
}

static void on_monitor_closed(peer *peer) { fault_on_monitor_closed(&job_of_peer(peer)->fault, peer); }

/* If the launcher has already reported the peer's death, errors can say so, and not just that it is unreachable. */
static void on_peer_gone(peer *peer) {
  job *job = job_of_peer(peer);
  if (peer->death_monitor != peer->endpoint)
    fault_read_launcher(&job->fault);
  group_set_note_lost_peer(&job->groups, peer);
}

static void on_fatal_error(mux *mux) { group_set_fail_all(&((job *)mux->context)->groups); }

const mux_hooks job_mux_hooks = {open_channel, on_frame, on_control, on_monitor_closed, on_peer_gone, on_fatal_error};

static double check_timeouts(void *context, double now) {
  return diagnostics_check(&((job *)context)->diagnostics, now);
}

static double run_timers(void *context) {
  job *job = context;
  double due = fault_run_timers(&job->fault);
  return earlier(due, diagnostics_run_timers(&job->diagnostics));
}

const worker_hooks job_worker_hooks = {check_timeouts, run_timers};

static void on_created(plait_group *group) { recovery_catch_up(&job_of(group)->fault, group); }

static void on_stopped(plait_group *group) {
  p2p_stop(group);
  device_stop(group);
}

const group_hooks job_group_hooks = {on_created, recovery_notify, on_stopped, recovery_close,
                                     departure_on_member_removed};
