/* Counts and steps through the sizes. */
#include "bench/sizes.h"

#include "cli/cli.h"

#include <sys/param.h>

static const sizes defaults[] = {
    [DIALECT_PLAIT] = {.first = 8, .last = 128 << 20, .factor = 2, .step = 1 << 20},
    [DIALECT_NCCL_TESTS] = {.first = 32 << 20, .last = 32 << 20, .factor = 1, .step = 1 << 20},
    [DIALECT_PARAM] = {.first = 8, .last = 64, .factor = 2, .step = 1 << 20},
};

void sizes_apply_defaults(sizes *self, const dialect *dialect) {
  const sizes *usual = &defaults[dialect->program ? dialect->tool : DIALECT_PLAIT];
  if (self->listed.count)
    return;
  if (self->last == NO_SIZE)
    self->last = self->first == NO_SIZE ? usual->last : MAX(self->first, usual->last);
  if (self->first == NO_SIZE)
    self->first = MIN(self->last, usual->first);
  if (self->first > self->last)
    refuse("the first size (-b, %zu bytes) is larger than the last (-e, %zu bytes)", self->first, self->last);
  if (self->forced_step) {
    self->factor = 1;
    self->step = self->forced_step;
  }
  if (!self->factor)
    self->factor = self->step == NO_SIZE ? usual->factor : 1;
  if (self->step == NO_SIZE)
    self->step = usual->step;
  if (self->factor == 1 && !self->step)
    refuse("-i/--stepbytes cannot be 0: give 1 byte or more");
}

static size_t multiplied(const sizes *self, size_t size) { return size ? size * (size_t)self->factor : 1; }

size_t sizes_count(const sizes *self) {
  if (self->listed.count)
    return self->listed.count;
  if (self->factor == 1)
    return (self->last - self->first) / self->step + 1;
  size_t count = 1;
  for (size_t size = self->first; self->last && size <= self->last / (size_t)self->factor; count++)
    size = multiplied(self, size);
  return count;
}

size_t sizes_at(const sizes *self, size_t index) {
  if (self->listed.count)
    return self->listed.items[index];
  if (self->factor == 1)
    return self->first + index * self->step;
  size_t size = self->first;
  while (index--)
    size = multiplied(self, size);
  return size;
}

size_t sizes_largest(const sizes *self) {
  size_t largest = sizes_at(self, sizes_count(self) - 1);
  for (size_t i = 0; i < self->listed.count; i++)
    largest = MAX(largest, self->listed.items[i]);
  return largest;
}
