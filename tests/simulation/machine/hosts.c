/* Simulates what start-up needs: a store, a host and its address. A plain hash replaces the HMAC, since it is quicker.
 */
#include "base/cpu_use.h"
#include "base/mac.h"
#include "base/stopped.h"
#include "bootstrap/interfaces.h"
#include "bootstrap/relay.h"
#include "machine.h"
#include "report.h"
#include "topology/locality.h"

#include <math.h>
#include <plait/group.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { STORE_KEYS = 8 * MOST_RANKS };

static struct store_entry {
  char key[64];
  void *value;
  size_t length;
} entries[STORE_KEYS];

void hosts_reset(void) { memset(entries, 0, sizeof entries); }

static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t length) {
  for (size_t i = 0; i < length; i++)
    hash = hash * 131 + ((const unsigned char *)bytes)[i];
  return mix(hash, length);
}

/* The key's entry, or the empty one where it belongs. */
static struct store_entry *find(const char *key) {
  preemption_point();
  uint64_t place = hash_bytes(0, key, strlen(key));
  while (entries[place % STORE_KEYS].value && strcmp(entries[place % STORE_KEYS].key, key) != 0)
    place++;
  return &entries[place % STORE_KEYS];
}

static plait_status set(void *context, const char *key, const void *value, size_t length) {
  (void)context;
  struct store_entry *entry = find(key);
  snprintf(entry->key, sizeof entry->key, "%s", key);
  entry->value = memcpy(run_allocate(length, false), value, length);
  entry->length = length;
  return PLAIT_OK;
}

static plait_status get(void *context, const char *key, void *value, size_t capacity, size_t *length) {
  (void)context;
  const struct store_entry *entry = find(key);
  if (!entry->value)
    return PLAIT_PENDING;
  memcpy(value, entry->value, entry->length < capacity ? entry->length : capacity);
  *length = entry->length;
  return PLAIT_OK;
}

const plait_store simulated_store = {sizeof(plait_store), NULL, set, get};

SIMULATE(pid_t, getpid, void) { return running ? FIRST_PID + running->rank : __real_getpid(); }

SIMULATE(bool, process_is_stopped, int pid) {
  return processes[pid - FIRST_PID].stopped && !processes[pid - FIRST_PID].ended;
}

SIMULATE(cpu_use, cpu_use_read, void) { return (cpu_use){0}; }

SIMULATE(plait_status, locality_find, const char *pretended_host, locality *own) {
  (void)pretended_host;
  uint64_t host = (uint64_t)running->host;
  *own = (locality){.pid = __wrap_getpid(), .kernel = host, .host = host, .cpu_quota = INFINITY};
  snprintf(own->host_name, sizeof own->host_name, "h%d", running->host);
  if (!machine.crowded)
    CPU_SET((unsigned)running->rank, &own->cpus);
  return PLAIT_OK;
}

static address own_address(void) {
  return (address){.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(host_address(running->host))}}};
}

SIMULATE(address, interfaces_source_toward, const struct sockaddr *target, socklen_t length) {
  (void)target, (void)length;
  return own_address();
}

SIMULATE(plait_status, interfaces_choose, const char *setting, const address *source_address, address_list *chosen) {
  (void)setting, (void)source_address;
  *chosen = (address_list){1, {own_address()}};
  return PLAIT_OK;
}

/* No rank relays the start-up records, so all read them from the store. */
SIMULATE(relay_address, relay_serve, table_relay *relay, bool spans_hosts) {
  (void)relay, (void)spans_hosts;
  return (relay_address){0};
}

SIMULATE(bool, mac_compute, const digest *secret, const char *purpose, const void *transcript, size_t length,
         digest *proof) {
  uint64_t key;
  memcpy(&key, secret, sizeof key);
  uint64_t hash = hash_bytes(hash_bytes(key, purpose, strlen(purpose)), transcript, length);
  *proof = (digest){{0}};
  memcpy(proof, &hash, sizeof hash);
  return true;
}
