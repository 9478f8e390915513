/* The protocol of a rank's status socket, which is an abstract Unix socket. The rank sends a greeting, the client sends
 * a request, and the rank replies with a 64-bit length and that many bytes of status records. */
#ifndef PLAIT_DIAGNOSE_STATUS_PROTOCOL_H
#define PLAIT_DIAGNOSE_STATUS_PROTOCOL_H

#include "base/buffer.h"

#include <plait/inquiry.h>

/* Raise it also when the records change. */
enum { STATUS_SOCKET_VERSION = 3 };

/* A socket's name begins with this and the user id. The job, the pid and a random number follow, each in hexadecimal
 * and after a slash. The name only helps to find the sockets. It proves nothing, since anyone can take any name. */
#define STATUS_SOCKET_PREFIX "status/%x"

#define INQUIRY_LONGEST_SECONDS 3600.0

typedef struct status_greeting {
  uint32_t version;
  int32_t job_size;
} status_greeting;

typedef struct inquiry_request {
  double seconds;
} inquiry_request;

/* Fetches a job's records, unchecked (status_client.c). The caller clears them, also after a failure. */
plait_status status_client_fetch(uint64_t job, double seconds, byte_buffer *records, int *job_size);

/* Checks the records and makes an inquiry of them (inquiry.c). It takes them over, also when it fails. */
plait_status inquiry_create(byte_buffer *records, int job_size, plait_inquiry **created);

#endif
