/* A rank that knows nothing of its launcher. It joins as often as its argument says, checks a sum each time, and prints
 * one line of JSON with its place in the job and its TCP sockets. */
#include <netdb.h>
#include <plait.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

static void check(plait_status status) {
  if (status != PLAIT_OK) {
    fprintf(stderr, "%s\n", plait_last_error());
    exit(EXIT_FAILURE);
  }
}

typedef int name_getter(int socket, struct sockaddr *address, socklen_t *length);

static int own_name(int socket, struct sockaddr *address, socklen_t *length) {
  return getsockname(socket, address, length);
}

static int peer_name(int socket, struct sockaddr *address, socklen_t *length) {
  return getpeername(socket, address, length);
}

static void print_addresses(const char *title, name_getter *get_name) {
  const char *separator = "";
  printf(", \"%s\": [", title);
  for (int socket = 0; socket < 1024; socket++) {
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    char host[NI_MAXHOST];
    if (!get_name(socket, (struct sockaddr *)&address, &length) && address.ss_family != AF_UNIX &&
        !getnameinfo((struct sockaddr *)&address, length, host, sizeof host, NULL, 0, NI_NUMERICHOST)) {
      printf("%s\"%s\"", separator, host);
      separator = ", ";
    }
  }
  printf("]");
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOFBF, BUFSIZ);
  for (long left = argc > 1 ? strtol(argv[1], NULL, 10) : 1; left > 0; left--) {
    plait_group *world;
    check(plait_init(NULL, &world));
    int64_t size = plait_size(world), sum = plait_rank(world) + left;
    check(plait_allreduce(world, &sum, &sum, 1, PLAIT_I64, PLAIT_SUM, NULL));
    if (sum != size * (size - 1) / 2 + size * left)
      return EXIT_FAILURE;
    if (left == 1) {
      printf("{\"rank\": %d, \"size\": %d", plait_rank(world), plait_size(world));
      print_addresses("sockets", own_name);
      print_addresses("peers", peer_name);
      puts("}");
      fflush(stdout);
    }
    check(plait_barrier(world, NULL));
    check(plait_finalize(world));
  }
  return EXIT_SUCCESS;
}
