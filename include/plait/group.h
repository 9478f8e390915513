/* Joining a job, and making, asking and ending groups. */
#ifndef PLAIT_GROUP_H
#define PLAIT_GROUP_H

#include <plait/types.h>

/* A key-value store that all ranks can reach, through which they find one another. plait uses it only inside
 * plait_init, on the calling thread, under keys that start with "plait/". Jobs may follow one another on one store;
 * jobs that start at the same time need stores, or key prefixes, of their own. Start from PLAIT_STORE_INIT. */
typedef struct plait_store {
  size_t struct_size;
  void *context;
  /* Creates or replaces a value. Returns PLAIT_OK, or any error, with words from plait_fail. */
  plait_status (*set)(void *context, const char *key, const void *value, size_t length);
  /* Does not wait. Returns PLAIT_PENDING if the key is absent. Otherwise copies at most capacity bytes, sets *length
   * to the value's whole length and returns PLAIT_OK. */
  plait_status (*get)(void *context, const char *key, void *value, size_t capacity, size_t *length);
} plait_store;

#define PLAIT_STORE_INIT                                                                                               \
  { sizeof(plait_store), NULL, NULL, NULL }

/* Start from PLAIT_OPTIONS_INIT. A field left as it is there (negative or NULL) takes the variable named beside it,
 * and failing that its default. docs/settings.md describes each. Times are in seconds. */
typedef struct plait_options {
  size_t struct_size;
  int rank;                 /* PLAIT_RANK */
  int size;                 /* PLAIT_SIZE */
  const char *rendezvous;   /* PLAIT_RENDEZVOUS: where ranks meet when there is no store */
  const plait_store *store; /* needs rank and size too */
  const char *name;         /* of the first group, in errors; "world" by default */
  double timeout;           /* PLAIT_TIMEOUT: of start-up and of each call; INFINITY for none */
  double linger;            /* PLAIT_LINGER */
  double spin;              /* PLAIT_SPIN */
  const char *isa;          /* PLAIT_ISA */
  const char *algorithm;    /* PLAIT_ALGORITHM */
  int64_t tile;             /* PLAIT_TILE: 0, or 256 to 262144 */
  int64_t cache_bypass;     /* PLAIT_CACHE_BYPASS */
  const char *transport;    /* PLAIT_TRANSPORT */
  const char *interface;    /* PLAIT_INTERFACE */
  const char *secret;       /* PLAIT_SECRET */
  const char *host;         /* PLAIT_HOST */
  double heartbeat;         /* PLAIT_HEARTBEAT */
  int sockets;              /* PLAIT_SOCKETS */
  /* A thread that is blocked in start-up or on a call asks this about ten times a second. True ends the wait with
   * PLAIT_ERROR_INTERRUPTED and aborts the call's group. It lets a language runtime honour Ctrl-C. */
  bool (*interrupted)(void *context);
  void *interrupted_context;
  const char *device_way;  /* PLAIT_DEVICE_WAY */
  const char *device_wait; /* PLAIT_DEVICE_WAIT */
  bool high_priority;      /* of the first group: see plait_group_options */
  const char *trace;       /* PLAIT_TRACE */
  const char *topology;    /* PLAIT_TOPOLOGY */
  const char *tuning;      /* PLAIT_TUNING */
  /* The rank by which errors name this process. Set it for a group whose ranks have other numbers in the user's job. By
   * default it is the same as rank. */
  int job_rank;
  /* PLAIT_JOB_ID. "" means no id, which lets ranks of different jobs join each other. A process that is already in a
   * job joins further ones without an id. */
  const char *job_id;
  const char *log;               /* PLAIT_LOG; it holds for the whole process */
  const char *encrypt;           /* PLAIT_ENCRYPT */
  plait_wire_format wire_format; /* of the first group: see plait_group_options */
  int device_sm_percent;         /* PLAIT_DEVICE_SM_PERCENT */
  int64_t device_buffer;         /* PLAIT_DEVICE_BUFFER */
  const char *ofi_device;        /* PLAIT_OFI_DEVICE */
  const char *congestion;        /* PLAIT_CONGESTION */
} plait_options;

#define PLAIT_OPTIONS_INIT                                                                                             \
  {                                                                                                                    \
    sizeof(plait_options), -1, -1, NULL, NULL, NULL, -1, -1, -1, NULL, NULL, -1, -1, NULL, NULL, NULL, NULL, -1, -1,   \
        NULL, NULL, NULL, NULL, false, NULL, NULL, NULL, -1, NULL, NULL, NULL, PLAIT_WIRE_EXACT, -1, -1, NULL, NULL    \
  }

/* Joins the job and gives the group of all its ranks; returns once all have joined. options may be NULL. A process
 * that no launcher started is a world of one. A process may join several jobs, or one job as several ranks. */
PLAIT_API plait_status plait_init(const plait_options *options, plait_group **world);

/* Destroys world and every group that is left of its job, as plait_group_destroy does. Their handles become invalid.
 * If a call has failed after it had returned, and no function has given the program an error of its group, this gives
 * that call's error. */
PLAIT_API plait_status plait_finalize(plait_group *world);

/* The caller's rank in the group, and the group's size; -1 for NULL. */
PLAIT_API int plait_rank(const plait_group *group);
PLAIT_API int plait_size(const plait_group *group);

/* The name that errors give the group. It lives as long as the group. */
PLAIT_API const char *plait_group_name(const plait_group *group);

/* The host of one of the group's ranks, or -1 if it has no such rank. A group's hosts are numbered from 0, in the order
 * of their lowest ranks. */
PLAIT_API int plait_group_host(const plait_group *group, int rank);

/* The PLAIT_TOPOLOGY of the group's job, as "2x3" or "dp=2,tp=3", or NULL. It lives as long as the group. */
PLAIT_API const char *plait_group_topology(const plait_group *group);

/* The instruction set of this rank's kernels in the group's job, as plait_isa_name gives it; "" for NULL. */
PLAIT_API const char *plait_group_isa(const plait_group *group);

/* Start from PLAIT_GROUP_OPTIONS_INIT. */
typedef struct plait_group_options {
  size_t struct_size;
  const char *name; /* at most 255 bytes, the same on every member; made up from the parent's if NULL */
  /* The group's calls overtake those of the job's other groups, also ones that are under way, and its device streams
   * get the device's highest priority. Give every member the same. It is not inherited. */
  bool high_priority;
  double timeout; /* negative: the parent's */
  /* Trades accuracy for bytes: float32, float16 and bfloat16 cross between hosts in this form, in all-gathers and
   * all-to-alls, and in all-reduces and reduce-scatters that sum. docs/wire-formats.md bounds the error. Members that
   * differ on it get PLAIT_ERROR_MISMATCH from their first collective. It is not inherited. */
  plait_wire_format wire_format;
  /* What errors, traces and plait_group_name call the group in place of name, or NULL. It is no part of the group's
   * identity, so members may differ on it. At most 255 bytes. */
  const char *label;
} plait_group_options;

#define PLAIT_GROUP_OPTIONS_INIT                                                                                       \
  { sizeof(plait_group_options), NULL, false, -1, PLAIT_WIRE_EXACT, NULL }

/* The wire format with which the group was made; PLAIT_WIRE_EXACT for NULL. */
PLAIT_API plait_wire_format plait_group_wire_format(const plait_group *group);

enum { PLAIT_NO_COLOR = -1 };

/* A blocking collective over parent. Ranks that pass the same color form a group, ordered by key and then by rank in
 * parent. PLAIT_NO_COLOR gives NULL. options may be NULL. */
PLAIT_API plait_status plait_group_split(plait_group *parent, int color, int key, const plait_group_options *options,
                                         plait_group **group);

/* Makes a group of the listed ranks of parent, in that order. Only they call, and none waits for another. A member's
 * n-th group of one parent, list and name pairs with the others' n-th. parent may have failed. options may be NULL. */
PLAIT_API plait_status plait_group_from_ranks(plait_group *parent, const int *ranks, int count,
                                              const plait_group_options *options, plait_group **group);

/* Leaves the group and frees the handle; NULL is allowed. Unfinished work may run for PLAIT_LINGER and is then
 * cancelled: that returns PLAIT_ERROR_RANK_LEFT, and gives the peers an error that names this rank. Other groups, its
 * children too, live on. Destroying the last one leaves the job, and fails as plait_finalize does, or if the job's
 * trace could not be written. */
PLAIT_API plait_status plait_group_destroy(plait_group *group);

/* The group's linger in seconds, which starts as the PLAIT_LINGER of its job; 0 for NULL. */
PLAIT_API double plait_group_linger(const plait_group *group);

/* Sets how long plait_group_destroy lets this group's unfinished work run: 0 or more seconds, or INFINITY. To destroy
 * several groups under one deadline, give each the time that is left. plait_finalize always uses PLAIT_LINGER. */
PLAIT_API plait_status plait_group_set_linger(plait_group *group, double seconds);

/* Sets the timeout of the calls that this rank makes from now on. A call's time runs from when it is free to start. */
PLAIT_API plait_status plait_group_set_timeout(plait_group *group, double seconds);

/* Fails every pending and later call on the group, on all its ranks. reason, which may be NULL, appears in their
 * errors. When it returns, plait no longer touches this rank's buffers of those calls; on a device, once their
 * work has ended. */
PLAIT_API plait_status plait_group_abort(plait_group *group, const char *reason);

/* PLAIT_OK, or the error that has failed the group for good; plait_last_error() then gives the cause. */
PLAIT_API plait_status plait_group_status(plait_group *group);

/* The number of ranks at fault for a failed group, 0 for a working one. Writes up to capacity of them, ascending. For
 * a mismatch they are two ranks that disagree. */
PLAIT_API int plait_group_faulty_ranks(plait_group *group, int *ranks, int capacity);

#endif
