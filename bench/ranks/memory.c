/* One rank that prints its memory, as a line of JSON, before plait_init and after all collectives of each size.
 *
 * usage: memory BYTES..., ascending */
#include "require.h"
#include "require_plait.h"
#include <string.h>
#include <sys/mman.h>

static long read_bytes(const char *path, const char *field) {
  FILE *file = fopen(path, "r");
  require(file != NULL, path);
  char line[256];
  do
    require(fgets(line, sizeof line, file) != NULL, field);
  while (strncmp(line, field, strlen(field)) != 0);
  fclose(file);
  return strtol(line + strlen(field), NULL, 10) * 1024;
}

static void report(size_t size) {
  printf("{\"size\": %zu, \"rss\": %ld, \"pss\": %ld, \"host_shared\": %ld}\n", size,
         read_bytes("/proc/self/status", "VmHWM:"), read_bytes("/proc/self/smaps_rollup", "Pss:"),
         read_bytes("/proc/meminfo", "Shmem:"));
  fflush(stdout);
}

static void run_collectives(plait_group *world, float *in, float *out, size_t count) {
  size_t block = count / (size_t)plait_size(world);
  plait_work *work = NULL;
  require_ok(plait_allreduce(world, in, out, count, PLAIT_F32, PLAIT_SUM, NULL));
  require_ok(plait_allreduce(world, out, out, count, PLAIT_F32, PLAIT_SUM, &work));
  require_ok(plait_wait(work));
  require_ok(plait_reduce(world, in, out, count, PLAIT_F32, PLAIT_SUM, 0, NULL));
  require_ok(plait_reduce_scatter(world, in, out, block, PLAIT_F32, PLAIT_SUM, NULL));
  require_ok(plait_allgather(world, in, out, block, PLAIT_F32, NULL));
  require_ok(plait_gather(world, in, out, block, PLAIT_F32, 0, NULL));
  require_ok(plait_scatter(world, in, out, block, PLAIT_F32, 0, NULL));
  require_ok(plait_alltoall(world, in, out, block, PLAIT_F32, NULL));
  require_ok(plait_alltoall(world, out, out, block, PLAIT_F32, NULL));
  require_ok(plait_broadcast(world, out, count, PLAIT_F32, 0, NULL));
}

int main(int argc, char **argv) {
  require(argc > 1, "usage: memory BYTES...");
  size_t most = strtoul(argv[argc - 1], NULL, 10);
  float *in = mmap(NULL, 2 * most, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  require(in != MAP_FAILED, "allocating the buffers");
  report(0);

  plait_group *world = NULL;
  require_ok(plait_init(NULL, &world));
  for (int index = 1; index < argc; index++) {
    size_t size = strtoul(argv[index], NULL, 10);
    run_collectives(world, in, in + most / sizeof *in, size / sizeof *in);
    report(size);
  }
  /* A rank that left early would raise the others' proportional share. */
  require_ok(plait_barrier(world, NULL));
  require_ok(plait_finalize(world));
  return 0;
}
