/* Preloaded into wf by the fault tests.
 * CLOCK_SKEW moves the wall clock by so many seconds. While the file DISK_FULL exists, writes at an offset,
 * which are SQLite's, fail as they do on a full disk. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int (*real_clock)(clockid_t, struct timespec *);
static long skew;

__attribute__((constructor)) static void set_up(void) {
    real_clock = dlsym(RTLD_NEXT, "clock_gettime");
    skew = getenv("CLOCK_SKEW") ? atol(getenv("CLOCK_SKEW")) : 0;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (!real_clock) set_up();
    int failed = real_clock(clock, time);
    if (!failed && clock == CLOCK_REALTIME) time->tv_sec += skew;
    return failed;
}

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
    if (getenv("DISK_FULL") && access(getenv("DISK_FULL"), F_OK) == 0) {
        errno = ENOSPC;
        return -1;
    }
    ssize_t (*real)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
    return real(file, bytes, length, offset);
}
