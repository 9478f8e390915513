#include "run/variables.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

bool export_number(const char *variable, int value) {
  char text[16];
  snprintf(text, sizeof text, "%d", value);
  return !setenv(variable, text, 1);
}

bool is_set(const char *variable) {
  const char *given = getenv(variable);
  return given && given[strspn(given, " \t\r\n")];
}

/* The kernel gives nobody else a port that is bound. Since this socket does not listen, a server that names the port
 * and sets SO_REUSEADDR, as PyTorch's does, can still have it. */
int reserve_master_port(void) {
  struct sockaddr_in address = {.sin_family = AF_INET};
  int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (holder < 0)
    return -1;
  if (!bind(holder, (struct sockaddr *)&address, sizeof address) &&
      !setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) &&
      !getsockname(holder, (struct sockaddr *)&address, &(socklen_t){sizeof address}) &&
      export_number("MASTER_PORT", ntohs(address.sin_port)))
    return holder;
  close(holder);
  return -1;
}

/* The secret that the user has set stays, since processes from elsewhere may need it to join. */
static bool export_secret(void) {
  if (is_set("PLAIT_SECRET"))
    return true;
  uint64_t bits[4];
  char secret[2 * sizeof bits + 1];
  if (getentropy(bits, sizeof bits))
    return false;
  snprintf(secret, sizeof secret, "%016" PRIx64 "%016" PRIx64 "%016" PRIx64 "%016" PRIx64, bits[0], bits[1], bits[2],
           bits[3]);
  return !setenv("PLAIT_SECRET", secret, 1);
}

bool export_rendezvous(void) {
  uint64_t token[2];
  char rendezvous[64];
  if (getentropy(token, sizeof token))
    return false;
  snprintf(rendezvous, sizeof rendezvous, "local:%016" PRIx64 "%016" PRIx64, token[0], token[1]);
  /* A torchrun around this launcher leaves a variable that would keep PyTorch's rank 0 from serving its store. */
  return !setenv("PLAIT_RENDEZVOUS", rendezvous, 1) && !setenv("MASTER_ADDR", "127.0.0.1", 1) &&
         !unsetenv("TORCHELASTIC_USE_AGENT_STORE");
}

bool export_job(const job *job, int threads) {
  return export_rendezvous() && export_secret() && export_number("PLAIT_SIZE", job->ranks) &&
         export_number("WORLD_SIZE", job->ranks) && (!job->topology || !setenv("PLAIT_TOPOLOGY", job->topology, 1)) &&
         (is_set("OMP_NUM_THREADS") || export_number("OMP_NUM_THREADS", threads));
}

/* The first hosts take one rank more where the ranks do not divide evenly. */
static bool export_host(const job *job, int rank) {
  int hosts = job->hosts ? job->hosts : 1, share = job->ranks / hosts, larger = job->ranks % hosts;
  int host = rank < larger * (share + 1) ? rank / (share + 1) : (rank - larger) / share;
  int first = host * share + (host < larger ? host : larger);
  return (!job->hosts || export_number("PLAIT_HOST", host)) && export_number("GROUP_RANK", host) &&
         export_number("LOCAL_RANK", rank - first) && export_number("LOCAL_WORLD_SIZE", share + (host < larger));
}

bool export_rank(const job *job, int rank, bool is_newcomer) {
  return export_number("PLAIT_RANK", rank) && export_number("RANK", rank) && export_host(job, rank) &&
         !(is_newcomer ? setenv("PLAIT_RESPAWNED", "1", 1) : unsetenv("PLAIT_RESPAWNED"));
}
