/* Starts a job of as many threads as its argument says, on a store in memory. Prints the most bytes that a rank but the
 * first wrote, and the most that one read in values too long to be polled. */
#include <plait.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 256, MOST_KEYS = 2 * MOST_RANKS, LONG_BYTES = 650 };

typedef struct item {
  char key[64];
  void *value;
  size_t length;
} item;

typedef struct account {
  pthread_t thread;
  size_t written, read_long;
} account;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static item items[MOST_KEYS];
static account accounts[MOST_RANKS];
static int ranks;

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

/* Gives the key's item, or the first unused one. */
static item *find(const char *key) {
  item *item = items;
  while (item->value && strcmp(item->key, key) != 0)
    item++;
  return item;
}

static plait_status set(void *context, const char *key, const void *value, size_t length) {
  void *copy = malloc(length);
  if (!copy)
    return PLAIT_ERROR_RESOURCE;
  ((account *)context)->written += length;
  pthread_mutex_lock(&mutex);
  item *item = find(key);
  free(item->value);
  snprintf(item->key, sizeof item->key, "%s", key);
  item->value = memcpy(copy, value, length);
  item->length = length;
  pthread_mutex_unlock(&mutex);
  return PLAIT_OK;
}

static plait_status get(void *context, const char *key, void *value, size_t capacity, size_t *length) {
  account *account = context;
  pthread_mutex_lock(&mutex);
  const item *item = find(key);
  *length = item->length;
  if (item->value)
    memcpy(value, item->value, *length < capacity ? *length : capacity);
  pthread_mutex_unlock(&mutex);
  if (*length > LONG_BYTES)
    account->read_long += *length;
  return *length ? PLAIT_OK : PLAIT_PENDING;
}

static void *be_rank(void *context) {
  plait_options options = PLAIT_OPTIONS_INIT;
  options.rank = (int)((account *)context - accounts);
  options.size = ranks;
  options.store = &(plait_store){context, set, get};
  options.transport = "tcp";
  options.interface = "lo";
  plait_group *world;
  if (plait_init(&options, &world) || plait_finalize(world)) {
    fprintf(stderr, "%s\n", plait_last_error());
    exit(EXIT_FAILURE);
  }
  return NULL;
}

int main(int argc, char **argv) {
  ranks = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0;
  for (int rank = 0; rank < ranks; rank++)
    if (rank >= MOST_RANKS || pthread_create(&accounts[rank].thread, NULL, be_rank, &accounts[rank]))
      return EXIT_FAILURE;
  for (int rank = 0; rank < ranks; rank++)
    pthread_join(accounts[rank].thread, NULL);
  account most = {0};
  for (const account *next = accounts + 1; next < accounts + ranks; next++) {
    most.written = larger(most.written, next->written);
    most.read_long = larger(most.read_long, next->read_long);
  }
  printf("%zu %zu\n", most.written, most.read_long);
  return EXIT_SUCCESS;
}
