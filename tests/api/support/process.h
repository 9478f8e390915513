/* What this process holds, and limits on it. */
#ifndef PROCESS_H
#define PROCESS_H

#include <stdbool.h>
#include <stddef.h>

/* The entries of a folder, without "." and "..". */
int count_entries(const char *path);
int count_descriptors(void);
int count_threads(void);
/* A size from /proc/self/status, such as "VmSize", in bytes. */
size_t status_bytes(const char *field);
double processor_seconds(void);

/* An integer option at the level SOL_SOCKET; 0 for a descriptor that is no socket. */
int socket_option(int descriptor, int name);
/* Whether a descriptor is a connected socket of the network. */
bool is_connection(int descriptor);

/* Sets the soft limit of a resource, and returns the old one. */
size_t set_limit(int resource, size_t limit);
/* Takes an ordinary user's lot: no capabilities, and 1,024 descriptors with no way to more. */
void become_ordinary(void);
/* Becomes root of a user namespace, whose mounts nobody else sees. */
void enter_mount_namespace(void);
void write_file(const char *path, const char *text);

#endif
