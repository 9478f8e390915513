/* What the command line asks of every mode: the job, the buffers, the repetitions and the output. */
#ifndef PLAIT_TOOLS_REQUEST_H
#define PLAIT_TOOLS_REQUEST_H

#include "bench/dialect.h"
#include "bench/nccl_variables.h"
#include "cli/flags.h"

enum { ADAPTIVE = -1, NOT_GIVEN = -1, MOST_RESULT_FILES = 8 };
enum { PRINT_TABLE, PRINT_JSON, PRINT_CSV };

typedef struct request {
  int ranks;                       /* 0 to take the job as it is */
  int ranks_per_process;           /* of those that a launcher starts, as -g and -t say */
  bool starts_ranks;               /* this process does, and is none itself */
  int hosts;                       /* simulated hosts; 0 for none */
  const char *topology, *subslice; /* NULL for none */
  double timeout;                  /* 0 for the library's */
  int device, memory;
  bool device_time; /* by the clock of the GPU, if there is one */
  bool dry_run;
  int iterations, warmups; /* or ADAPTIVE */
  int checks;              /* 0 for none */
  int blocking;            /* 0 for asynchronous calls, or NOT_GIVEN */
  int printed;
  const char *files[MOST_RESULT_FILES + 1]; /* ends in NULL */
  const char *tag;                          /* NULL for none */
  dialect dialect;
  nccl_variables variables;
} request;

extern const flag_table request_flags;

/* What those flags gave. Refuses the combinations that make no sense. */
const request *request_from_flags(dialect dialect);

/* Whether the results are printed or written as JSON or CSV. */
bool request_has_document(const request *self);

/* Refuses buffers of so many bytes a rank, and advises to lower these flags, if this machine cannot hold them. */
void request_check_memory(const request *self, double bytes, const char *culprits);

#endif
