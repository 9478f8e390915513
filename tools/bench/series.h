/* The collectives, types, reductions, roots and sizes that a mode goes through. */
#ifndef PLAIT_TOOLS_SERIES_H
#define PLAIT_TOOLS_SERIES_H

#include "bench/measure.h"
#include "bench/names.h"
#include "bench/report.h"
#include "bench/sizes.h"
#include "bench/workload.h"

enum { EVERY_ROOT = -1 };

/* Which fields of a point the co-runners use. Those are the collectives that run at the same time as the series' own.
 * The walk varies such a field even if the series' own collective ignores it. */
typedef struct co_runners {
  bool op, root;
  bool size;       /* that of the series' own collective, if it has data */
  bool size_index; /* the place among the sizes */
} co_runners;

typedef struct series {
  collective *collectives;
  size_t collective_count;
  sizes sizes;
  selection dtypes, ops;
  routes routes; /* its root may be EVERY_ROOT */
  int batches, fused;
  int unaligned;
  grouping groups; /* that run at once */
  int statistic;
  plait_wire_format wire_format;
  co_runners co_runners;
} series;

/* A mode that takes only series_flags sets the collectives itself. */
extern const flag_table series_flags, collective_flags;

/* Reads a collective's name, or refuses it. */
const collective *read_collective(const flag *flag, const char *word);

/* Adds to those that --collective names. Where there are none, all-reduce is measured. */
void series_add(const collective *collective, const char *as_typed);

void series_set_co_runners(co_runners co_runners);

/* As the flags gave them, before series_from_flags has checked them. */
const routes *series_routes(void);

/* What the flags gave. Refuses the combinations that make no sense. */
const series *series_from_flags(const request *request);

/* For a mode that runs on all ranks as one group, whatever the environment says. */
void series_use_one_group(void);

/* These refuse what a job of this size cannot do. The first checks the series, and the second a co-runner. */
void series_check(const series *self, int ranks);
void series_check_collective(const series *self, const collective *collective, int ranks);

/* About the bytes that a rank's buffers take: at most, or for one collective of this size. */
double series_memory(const series *self);
double series_memory_of(const series *self, const collective *collective, double bytes);

/* Makes this rank's group. Where one exact group is enough and name is NULL, that is the world. */
plait_group *series_group(const series *self, plait_group *world, const char *name, bool high_priority);

/* Makes a workload on such a group. The workloads of one rank must have different numbers. */
workload series_workload(const series *self, const request *request, plait_group *world, plait_group *group,
                         size_t number);

/* Takes each point in turn, with the place of its size among the sizes. */
typedef void point_visitor(void *context, const point *point, size_t size_index);
void series_walk(const series *self, int ranks, report *report, point_visitor *visit, void *context);

/* Prints and records the settings that are not in the rows. */
void series_report(const series *self, const request *request, const plait_group *world, report *report);

#endif
