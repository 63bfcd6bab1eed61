/* preload.h: finds libcgmalloc.so and puts it in the environment. */
#ifndef CLI_RUN_PRELOAD_H
#define CLI_RUN_PRELOAD_H

/* Puts the library first in LD_PRELOAD and keeps the rest. Exits on failure. */
void preload_library(void);

#endif
