/* Every function that the library calls and that can fail, with the ways in which it can. */
#include "fault.h"
#include "harness.h"
#include "mock.h"
#include "process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <jansson.h>
#include <linux/futex.h>
#include <netdb.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define MEMORY ENOMEM, NO_MEMORY
#define DESCRIPTOR EMFILE, NO_DESCRIPTOR, ENOMEM

#define INJECT(name, ...)                                                                                              \
  fault_inject(#name, __builtin_return_address(0), (int[]){__VA_ARGS__}, COUNT_OF(((int[]){__VA_ARGS__})))

/* Gives failure, in which `way` is the errno, or else real. */
#define FALLIBLE(type, name, parameters, real, failure, ...)                                                           \
  MOCK(type, name, parameters) {                                                                                       \
    int way = INJECT(name, __VA_ARGS__);                                                                               \
    if (!way)                                                                                                          \
      return real;                                                                                                     \
    errno = way;                                                                                                       \
    return failure;                                                                                                    \
  }

#define RELEASING(name, type)                                                                                          \
  MOCK(void, name, (type held)) {                                                                                      \
    fault_held -= held != NULL;                                                                                        \
    name(held);                                                                                                        \
  }

static void *hold(void *got) {
  fault_held += got != NULL;
  return got;
}

static void *hold_mapping(void *got) {
  fault_held += got != MAP_FAILED;
  return got;
}

static int hold_unless(int failed) {
  fault_held += !failed;
  return failed;
}

static void *resize(void *old, size_t bytes) {
  fault_held += !old;
  return realloc(old, bytes);
}

static int print(char **text, const char *format, va_list arguments) {
  fault_held++;
  return vasprintf(text, format, arguments);
}

static ssize_t read_entry(char **entry, size_t *capacity, int end, FILE *file) {
  fault_held += !*entry;
  return getdelim(entry, capacity, end, file);
}

typedef int comparison(const void *, const void *);

/* Memory. */
FALLIBLE(void *, malloc, (size_t bytes), hold(malloc(bytes)), NULL, MEMORY)
FALLIBLE(void *, calloc, (size_t count, size_t size), hold(calloc(count, size)), NULL, MEMORY)
FALLIBLE(void *, aligned_alloc, (size_t unit, size_t bytes), hold(aligned_alloc(unit, bytes)), NULL, MEMORY)
FALLIBLE(void *, realloc, (void *old, size_t bytes), resize(old, bytes), NULL, MEMORY)
FALLIBLE(void *, reallocarray, (void *old, size_t count, size_t size), resize(old, (count * size)), NULL, MEMORY)
FALLIBLE(char *, strdup, (const char *text), hold(strdup(text)), NULL, MEMORY)
FALLIBLE(char *, strndup, (const char *text, size_t most), hold(strndup(text, most)), NULL, MEMORY)
FALLIBLE(int, vasprintf, (char **text, const char *format, va_list rest), print(text, format, rest), -1, MEMORY)
FALLIBLE(ssize_t, getdelim, (char **entry, size_t *capacity, int end, FILE *file),
         read_entry(entry, capacity, end, file), -1, MEMORY)
FALLIBLE(void *, tsearch, (const void *key, void **tree, comparison *compare), tsearch(key, tree, compare), NULL,
         tfind(key, tree, compare) ? 0 : ENOMEM)
FALLIBLE(json_t *, json_string, (const char *text), json_string(text), NULL, MEMORY)
FALLIBLE(json_t *, json_vpack_ex, (json_error_t * error, size_t flags, const char *format, va_list rest),
         json_vpack_ex(error, flags, format, rest), NULL, MEMORY)
FALLIBLE(int, json_dump_callback, (const json_t *value, json_dump_callback_t write, void *context, size_t flags),
         json_dump_callback(value, write, context, flags), -1, MEMORY)
FALLIBLE(int, json_array_append_new, (json_t * list, json_t *value), json_array_append_new(list, value),
         (json_decref(value), -1), MEMORY)
FALLIBLE(int, json_object_set_new, (json_t * object, const char *key, json_t *value),
         json_object_set_new(object, key, value), (json_decref(value), -1), MEMORY)
FALLIBLE(json_t *, json_loadb, (const char *bytes, size_t length, size_t flags, json_error_t *error),
         json_loadb(bytes, length, flags, error), (*error = (json_error_t){0}, NULL), MEMORY)
FALLIBLE(EVP_MD_CTX *, EVP_MD_CTX_new, (void), hold(EVP_MD_CTX_new()), NULL, MEMORY)
FALLIBLE(int, EVP_DigestInit_ex, (EVP_MD_CTX * context, const EVP_MD *kind, ENGINE *engine),
         EVP_DigestInit_ex(context, kind, engine), 0, MEMORY)
FALLIBLE(EVP_CIPHER_CTX *, EVP_CIPHER_CTX_new, (void), hold(EVP_CIPHER_CTX_new()), NULL, MEMORY)
FALLIBLE(int, EVP_EncryptInit_ex,
         (EVP_CIPHER_CTX * context, const EVP_CIPHER *kind, ENGINE *engine, const unsigned char *key,
          const unsigned char *nonce),
         EVP_EncryptInit_ex(context, kind, engine, key, nonce), 0, MEMORY)
FALLIBLE(int, atexit, (void (*function)(void)), atexit(function), -1, MEMORY)
RELEASING(free, void *)
RELEASING(EVP_MD_CTX_free, EVP_MD_CTX *)
RELEASING(EVP_CIPHER_CTX_free, EVP_CIPHER_CTX *)

MOCK(json_t *, json_pack, (const char *format, ...)) {
  va_list rest;
  va_start(rest, format);
  json_t *packed = INJECT(json_pack, MEMORY) ? NULL : json_vpack_ex(NULL, 0, format, rest);
  va_end(rest);
  return packed;
}

MOCK(json_t *, json_pack_ex, (json_error_t * error, size_t flags, const char *format, ...)) {
  va_list rest;
  va_start(rest, format);
  *error = (json_error_t){0};
  json_t *packed = INJECT(json_pack_ex, MEMORY) ? NULL : json_vpack_ex(error, flags, format, rest);
  va_end(rest);
  return packed;
}

/* Keys and TLS. The library keeps its contexts and its BIO method for good. */
FALLIBLE(int, OPENSSL_init_crypto, (uint64_t options, const OPENSSL_INIT_SETTINGS *settings),
         OPENSSL_init_crypto(options, settings), 0, MEMORY)
FALLIBLE(OSSL_LIB_CTX *, OSSL_LIB_CTX_new, (void), OSSL_LIB_CTX_new(), NULL, MEMORY)
FALLIBLE(unsigned char *, EVP_Q_mac,
         (OSSL_LIB_CTX * library, const char *name, const char *query, const char *hash, const OSSL_PARAM *parameters,
          const void *key, size_t key_bytes, const unsigned char *data, size_t bytes, unsigned char *result,
          size_t capacity, size_t *result_bytes),
         EVP_Q_mac(library, name, query, hash, parameters, key, key_bytes, data, bytes, result, capacity, result_bytes),
         NULL, MEMORY)
FALLIBLE(EVP_PKEY *, EVP_PKEY_new_raw_private_key_ex,
         (OSSL_LIB_CTX * library, const char *name, const char *query, const unsigned char *key, size_t bytes),
         hold(EVP_PKEY_new_raw_private_key_ex(library, name, query, key, bytes)), NULL, MEMORY)
FALLIBLE(EVP_PKEY *, EVP_PKEY_new_raw_public_key_ex,
         (OSSL_LIB_CTX * library, const char *name, const char *query, const unsigned char *key, size_t bytes),
         hold(EVP_PKEY_new_raw_public_key_ex(library, name, query, key, bytes)), NULL, MEMORY)
FALLIBLE(int, EVP_PKEY_get_raw_public_key, (const EVP_PKEY *pair, unsigned char *key, size_t *bytes),
         EVP_PKEY_get_raw_public_key(pair, key, bytes), 0, MEMORY)
FALLIBLE(EVP_PKEY_CTX *, EVP_PKEY_CTX_new_from_pkey, (OSSL_LIB_CTX * library, EVP_PKEY *key, const char *query),
         hold(EVP_PKEY_CTX_new_from_pkey(library, key, query)), NULL, MEMORY)
FALLIBLE(int, EVP_PKEY_derive, (EVP_PKEY_CTX * context, unsigned char *key, size_t *bytes),
         EVP_PKEY_derive(context, key, bytes), 0, MEMORY)
FALLIBLE(BIO_METHOD *, BIO_meth_new, (int type, const char *name), BIO_meth_new(type, name), NULL, MEMORY)
FALLIBLE(BIO *, BIO_new, (const BIO_METHOD *method), BIO_new(method), NULL, MEMORY)
FALLIBLE(SSL_CTX *, SSL_CTX_new_ex, (OSSL_LIB_CTX * library, const char *query, const SSL_METHOD *method),
         SSL_CTX_new_ex(library, query, method), NULL, MEMORY)
FALLIBLE(int, SSL_CTX_set_ciphersuites, (SSL_CTX * context, const char *names),
         SSL_CTX_set_ciphersuites(context, names), 0, MEMORY)
FALLIBLE(SSL *, SSL_new, (SSL_CTX * context), hold(SSL_new(context)), NULL, MEMORY)
FALLIBLE(SSL_SESSION *, SSL_SESSION_new, (void), SSL_SESSION_new(), NULL, MEMORY)
FALLIBLE(int, SSL_do_handshake, (SSL * ssl), SSL_do_handshake(ssl), -1, MEMORY)
FALLIBLE(int, SSL_write_ex, (SSL * ssl, const void *bytes, size_t length, size_t *done),
         SSL_write_ex(ssl, bytes, length, done), 0, MEMORY)
FALLIBLE(int, SSL_read_ex, (SSL * ssl, void *bytes, size_t capacity, size_t *done),
         SSL_read_ex(ssl, bytes, capacity, done), 0, MEMORY)
RELEASING(EVP_PKEY_free, EVP_PKEY *)
RELEASING(EVP_PKEY_CTX_free, EVP_PKEY_CTX *)
RELEASING(SSL_free, SSL *)

/* Mappings. */
FALLIBLE(int, memfd_create, (const char *name, unsigned flags), memfd_create(name, flags), -1, DESCRIPTOR)
FALLIBLE(int, fallocate, (int file, int mode, off_t offset, off_t bytes), fallocate(file, mode, offset, bytes), -1,
         mode ? 0 : ENOSPC, mode ? 0 : EINTR)
FALLIBLE(void *, mmap, (void *at, size_t bytes, int rights, int flags, int file, off_t offset),
         hold_mapping(mmap(at, bytes, rights, flags, file, offset)), MAP_FAILED, MEMORY)
FALLIBLE(void *, mremap, (void *at, size_t old, size_t bytes, int flags), mremap(at, old, bytes, flags), MAP_FAILED,
         MEMORY)
FALLIBLE(int, madvise, (void *at, size_t bytes, int advice), madvise(at, bytes, advice), -1, EINVAL,
         advice == MADV_DONTFORK ? EAGAIN : ENOMEM)

MOCK(int, munmap, (void *at, size_t bytes)) {
  fault_held--;
  return munmap(at, bytes);
}

/* The machine. */
FALLIBLE(FILE *, fopen, (const char *path, const char *mode), hold(fopen(path, mode)), NULL, DESCRIPTOR)
FALLIBLE(size_t, fread, (void *items, size_t size, size_t count, FILE *file), fread(items, size, count, file), 0,
         ENOMEM)
FALLIBLE(int, open, (const char *path, int flags, mode_t mode), open(path, flags, mode), -1, DESCRIPTOR)
FALLIBLE(ssize_t, read, (int file, void *bytes, size_t length), read(file, bytes, length), -1, ENOMEM)
FALLIBLE(ssize_t, pread, (int file, void *bytes, size_t length, off_t offset), pread(file, bytes, length, offset), -1,
         EIO)
FALLIBLE(ssize_t, pwrite, (int file, const void *bytes, size_t length, off_t offset),
         pwrite(file, bytes, length, offset), way == SHORT ? pwrite(file, bytes, (length + 1) / 2, offset) : -1, ENOSPC,
         SHORT)
FALLIBLE(int, ftruncate, (int file, off_t length), ftruncate(file, length), -1, EIO)
FALLIBLE(int, stat, (const char *path, struct stat *file), stat(path, file), -1, ENOMEM)
FALLIBLE(int, fstat, (int descriptor, struct stat *file), fstat(descriptor, file), -1, ENOMEM)
FALLIBLE(int, fcntl, (int descriptor, int command, long argument), fcntl(descriptor, command, argument), -1,
         command == F_DUPFD_CLOEXEC ? EMFILE : 0, command == F_OFD_GETLK ? ENOLCK : 0)
FALLIBLE(int, getentropy, (void *bytes, size_t length), getentropy(bytes, length), -1, ENOSYS)
FALLIBLE(ssize_t, getrandom, (void *bytes, size_t length, unsigned flags), getrandom(bytes, length, flags), -1, ENOSYS,
         EINTR)
FALLIBLE(int, sched_getaffinity, (pid_t pid, size_t bytes, cpu_set_t *cpus), sched_getaffinity(pid, bytes, cpus), -1,
         EINVAL)
FALLIBLE(int, getifaddrs, (struct ifaddrs * *all), hold_unless(getifaddrs(all)), -1, DESCRIPTOR)
FALLIBLE(int, getaddrinfo, (const char *host, const char *port, const struct addrinfo *hints, struct addrinfo **found),
         hold_unless(getaddrinfo(host, port, hints, found)), way == EAGAIN ? EAI_AGAIN : EAI_MEMORY, EAGAIN, ENOMEM)
RELEASING(freeifaddrs, struct ifaddrs *)
RELEASING(freeaddrinfo, struct addrinfo *)

MOCK(int, fclose, (FILE * file)) {
  fault_held--;
  return fclose(file);
}

/* Folders. */
FALLIBLE(char *, getcwd, (char *path, size_t capacity), getcwd(path, capacity), NULL, ENOENT)
FALLIBLE(int, mkdir, (const char *path, mode_t mode), mkdir(path, mode), -1, ENOSPC)
FALLIBLE(int, openat, (int folder, const char *path, int flags, mode_t mode), openat(folder, path, flags, mode), -1,
         DESCRIPTOR, EIO)
FALLIBLE(int, fsync, (int file), fsync(file), -1, EIO, EDQUOT, EINTR)
FALLIBLE(int, sync_file_range, (int file, off_t offset, off_t bytes, unsigned flags),
         sync_file_range(file, offset, bytes, flags), -1, EIO)
FALLIBLE(int, posix_fadvise, (int file, off_t offset, off_t bytes, int advice),
         posix_fadvise(file, offset, bytes, advice), way, EINVAL)
/* On NFS, a renaming whose answer was lost fails when it is sent again. */
FALLIBLE(int, renameat, (int from_folder, const char *from, int to_folder, const char *to),
         renameat(from_folder, from, to_folder, to),
         way == ENOENT ? renameat(from_folder, from, to_folder, to) + renameat(from_folder, from, to_folder, to) : -1,
         ENOSPC, ENOENT)
FALLIBLE(int, fchown, (int file, uid_t user, gid_t group), fchown(file, user, group), -1, EPERM)
FALLIBLE(int, link, (const char *from, const char *to), link(from, to), -1, ENOSPC)
FALLIBLE(char *, realpath, (const char *path, char *resolved), realpath(path, resolved), NULL, ENOMEM)
FALLIBLE(int, unlinkat, (int folder, const char *path, int flags), unlinkat(folder, path, flags), -1, EIO)
FALLIBLE(DIR *, fdopendir, (int folder), hold(fdopendir(folder)), NULL, MEMORY)
FALLIBLE(struct dirent *, readdir, (DIR * entries), readdir(entries), NULL, EIO)

MOCK(int, closedir, (DIR * entries)) {
  fault_held--;
  return closedir(entries);
}

/* Threads. */
FALLIBLE(int, pthread_create, (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
         pthread_create(thread, how, run, argument), way, EAGAIN)
FALLIBLE(int, pthread_setname_np, (pthread_t thread, const char *name), pthread_setname_np(thread, name), way, EMFILE)
FALLIBLE(int, pthread_atfork, (void (*before)(void), void (*parent)(void), void (*child)(void)),
         pthread_atfork(before, parent, child), way, ENOMEM)
FALLIBLE(int, pthread_key_create, (pthread_key_t * key, void (*end)(void *)), pthread_key_create(key, end), way, EAGAIN)
FALLIBLE(int, pthread_setspecific, (pthread_key_t key, const void *value), pthread_setspecific(key, value), way, ENOMEM)

/* Waiting. Both supported processors pass variable arguments as they pass fixed ones. */
FALLIBLE(long, syscall, (long number, long first, long second, long third, long fourth, long fifth, long sixth),
         syscall(number, first, second, third, fourth, fifth, sixth), -1,
         number == SYS_futex && (int)second == FUTEX_WAIT_BITSET_PRIVATE ? EINTR : 0)
FALLIBLE(int, nanosleep, (const struct timespec *time, struct timespec *left), nanosleep(time, left), -1, EINTR)
FALLIBLE(int, poll, (struct pollfd * polled, nfds_t count, int time), poll(polled, count, time), -1, EINTR)
FALLIBLE(int, ppoll, (struct pollfd * polled, nfds_t count, const struct timespec *time, const sigset_t *mask),
         ppoll(polled, count, time, mask), -1, EINTR, ENOMEM)
FALLIBLE(int, eventfd, (unsigned count, int flags), eventfd(count, flags), -1, DESCRIPTOR)
FALLIBLE(int, timerfd_create, (int clock, int flags), timerfd_create(clock, flags), -1, DESCRIPTOR)
FALLIBLE(int, epoll_create1, (int flags), epoll_create1(flags), -1, DESCRIPTOR)
FALLIBLE(int, epoll_ctl, (int poller, int action, int descriptor, struct epoll_event *event),
         epoll_ctl(poller, action, descriptor, event), -1, action == EPOLL_CTL_ADD ? ENOMEM : 0,
         action == EPOLL_CTL_ADD ? ENOSPC : 0)
FALLIBLE(int, epoll_wait, (int poller, struct epoll_event *events, int capacity, int time),
         epoll_wait(poller, events, capacity, time), -1, time ? EINTR : 0)

/* Sockets. */

static bool is_tcp(int socket) { return socket_option(socket, SO_PROTOCOL) == IPPROTO_TCP; }

static int drop_caller(int listener, int way) {
  int caller = accept(listener, NULL, NULL);
  if (caller >= 0) {
    close(caller);
    errno = way;
  }
  return -1;
}

FALLIBLE(int, socket, (int family, int type, int protocol), socket(family, type, protocol), -1, DESCRIPTOR)
FALLIBLE(int, bind, (int socket, const struct sockaddr *address, socklen_t length), bind(socket, address, length), -1,
         ENOMEM, is_tcp(socket) ? EADDRINUSE : 0)
FALLIBLE(int, listen, (int socket, int backlog), listen(socket, backlog), -1, is_tcp(socket) ? EADDRINUSE : 0)
FALLIBLE(int, connect, (int socket, const struct sockaddr *address, socklen_t length), connect(socket, address, length),
         -1, ENOMEM, address->sa_family == AF_UNIX ? EAGAIN : EADDRNOTAVAIL)
FALLIBLE(int, accept4, (int listener, struct sockaddr *address, socklen_t *length, int flags),
         accept4(listener, address, length, flags),
         way == ECONNABORTED || way == EHOSTUNREACH ? drop_caller(listener, way) : -1, DESCRIPTOR, EINTR,
         is_tcp(listener) ? ECONNABORTED : 0, is_tcp(listener) ? EHOSTUNREACH : 0)
FALLIBLE(int, setsockopt, (int socket, int level, int name, const void *value, socklen_t length),
         setsockopt(socket, level, name, value, length), -1, level == SOL_SOCKET ? 0 : ENOPROTOOPT)

/* Gives -1 if the transfer fails here, or else how many bytes it may move. Connecting to no address is a reset. */
static ssize_t allowance(int way, int socket, size_t length) {
  if (way == RESET)
    (void)connect(socket, &(struct sockaddr){AF_UNSPEC, {0}}, sizeof(struct sockaddr));
  if (way > 0)
    errno = way;
  return way > 0 ? -1 : way == SHORT ? (ssize_t)(length + 1) / 2 : (ssize_t)length;
}

#define ALLOWANCE(name, socket, length, shortage)                                                                      \
  allowance(INJECT(name, EINTR, shortage, socket_option(socket, SO_TYPE) == SOCK_STREAM ? SHORT : 0,                   \
                   is_tcp(socket) ? RESET : 0),                                                                        \
            socket, length)

MOCK(ssize_t, send, (int socket, const void *bytes, size_t length, int flags)) {
  ssize_t allowed = ALLOWANCE(send, socket, length, ENOBUFS);
  return allowed < 0 ? -1 : send(socket, bytes, (size_t)allowed, flags);
}

MOCK(ssize_t, recv, (int socket, void *bytes, size_t length, int flags)) {
  ssize_t allowed = ALLOWANCE(recv, socket, length, 0);
  return allowed < 0 ? -1 : recv(socket, bytes, (size_t)allowed, flags);
}

MOCK(ssize_t, sendmsg, (int socket, const struct msghdr *message, int flags)) {
  const struct iovec *first = message->msg_iov;
  ssize_t allowed = ALLOWANCE(sendmsg, socket, first->iov_len, message->msg_control ? ETOOMANYREFS : ENOBUFS);
  if (allowed < (ssize_t)first->iov_len)
    return allowed < 0 ? -1 : send(socket, first->iov_base, (size_t)allowed, flags);
  return sendmsg(socket, message, flags);
}

MOCK(ssize_t, recvmsg, (int socket, struct msghdr *message, int flags)) {
  const struct iovec *first = message->msg_iov;
  int way = message->msg_control ? INJECT(recvmsg, EINTR, EMFILE) : 0;
  if (way == EMFILE) /* the kernel drops the descriptors for which it has no room, and says so as it does here */
    message->msg_controllen = 0;
  ssize_t allowed = message->msg_control ? allowance(way == EINTR ? way : 0, socket, first->iov_len)
                                         : ALLOWANCE(recvmsg, socket, first->iov_len, 0);
  if (allowed < (ssize_t)first->iov_len)
    return allowed < 0 ? -1 : recv(socket, first->iov_base, (size_t)allowed, flags);
  return recvmsg(socket, message, flags);
}
