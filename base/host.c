#include "base/host.h"

const char *_Atomic host_single_threaded_flag = "";
const char *(*host_describe_error)(int error);
