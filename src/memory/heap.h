/* The memory behind plait_alloc: ranges of one file, which each peer maps once and addresses by offset. */
#ifndef PLAIT_MEMORY_HEAP_H
#define PLAIT_MEMORY_HEAP_H

#include <plait/status.h>
#include <stddef.h>
#include <stdint.h>

#define HEAP_NOWHERE UINT64_MAX

/* Keeps the file, and so the meaning of offsets, until heap_release. The descriptor stays the heap's. */
plait_status heap_retain(int *descriptor);
void heap_release(void);

/* The offset of address if the bytes lie within one allocation, otherwise HEAP_NOWHERE. */
uint64_t heap_offset(const void *address, size_t bytes);

#endif
