/* Searches in two phases. The first goes up through the sizes and picks a candidate for each. The second times every
 * candidate against the default many times, spread over the whole phase. That is needed because the best of many noisy
 * timings looks better than it is, and because a machine can be slow for seconds at a time. */
#include "tune/search.h"

#include "bench/percentiles.h"
#include "cli/cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { SMALLEST = 16, EVERY_POWER_FROM = 256, LARGEST = 16 << 20, OPEN_END_FROM = 1 << 20 };
enum { LEAST_TILE = 8 << 10, MOST_TILE = 256 << 10, MOST_CONFIGS = 16, MOST_CALLS = 400 };
enum { SELECTION_ROUNDS = 5, TIMINGS_PER_CASE = 120, LEAST_RETIMINGS = 7, MOST_RETIMINGS = 21 };

/* A gain is the default's time over another configuration's. The median gain must reach PROMISING to become the
 * candidate, and MARGIN to enter the table. In both cases three gains in four must reach CLEAR. FIRST_PHASE is that
 * phase's share of the time.
 */
static const double MARGIN = 1.10, CLEAR = 1.03, PROMISING = 1.06, FIRST_PHASE = 0.6;

typedef struct entry {
  timed_case tested;
  size_t least, most;        /* the sizes that it stands for */
  const struct entry *below; /* the same collective's previous size */
  double cost;               /* of its first phase; 0 if it was left out */
  int calls;                 /* in one timing */
  config usual, candidate;   /* candidate.algorithm is NULL if there is none */
  double gains[MOST_RETIMINGS];
  size_t retimings;
} entry;

typedef struct shortlist {
  config configs[MOST_CONFIGS];
  int count;
} shortlist;

static bool same_config(config a, config b) { return !strcmp(a.algorithm, b.algorithm) && a.tile == b.tile; }

/* All tiles that are large enough for the whole buffer behave alike. */
static bool acts_alike(const timer *timer, timed_case tested, config a, config b) {
  size_t total = timer_total_bytes(timer, tested);
  return same_config((config){a.algorithm, MIN(a.tile, total)}, (config){b.algorithm, MIN(b.tile, total)});
}

static bool add_to_shortlist(timer *timer, timed_case tested, shortlist *shortlist, config config) {
  if (shortlist->count == MOST_CONFIGS || !timer_accepts(timer, tested, &config))
    return false;
  for (int i = 0; i < shortlist->count; i++)
    if (acts_alike(timer, tested, shortlist->configs[i], config))
      return true;
  shortlist->configs[shortlist->count++] = config;
  return true;
}

/* The median of the gains, or 0 unless they are large and steady enough. */
static double steady_gain(const double *gains, size_t count, double margin, double clear) {
  double losses[MOST_RETIMINGS];
  for (size_t i = 0; i < count; i++)
    losses[i] = 1 / gains[i];
  percentiles spread = percentiles_of(losses, count);
  return spread.p50 * margin <= 1 && spread.p75 * clear <= 1 ? 1 / spread.p50 : 0;
}

/* Times the configurations in turn. Gives the one that gains most over the first, or the first if no gain is clear. */
static config pick_fastest(timer *timer, const entry *entry, const shortlist *shortlist, double deadline) {
  double seconds[MOST_CONFIGS], gains[MOST_CONFIGS][SELECTION_ROUNDS], best_gain = 0;
  config best = shortlist->configs[0];
  for (int round = 0; shortlist->count > 1 && round < SELECTION_ROUNDS; round++) {
    for (int turn = 0; turn < shortlist->count; turn++) {
      int i = round % 2 ? shortlist->count - 1 - turn : turn;
      if (timer->elapsed > deadline)
        return best;
      seconds[i] = timer_time(timer, entry->tested, shortlist->configs[i], entry->calls);
    }
    for (int i = 1; i < shortlist->count; i++)
      gains[i][round] = seconds[0] / seconds[i];
  }
  for (int i = 1; i < shortlist->count; i++) {
    double gain = steady_gain(gains[i], SELECTION_ROUNDS, PROMISING, CLEAR);
    if (gain > best_gain) {
      best_gain = gain * CLEAR;
      best = shortlist->configs[i];
    }
  }
  return best;
}

/* The previous size's candidate is listed before the others and so wins a tie. That keeps the table from switching
 * configurations for no gain. */
static config best_algorithm(timer *timer, const entry *entry, double deadline) {
  shortlist shortlist = {{entry->usual}, 1};
  if (entry->below && entry->below->candidate.algorithm)
    add_to_shortlist(timer, entry->tested, &shortlist, entry->below->candidate);
  static const char *const gpu_paths[] = {"staged", "direct", "sliced"};
  for (size_t i = 0; entry->usual.tile == 0 && i < LENGTH(gpu_paths); i++)
    add_to_shortlist(timer, entry->tested, &shortlist, (config){gpu_paths[i], 0});
  const char *collective = entry->tested.collective->name, *name;
  size_t length = strlen(collective);
  for (int i = 0; (name = plait_algorithm_name(i)); i++)
    if (!strncmp(name, collective, length) && name[length] == '=' &&
        !add_to_shortlist(timer, entry->tested, &shortlist, (config){name + length + 1, entry->usual.tile}))
      add_to_shortlist(timer, entry->tested, &shortlist, (config){name + length + 1, MOST_TILE});
  return pick_fastest(timer, entry, &shortlist, deadline);
}

static config best_tile(timer *timer, const entry *entry, config config, double deadline) {
  shortlist shortlist = {{config}, 1};
  for (config.tile = MOST_TILE; config.tile >= LEAST_TILE; config.tile /= 2)
    if (!acts_alike(timer, entry->tested, shortlist.configs[0], config))
      add_to_shortlist(timer, entry->tested, &shortlist, config);
  return pick_fastest(timer, entry, &shortlist, deadline);
}

static void find_candidate(timer *timer, entry *entry, double timing_seconds, double deadline) {
  double start = timer->elapsed;
  entry->usual = timer_default(timer, entry->tested);
  entry->calls = 1;
  for (int i = 0; i < 2; i++) {
    timer_time(timer, entry->tested, entry->usual, entry->calls);
    entry->calls = (int)fmin(fmax(timing_seconds / timer->seconds_per_call, 1), MOST_CALLS);
  }
  config best = best_tile(timer, entry, best_algorithm(timer, entry, deadline), deadline);
  if (!acts_alike(timer, entry->tested, best, entry->usual))
    entry->candidate = best;
  entry->cost = timer->elapsed - start;
}

/* Times the candidate against the default. Each goes first once and last once, so that a drift favours neither. */
static void retime(timer *timer, entry *entry) {
  double seconds[2] = {0};
  for (size_t turn = 0; turn < 4; turn++) {
    bool is_candidate = ((turn + 1) / 2 + entry->retimings) % 2;
    seconds[is_candidate] +=
        timer_time(timer, entry->tested, is_candidate ? entry->candidate : entry->usual, (entry->calls + 1) / 2);
  }
  entry->gains[entry->retimings++] = seconds[false] / seconds[true];
}

static bool is_still_promising(const entry *entry) {
  return entry->candidate.algorithm &&
         (entry->retimings < LEAST_RETIMINGS || steady_gain(entry->gains, entry->retimings, CLEAR, 0) > 0);
}

static size_t next_size(size_t bytes) { return bytes < EVERY_POWER_FROM ? 4 * bytes : 2 * bytes; }

/* On GPUs an all-reduce stands for all calls, under the name that their rows have. */
static const collective *tuned_at(int device, size_t index) {
  static collective gpu;
  if (device == DEVICE_CPU)
    return collective_at(index);
  gpu = *collective_named("allreduce");
  gpu.name = "gpu";
  return index == 0 ? &gpu : NULL;
}

static size_t list_entries(const timer *timer, int device, entry **entries) {
  size_t count = 0;
  for (size_t i = 0; tuned_at(device, i); i++) {
    timed_case tested = {tuned_at(device, i), tuned_at(device, i)->no_data ? 0 : SMALLEST};
    if (!collective_is_tuned(tested.collective))
      continue;
    for (size_t least = 0; least < SIZE_MAX; least = (*entries)[count++].most) {
      timed_case next = {tested.collective, next_size(tested.bytes)};
      bool is_last = !tested.bytes || timer_total_bytes(timer, next) > LARGEST;
      *entries = grow(*entries, count, sizeof **entries);
      (*entries)[count] = (entry){tested, least, .most = is_last ? SIZE_MAX : (tested.bytes + next.bytes) / 2};
      tested = next;
    }
    /* In a very large group the largest timed block is small, so its result must not be applied to all larger sizes. */
    entry *last = &(*entries)[count - 1];
    if (last->tested.bytes && last->tested.bytes < OPEN_END_FROM)
      last->most = last->tested.bytes * 3 / 2;
  }
  for (size_t i = 0; i < count; i++)
    (*entries)[i].below = (*entries)[i].least ? &(*entries)[i - 1] : NULL;
  return count;
}

/* Small buffers come first. A collective's larger sizes are left out once the next would not end in time. */
static void find_candidates(timer *timer, entry *entries, size_t count, double deadline) {
  for (size_t least = 0, most = SMALLEST; least <= LARGEST; least = most + 1, most *= 2)
    for (entry *entry = entries; entry < entries + count; entry++) {
      size_t total = timer_total_bytes(timer, entry->tested);
      double expected = !entry->below ? 0 : entry->below->cost > 0 ? 2 * entry->below->cost : INFINITY;
      if (least <= total && total <= most && timer->elapsed + expected < deadline)
        find_candidate(timer, entry, deadline / (double)(count * TIMINGS_PER_CASE), deadline);
    }
}

static void add_finding(findings *all, const entry *entry, double gain) {
  finding *last = all->count ? &all->items[all->count - 1] : NULL;
  if (!last || !entry->below || last->collective != entry->tested.collective || last->most != entry->least ||
      !same_config(last->better, entry->candidate) || !same_config(last->usual, entry->usual)) {
    all->items = grow(all->items, all->count, sizeof *all->items);
    last = &all->items[all->count++];
    *last = (finding){entry->tested.collective, entry->least, 0, entry->usual, entry->candidate, gain, gain};
  }
  last->most = entry->most;
  last->least_gain = fmin(last->least_gain, gain);
  last->most_gain = fmax(last->most_gain, gain);
  all->won++;
}

findings search(plait_group *world, int device, double seconds) {
  timer timer = timer_open(world, device, LARGEST);
  entry *entries = NULL;
  size_t count = list_entries(&timer, device, &entries);
  find_candidates(&timer, entries, count, FIRST_PHASE * seconds);
  for (int round = 0; round < MOST_RETIMINGS; round++)
    for (size_t i = 0; i < count && timer.elapsed < seconds; i++)
      if (is_still_promising(&entries[i]))
        retime(&timer, &entries[i]);

  findings all = {.cases = count, .seconds = timer.elapsed, .on_gpus = device != DEVICE_CPU};
  for (size_t i = 0; i < count; i++) {
    size_t retimings = entries[i].retimings;
    double gain = retimings < LEAST_RETIMINGS ? 0 : steady_gain(entries[i].gains, retimings, MARGIN, CLEAR);
    all.tried += entries[i].cost > 0;
    if (gain > 0)
      add_finding(&all, &entries[i], gain);
  }
  free(entries);
  timer_close(&timer);
  return all;
}
