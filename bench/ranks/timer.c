/* One rank of a library: sleeps on the driver's socket, and times a checked batch of calls for each line on it.
 *
 * usage: timer SOCKET HARNESS CPUS
 * reads: CALL[,plain|unaligned|in_place] BYTES UNTIMED_CALLS TIMED_CALLS, where BYTES is the larger buffer's size
 * writes: SECONDS_PER_CALL PROBE_BEFORE PROBE_AFTER WRONG_ELEMENTS */
#include "adapter.h"
#include "harness.h"
#include "require.h"
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

typedef enum rooted { ALL_RANKS, FROM_ROOT, TO_ROOT, TO_OTHERS } rooted;

typedef struct call_kind {
  const char *name;
  call_id id;
  bool scatters; /* the input has a block for each rank */
  bool gathers;  /* the output has a block from each rank */
  bool sums;
  bool uneven;
  bool is_message; /* the output is the previous rank's input */
  bool has_halves; /* it needs an even count */
  rooted rooted;
} call_kind;

static const call_kind call_kinds[] = {
    {"allreduce", CALL_ALLREDUCE, .sums = true},
    {"reduce", CALL_REDUCE, .sums = true, .rooted = TO_ROOT},
    {"broadcast", CALL_BROADCAST, .rooted = FROM_ROOT},
    {"barrier", CALL_BARRIER, .rooted = ALL_RANKS},
    {"reduce_scatter", CALL_REDUCE_SCATTER, .scatters = true, .sums = true},
    {"allgather", CALL_ALLGATHER, .gathers = true},
    {"gather", CALL_GATHER, .gathers = true, .rooted = TO_ROOT},
    {"scatter", CALL_SCATTER, .scatters = true, .rooted = FROM_ROOT},
    {"alltoall", CALL_ALLTOALL, .scatters = true, .gathers = true},
    {"reduce_scatterv", CALL_REDUCE_SCATTERV, .scatters = true, .sums = true, .uneven = true},
    {"allgatherv", CALL_ALLGATHERV, .gathers = true, .uneven = true},
    {"gatherv", CALL_GATHERV, .gathers = true, .uneven = true, .rooted = TO_ROOT},
    {"scatterv", CALL_SCATTERV, .scatters = true, .uneven = true, .rooted = FROM_ROOT},
    {"alltoallv", CALL_ALLTOALLV, .scatters = true, .gathers = true, .uneven = true},
    {"ping_pong", CALL_PING_PONG, .is_message = true},
    {"exchange", CALL_EXCHANGE, .is_message = true},
    {"async_allreduce", CALL_ASYNC_ALLREDUCE, .sums = true},
    {"async_allreduces", CALL_ASYNC_ALLREDUCES, .sums = true},
    {"sendrecv", CALL_SENDRECV, .is_message = true},
    {"shift", CALL_SHIFT, .is_message = true, .rooted = TO_OTHERS},
    {"halo_wait_all", CALL_HALO_WAIT_ALL, .is_message = true, .has_halves = true},
    {"halo_wait_any", CALL_HALO_WAIT_ANY, .is_message = true, .has_halves = true},
    {"ping_pong_any", CALL_PING_PONG_ANY, .is_message = true},
    {"ping_pong_probe", CALL_PING_PONG_PROBE, .is_message = true},
    {"scan", CALL_SCAN, .sums = true},
    {"exscan", CALL_EXSCAN, .sums = true, .rooted = TO_OTHERS},
    {"maxloc", CALL_MAXLOC, .has_halves = true},
    {"own_sum", CALL_OWN_SUM, .sums = true},
    {"with_timeout", CALL_WITH_TIMEOUT, .sums = true},
};

typedef struct buffer {
  float *data;
  size_t bytes;
} buffer;

static int me, ranks;
static buffer input, output;
static blocks in, out; /* within those */
static uint32_t call_count;

/* Mapped memory gives every library the same alignment and page size, whatever it does to malloc. */
static void reserve(buffer *held, size_t bytes) {
  if (bytes <= held->bytes)
    return;
  if (held->data)
    munmap(held->data, held->bytes);
  held->data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  require(held->data != MAP_FAILED, "allocating a buffer");
  held->bytes = bytes;
}

/* Element i of rank r's input is pattern(i) + r. It differs by position and by call, and sums exactly in any order. */
static int pattern(uint32_t index) { return (int)(((index ^ index >> 10U ^ index >> 20U) + call_count) % 1024U); }

/* A 16-bit float for a whole number from 1 to 256. */
static uint16_t narrowed(int number, int mantissa) {
  float wide = (float)number;
  uint32_t bits;
  memcpy(&bits, &wide, sizeof bits);
  return (uint16_t)((bits - (mantissa == 10 ? 112U << 23U : 0)) >> (unsigned)(23 - mantissa));
}

/* Narrow sums are exact for up to 25 ranks. */
static void write_narrow_input(uint32_t count, int mantissa) {
  uint16_t *data = (void *)in.data;
  for (uint32_t i = 0, own = 1 + (uint32_t)me % 2; i < count; i++)
    data[i] = narrowed(pattern(i) % 8 + (int)own, mantissa);
}

static size_t count_wrong_narrow(uint32_t count, int mantissa) {
  const uint16_t *got = (void *)out.data;
  uint32_t wrong = 0;
  for (uint32_t i = 0; i < count; i++)
    wrong += got[i] != narrowed(ranks * (pattern(i) % 8 + 1) + ranks / 2, mantissa);
  return wrong;
}

static void write_input(uint32_t count) {
  float *data = in.data;
  for (uint32_t i = 0; i < count; i++)
    data[i] = (float)(pattern(i) + me);
}

/* The elements that one rank sends another. In an uneven call that is half the mean and one and a half times it, in
 * turn. */
static size_t block_count(const call_kind *kind, size_t mean, int from, int to) {
  size_t change = kind->uneven ? mean / 2 : 0;
  return ((kind->gathers ? from : 0) + (kind->scatters ? to : 0)) % 2 ? mean + change : mean - change;
}

static size_t count_wrong(const call_kind *kind, size_t mean) {
  int terms = kind->id == CALL_SCAN ? me + 1 : kind->id == CALL_EXSCAN ? me : kind->sums ? ranks : 1;
  uint32_t wrong = 0;
  for (int block = 0; block < (kind->gathers ? ranks : 1); block++) {
    int from = kind->is_message ? (me + ranks - 1) % ranks : kind->id == CALL_MAXLOC ? ranks - 1 : block;
    int rank_sum = kind->sums ? terms * (terms - 1) / 2 : from;
    uint32_t first = 0;
    for (int to = 0; kind->scatters && to < me; to++)
      first += (uint32_t)block_count(kind, mean, from, to);
    const float *got = out.data + out.offsets[block];
    uint32_t count = (uint32_t)out.counts[block], from_next = kind->is_message && kind->has_halves ? count / 2 : count;
    for (uint32_t i = 0; i < from_next; i++)
      wrong += got[i] != (float)(terms * pattern(first + i) + rank_sum);
    for (uint32_t i = from_next, next = (uint32_t)((me + 1) % ranks); i < count; i++)
      wrong += got[i] != (float)(pattern(i) + (int)next);
  }
  return wrong;
}

static bool has_output(const call_kind *kind) {
  return kind->id == CALL_BROADCAST || kind->rooted == TO_OTHERS ? me != 0 : kind->rooted != TO_ROOT || me == 0;
}

static double time_call(const call_kind *kind, size_t mean, size_t *wrong) {
  call_count++;
  int mantissa = adapter_narrow_mantissa();
  if (mantissa)
    write_narrow_input(2 * (uint32_t)mean, mantissa);
  else if (kind->rooted != FROM_ROOT || me == 0)
    write_input((uint32_t)in.total);
  harness_start();
  double start = harness_now();
  adapter_call(kind->id, &in, &out);
  double spent = harness_now() - start;
  harness_finish();
  if (mantissa)
    *wrong += count_wrong_narrow(2 * (uint32_t)mean, mantissa);
  else if (has_output(kind))
    *wrong += count_wrong(kind, mean);
  return spent;
}

static const call_kind *find_kind(const char *name) {
  size_t index = 0;
  while (strcmp(call_kinds[index].name, name) != 0)
    require(++index < sizeof call_kinds / sizeof *call_kinds, name);
  return &call_kinds[index];
}

static size_t mean_count(const call_kind *kind, size_t bytes) {
  size_t count = kind->id == CALL_BARRIER ? 0 : bytes / sizeof(float);
  if (kind->id == CALL_ASYNC_ALLREDUCES || kind->has_halves)
    return count - count % (kind->has_halves ? 2 : CALLS_AT_ONCE);
  return kind->scatters || kind->gathers ? count / (size_t)ranks : count;
}

static void add_block(blocks *layout, int block, size_t count) {
  layout->int_counts[block] = (int)(layout->counts[block] = count);
  layout->int_offsets[block] = (int)(layout->offsets[block] = layout->total);
  layout->total += count;
}

static void place_buffers(const call_kind *kind, const char *way, size_t mean) {
  enum { INPUT_SHIFT = 1, OUTPUT_SHIFT = 3 };
  in.total = out.total = 0;
  for (int to = 0; to < (kind->scatters ? ranks : 1); to++)
    add_block(&in, to, block_count(kind, mean, me, to));
  for (int from = 0; from < (kind->gathers ? ranks : 1); from++)
    add_block(&out, from, block_count(kind, mean, from, me));
  size_t bytes = ((in.total > out.total ? in.total : out.total) + OUTPUT_SHIFT) * sizeof(float);
  reserve(&input, bytes);
  reserve(&output, bytes);
  bool unaligned = strcmp(way, "unaligned") == 0;
  in.data = input.data + (unaligned ? INPUT_SHIFT : 0);
  out.data = output.data + (unaligned ? OUTPUT_SHIFT : 0);
  if (strcmp(way, "in_place") == 0) {
    out.data = in.data + (kind->scatters && !kind->gathers ? in.offsets[me] : 0);
    in.data += kind->gathers && !kind->scatters ? out.offsets[me] : 0;
  }
}

static void run_batch(char *line, int driver) {
  char *way = strsep(&line, " ");
  const call_kind *kind = find_kind(strsep(&way, ","));
  size_t count = mean_count(kind, strtoul(line, &line, 10));
  long untimed = strtol(line, &line, 10);
  long timed = strtol(line, &line, 10);
  place_buffers(kind, way ? way : "plain", count);

  size_t wrong = 0;
  for (long call = 0; call < untimed; call++)
    time_call(kind, count, &wrong);
  double before = harness_probe();
  double spent = 0;
  for (long call = 0; call < timed; call++)
    spent += time_call(kind, count, &wrong);
  double after = harness_probe();
  dprintf(driver, "%g %g %g %zu\n", spent / (double)timed, before, after, wrong);
}

int main(int argc, char **argv) {
  require(argc == 4, "usage: timer SOCKET HARNESS CPUS");
  adapter_join(&me, &ranks);
  require(ranks <= MAX_RANKS, "too many ranks");
  harness_join(argv[2], argv[3], me, ranks);

  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", argv[1]);
  int driver = socket(AF_UNIX, SOCK_STREAM, 0);
  require(driver >= 0 && connect(driver, (struct sockaddr *)&address, sizeof address) == 0, argv[1]);
  FILE *commands = fdopen(driver, "r");
  require(commands != NULL, argv[1]);
  char line[128];
  while (fgets(line, sizeof line, commands))
    run_batch(line, driver);
  fclose(commands);
  adapter_leave();
  return 0;
}
