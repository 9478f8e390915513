/* Cuts this process's own TCP connections, at whatever moment a signal comes. */
#include "process.h"
#include "soak.h"

#include <errno.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <sys/socket.h>

enum { MOST_DESCRIPTORS = 200 };

/* Connecting to no address sends a reset, and gives this side one too. */
static void reset(int socket) {
  static uint64_t state;
  state += the_job->seed;
  if (draw(&state, 3) == 0)
    (void)connect(socket, &(struct sockaddr){AF_UNSPEC, {0}}, sizeof(struct sockaddr));
}

static void drop_incoming_packets(int socket) {
  struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
  setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){1, &drop}, sizeof(struct sock_fprog));
}

static void break_connections(int number) {
  int before = errno;
  for (int socket = 3; socket < MOST_DESCRIPTORS; socket++)
    if (is_connection(socket))
      (number == RESET_SIGNAL ? reset : drop_incoming_packets)(socket);
  errno = before;
}

void install_fault_handlers(void) {
  sigaction(RESET_SIGNAL, &(struct sigaction){.sa_handler = break_connections}, NULL);
  sigaction(BLACKOUT_SIGNAL, &(struct sigaction){.sa_handler = break_connections}, NULL);
}
