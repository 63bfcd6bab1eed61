/*
 * container.h: how much memory the kernel lets this process's cgroup have.
 *
 * Understands cgroup v1, v2 and hybrid hosts. Only reads, allocates nothing and
 * keeps nothing, so start-up may call it and a changed limit is seen at once.
 *
 * `root` goes in front of every path: "" for the real system. Both calls return
 * 0 or an error number. A file that is missing, forbidden or malformed sets no
 * limit. Any other failure is an error, because a limit may lie behind it.
 */
#ifndef BASE_CONTAINER_H
#define BASE_CONTAINER_H

#include <stdint.h>

/* The smallest hard limit on the cgroup and the ancestors we can see, or UINT64_MAX. */
int container_limit(const char *root, uint64_t *bytes);

/* What 100% means: that limit or the machine's RAM, whichever is less. */
int container_memory(const char *root, uint64_t *bytes);

#endif
