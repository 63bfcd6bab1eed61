/* size.h: sizes as people type them. Allocates nothing, so start-up may call it. */
#ifndef BASE_SIZE_H
#define BASE_SIZE_H

#include <stdint.h>

/* Returns 0, EINVAL or ERANGE. "max" gives UINT64_MAX. `bytes` is written only on success. */
int size_parse(const char *text, uint64_t *bytes);

#endif
