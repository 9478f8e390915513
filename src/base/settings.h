/* The settings: each comes from the options, else from its variable, else from its default. */
#ifndef PLAIT_BASE_SETTINGS_H
#define PLAIT_BASE_SETTINGS_H

#include <plait/group.h>

/* X(field, kind, variable, default, help) */
#define SETTINGS(X)                                                                                                    \
  X(rank, COUNT, "PLAIT_RANK", "", "This process's rank, from 0. The launcher sets it.")                               \
  X(size, COUNT, "PLAIT_SIZE", "", "The number of ranks in the job. The launcher sets it.")                            \
  X(rendezvous, TEXT, "PLAIT_RENDEZVOUS", "",                                                                          \
    "Where the ranks meet, if not where the launcher says: tcp:HOST:PORT on rank 0's host, or local:NAME with up to "  \
    "64 characters that no other running job uses.")                                                                   \
  X(job_id, TEXT, "PLAIT_JOB_ID", "",                                                                                  \
    "Ranks with different ids do not form a world. By default it is the launcher's, such as SLURM_JOB_ID; set it for " \
    "a job that spans launches. Its letter case matters.")                                                             \
  X(topology, TEXT, "PLAIT_TOPOLOGY", "",                                                                              \
    "The shape of the job's mesh, such as 2x3 or dp=2,tp=2. plait run --topology sets it. The same on every rank.")    \
  X(timeout, TIME, "PLAIT_TIMEOUT", "10min", "How long start-up, and each call, may take.")                            \
  X(linger, TIME, "PLAIT_LINGER", "3s", "How long unfinished work may run on when its group is destroyed.")            \
  X(spin, TIME, "PLAIT_SPIN", "2ms", "How long a blocked caller polls, mostly yielding its CPU, before it sleeps.")    \
  X(isa, TEXT, "PLAIT_ISA", "auto", "The kernels' instruction set. All give the same bits.")                           \
  X(algorithm, TEXT, "PLAIT_ALGORITHM", "auto",                                                                        \
    "Imposes algorithms, as in allreduce=tree,broadcast=chain. The same on every rank.")                               \
  X(tile, SIZE, "PLAIT_TILE", "0",                                                                                     \
    "The bytes that a call moves in one step, from 256 to 256KiB; 0 leaves it to plait. The same on every rank.")      \
  X(tuning, TEXT, "PLAIT_TUNING", "",                                                                                  \
    "A file, as plait tune writes it, whose rows go before the built-in selection table. The same rows on every "      \
    "rank.")                                                                                                           \
  X(transport, TEXT, "PLAIT_TRANSPORT", "auto",                                                                        \
    "auto: shared memory within a host and TCP between hosts. tcp: TCP everywhere. ofi: libfabric between hosts, "     \
    "for RDMA, not encrypted. The same on every rank.")                                                                \
  X(ofi_device, TEXT, "PLAIT_OFI_DEVICE", "auto",                                                                      \
    "The devices that libfabric may use, such as mlx5_0 or mlx5_0,mlx5_1; auto: any. A rank takes the one nearest "    \
    "to its CPUs. Its letter case matters.")                                                                           \
  X(interface, TEXT, "PLAIT_INTERFACE", "auto",                                                                        \
    "The network interfaces for TCP, by prefix: eth1, eth1,eth2, ^lo (all but) or =eth1 (exactly). auto: the one "     \
    "that reaches the rendezvous.")                                                                                    \
  X(secret, TEXT, "PLAIT_SECRET", "",                                                                                  \
    "A text that every rank knows and nobody else does. By default, ranks that meet at a store take the one in "       \
    "~/.plait-secret. Its letter case matters.")                                                                       \
  X(encrypt, TEXT, "PLAIT_ENCRYPT", "on",                                                                              \
    "on: TCP between hosts is encrypted with TLS 1.3. off: it travels in the clear, and whoever is on its path can "   \
    "read and alter it. The same on every rank.")                                                                      \
  X(host, TEXT, "PLAIT_HOST", "",                                                                                      \
    "Ranks with different values count as being on different hosts. plait run --hosts sets it.")                       \
  X(heartbeat, TIME, "PLAIT_HEARTBEAT", "30s",                                                                         \
    "How long another host may be silent, or a broken connection is tried again, before its ranks count as "           \
    "unreachable; at least 2s.")                                                                                       \
  X(sockets, COUNT, "PLAIT_SOCKETS", "1",                                                                              \
    "The TCP connections, 1 to 8, over which large messages to one peer are spread. The same on every rank.")          \
  X(congestion, TEXT, "PLAIT_CONGESTION", "auto",                                                                      \
    "auto: where the system's TCP congestion control is BBR, connections with a round trip under 10 ms take Reno. "    \
    "system: all keep the system's.")                                                                                  \
  X(cache_bypass, SIZE, "PLAIT_CACHE_BYPASS", "8MiB",                                                                  \
    "Outputs of at least this size are written past the CPU's caches.")                                                \
  X(device_way, TEXT, "PLAIT_DEVICE_WAY", "auto",                                                                      \
    "How a GPU's data travels. staged: through host memory. auto: from GPU to GPU where that can be done and pays. "   \
    "direct: likewise, at any size, and waiting for it to be set up.")                                                 \
  X(device_wait, TEXT, "PLAIT_DEVICE_WAIT", "stream",                                                                  \
    "Who waits when a GPU's stream needs a call's result: the stream, or the calling thread.")                         \
  X(device_buffer, SIZE, "PLAIT_DEVICE_BUFFER", "256MiB",                                                              \
    "The pinned memory, and the GPU memory, that a group's calls or one message may hold; plait adds an eighth. A "    \
    "larger call is cut into pieces. Give all ranks of a host the same.")                                              \
  X(device_sm_percent, COUNT, "PLAIT_DEVICE_SM_PERCENT", "25",                                                         \
    "The share of a GPU's multiprocessors, from 1 to 100, that one of plait's kernels may take.")                      \
  X(log, TEXT, "PLAIT_LOG", "off",                                                                                     \
    "What to print on stderr: off, error, warn, info or debug. info tells the launcher, the interface, the "           \
    "transport to each peer, and each fallback to a slower path.")                                                     \
  X(trace, TEXT, "PLAIT_TRACE", "",                                                                                    \
    "A file, ending in .json, that gets a timeline of all calls for Perfetto. Its letter case matters.")

/* X(variable, default, help): switches that the Python package reads. They have no field, and are only checked here. */
#define PYTHON_SWITCHES(X)                                                                                             \
  X("PLAIT_REPLACE_GLOO", "0",                                                                                         \
    "In PyTorch, 1 runs groups that ask for \"gloo\" on plait. GLOO_SOCKET_IFNAME then applies unless "                \
    "PLAIT_INTERFACE is set.")

/* Gives options in which only the settings without a default can still be unset. options may be NULL. */
plait_status settings_resolve(const plait_options *options, plait_options *resolved);

/* Points the options' strings at copies, which lie in one block for the caller to free. */
plait_status settings_copy_texts(plait_options *options, char **block);

/* Both give NULL for what is unset or blank. */
const char *settings_variable(const char *name);
const char *settings_unless_blank(const char *typed);

/* Narrows a stretch of text to what lies between its leading and trailing white space. */
const char *settings_trim(const char *typed, size_t *length);

/* Copies a caller's size-tagged struct over one that holds the defaults. first_size is the size with which the struct
 * was first released, and never changes. */
plait_status settings_copy_options(const void *given, void *defaults, size_t first_size, const char *type_name);

#endif
