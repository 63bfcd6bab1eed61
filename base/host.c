#include "base/host.h"

const char *_Atomic host_single_threaded_flag = "";
const char *(*host_describe_error)(int error);
int (*host_read_clock)(clockid_t, struct timespec *) = clock_gettime;
bool (*host_find_module)(uintptr_t address, struct host_module *module);
const char *(*host_function_name)(uintptr_t address);
