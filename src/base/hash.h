/* 64-bit hashes for identities and signatures. They guard against accidents, not against attackers. */
#ifndef PLAIT_BASE_HASH_H
#define PLAIT_BASE_HASH_H

#include <stdint.h>

/* Every bit of the result depends on every bit of both. */
static inline uint64_t hash_add(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15U + 1;
  hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93U;
  return hash ^ hash >> 32;
}

static inline uint64_t hash_add_text(uint64_t hash, const char *text) {
  do
    hash = hash_add(hash, (unsigned char)*text);
  while (*text++);
  return hash;
}

#endif
