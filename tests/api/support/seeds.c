/* Seeded numbers that every rank can work out alike. */
#include "harness.h"

uint64_t mix(uint64_t first, uint64_t second) {
  uint64_t bits = first * 0x9e3779b97f4a7c15U + second + 1;
  for (int round = 0; round < 2; round++)
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
  return bits ^ bits >> 32;
}

int draw(uint64_t *state, int limit) {
  *state = mix(*state, 0);
  return (int)(*state % (uint64_t)limit);
}

void shuffle(int *order, int count, uint64_t seed) {
  for (int i = 0; i < count; i++) {
    int other = draw(&seed, i + 1);
    order[i] = i;
    order[i] = order[other];
    order[other] = i;
  }
}
