/* Finds what slows a job down, from the waiting times that its ranks have reported. */
#ifndef PLAIT_DIAGNOSE_SLOWDOWNS_H
#define PLAIT_DIAGNOSE_SLOWDOWNS_H

#include "diagnose/wait_graph.h"

typedef struct rank_waiting {
  const waiting_record *record; /* NULL if the rank has not answered */
  byte_buffer reasons[PERIODS]; /* of plait_wait_reason, the longest first */
} rank_waiting;

typedef struct job_waiting {
  int size;
  rank_waiting *ranks;
  byte_buffer slowdowns[PERIODS]; /* of plait_slowdown, each with ranks and a text of its own */
  bool failed;                    /* memory has run out */
} job_waiting;

/* The records are those of the graph, and must outlive the result. Clear it also when it has failed. */
void job_waiting_build(job_waiting *self, const wait_graph *graph, const byte_buffer *records);
void job_waiting_clear(job_waiting *self);

#endif
