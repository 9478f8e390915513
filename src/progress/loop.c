/* One pass of the poll loop, and standing by while another thread runs it. */
#include "progress/loop.h"

#include "base/error.h"
#include "base/process.h"

#define SPIN_SECONDS 50e-6
#define OFFER_INTERVAL 100e-6
#define STAND_BY_YIELD_SECONDS 100e-6
/* Longer than the kernel's tick, since an earlier timer would have to be programmed, which is slow. */
#define LONGEST_FUTEX_SLEEP 10e-3

enum { NAP_NANOSECONDS = 100000 };
enum { PASSES_PER_CLOCK_READ = 32, MAX_YIELDS_FOR_LOCK_WAITERS = 64, WAITS_PER_SHARING_CHECK = 32 };

static void run_posted(worker *self) {
  for (;;) {
    process_lock();
    list *node = list_take(&self->posted);
    atomic_store_explicit(&self->has_posted, node != NULL, memory_order_relaxed);
    process_unlock();
    if (!node)
      return;
    posted_function *function = container_of(node, posted_function, node);
    function->run(function);
  }
}

bool worker_poll(worker *self, poll_scope scope) {
  bool progressed = mux_poll(&self->mux, scope);
  if (!unlikely(atomic_load_explicit(&self->has_posted, memory_order_relaxed)))
    return progressed;
  run_posted(self);
  return true;
}

/* The network costs system calls, so a spinning loop skips it while all active calls are within this host. */
static poll_scope scope_while_spinning(const worker *self) {
  bool only_local_calls = self->scheduler.active_calls > 0 && self->scheduler.network_calls == 0;
  return self->mux.interface && only_local_calls && !mux_network_needs_poll(&self->mux) ? POLL_LOCAL : POLL_ALL;
}

/* Ranks that outnumber the CPUs do not compete for them if enough of them sleep, such as those outside a subslice. So a
 * thread that has kept its CPU through many waits spins again, until one of its spins lasts too long. */
void worker_note_wait_without_spin(worker *self) {
  cpu_sharing *sharing = &self->sharing;
  sharing->has_cpu_alone = false;
  if (++sharing->waits % WAITS_PER_SHARING_CHECK)
    return;
  long switches = thread_switches();
  sharing->has_cpu_alone = switches == sharing->switches;
  sharing->switches = switches;
}

/* Notes a reading of the clock, and decides whether the loop spins or yields. False: the loop ends. It does not need
 * the lock. */
static bool note_time(poll_loop *loop, bool shares_cpu, double now) {
  if (loop->idle_since == 0)
    loop->deadline = earlier(loop->deadline, now + loop->longest);
  if (loop->idle_since == 0 || loop->progressed)
    loop->idle_since = now;
  loop->timed_out_idle = !loop->progressed && now - loop->idle_since >= loop->idle_limit;
  loop->progressed = false;
  loop->yields = shares_cpu || now - loop->idle_since > SPIN_SECONDS;
  return !loop->timed_out_idle && now < loop->deadline;
}

/* Lets the threads that wait for the lock have it. */
static void pass_lock_on(worker *self) {
  mux_wake_peers(&self->mux);
  worker_unlock_only(self);
  for (int i = 0; i < MAX_YIELDS_FOR_LOCK_WAITERS && worker_has_lock_waiters(self); i++)
    sched_yield();
  worker_lock(self);
}

static void yield_cpu(worker *self) {
  worker_unlock_only(self);
  double before = clock_now();
  sched_yield();
  double after = clock_now();
  worker_lock(self);
  yield_history_add(&self->yields, before, after);
  if (self->options.crowded)
    worker_note_wait_without_spin(self);
}

/* If all calls wait for one peer that can wake a futex, sleeps on that. This takes one wake-up, where sleeping by way
 * of the worker's thread takes three. The other peers cannot end the sleep, so it is short. */
static bool sleep_on_peer(poll_loop *loop, worker *self) {
  peer *awaited = mux_only_awaited_peer(&self->mux);
  if (!awaited || !awaited->endpoint->ops->arm_futex)
    return false;
  double now = clock_now(), due = worker_check_timeouts(self, now);
  endpoint *endpoint = awaited->endpoint;
  if (loop->idle_since == 0 || loop->progressed)
    note_time(loop, true, now);
  peer_arm_futex(awaited);
  if (worker_poll(self, POLL_LOCAL) || mux_only_awaited_peer(&self->mux) != awaited) {
    endpoint->ops->disarm(endpoint);
    return true;
  }
  self->slept_on = endpoint;
  worker_unlock_only(self);
  endpoint->ops->futex_wait(endpoint, earlier(earlier(due, loop->deadline), now + LONGEST_FUTEX_SLEEP));
  worker_lock(self);
  loop->progressed |= worker_poll(self, POLL_LOCAL);
  return true;
}

/* False: the loop must end, so that the worker's thread can sleep until any peer wakes it. */
static bool give_up_cpu(poll_loop *loop, worker *self, bool progressed) {
  /* Normal calls that are held off for an urgent one rule out sleeping, and its peer may need this very CPU. */
  if (!yield_is_paused(&self->yields) || (self->scheduler.hold_off > 0 && scheduler_has_ready(&self->scheduler)))
    yield_cpu(self);
  else if (!progressed)
    return loop->is_callers && sleep_on_peer(loop, self);
  return true;
}

/* A thread that is about to make or finish a high-priority call may be waiting for this CPU, and Linux would let a
 * large call keep it for a whole time slice. So once a job has made such calls, its large normal ones yield often. */
static void offer_cpu_to_urgent_callers(poll_loop *loop, worker *self) {
  const scheduler *scheduler = &self->scheduler;
  if (scheduler->bulk_calls == 0 || scheduler->urgent_calls > 0 || clock_now() < loop->next_offer ||
      yield_is_paused(&self->yields))
    return;
  mux_wake_peers(&self->mux);
  yield_cpu(self);
  loop->next_offer = clock_now() + OFFER_INTERVAL;
}

bool poll_loop_finish_pass(poll_loop *loop, worker *self, bool ran_a_call, bool may_yield) {
  bool progressed = worker_poll(self, loop->yields ? POLL_ALL : scope_while_spinning(self)) || ran_a_call;
  loop->progressed |= progressed;
  /* Waking the peers takes a memory fence, which would delay a call that is ready to run. */
  if (!scheduler_can_run(&self->scheduler))
    mux_wake_peers(&self->mux);
  bool yield = loop->yields && !scheduler_can_run(&self->scheduler) && (!progressed || ran_a_call) &&
               (may_yield || yield_is_paused(&self->yields));
  if (progressed)
    loop->yields = worker_shares_cpu(self);
  if (unlikely(worker_has_lock_waiters(self))) {
    pass_lock_on(self);
  } else if (unlikely(yield) && !give_up_cpu(loop, self, progressed)) {
    loop->timed_out_idle = true;
    return false;
  } else if (unlikely(self->scheduler.urgent_wakeups > 0) && ran_a_call) {
    offer_cpu_to_urgent_callers(loop, self);
  }
  if (++loop->passes % PASSES_PER_CLOCK_READ && !(yield && !progressed))
    return true;
  double now = clock_now();
  scheduler_note_time(&self->scheduler, now);
  mux_wake_peers(&self->mux);
  worker_check_timeouts(self, now);
  return note_time(loop, worker_shares_cpu(self), now);
}

/* A thread that yields to an urgent caller soon changes to short naps, since the two may share a CPU. If it went on
 * yielding, it would still get its share of that CPU. If it slept, the urgent caller would have to wake it on the way
 * out, and could lose the CPU to it before returning. */
bool poll_loop_stand_by(poll_loop *loop, worker *self, completion *completion, bool yields_to_urgent) {
  bool goes_on = true, shares_cpu = worker_shares_cpu(self);
  double naps_from = yield_is_paused(&self->yields) ? 0
                     : yields_to_urgent             ? clock_now() + STAND_BY_YIELD_SECONDS
                                                    : INFINITY;
  mux_wake_peers(&self->mux);
  worker_unlock_only(self);
  for (double now = 0; goes_on && !completion_is_set(completion) &&
                       atomic_load_explicit(&self->polling_caller, memory_order_relaxed);) {
    if (now < naps_from)
      sched_yield();
    else
      nanosleep(&(struct timespec){0, NAP_NANOSECONDS}, NULL);
    loop->progressed |= yields_to_urgent;
    goes_on = note_time(loop, shares_cpu, now = clock_now());
  }
  worker_lock(self);
  return goes_on;
}
