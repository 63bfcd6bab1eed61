#include "base/host.h"

const char *_Atomic host_single_threaded_flag = "";
const char *(*host_describe_error)(int error);
int (*host_read_clock)(clockid_t, struct timespec *) = clock_gettime;
bool (*host_find_module)(uintptr_t address, struct host_module *module);
bool (*host_add_function_name)(struct text *, const void *, size_t, uintptr_t);
bool (*host_begin_walk)(void);
void (*host_end_walk)(bool);
