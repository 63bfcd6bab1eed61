/* name.h: what groups and caches may be called. */
#ifndef BASE_NAME_H
#define BASE_NAME_H

#include <stddef.h>

/* A zero or a slash must follow the name. Returns 0, EINVAL or ENAMETOOLONG. */
int name_check(const char *name, size_t length);

#endif
