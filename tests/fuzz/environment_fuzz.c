/* The CGMALLOC_ variables. Input: "NAME=value|NAME=value...". Reading them opens no ledger. */
#include "alloc/libc/environment.h"
#include "base/syscall.h"
#include "tests/fuzz/fuzz.h"

#include <unistd.h>

#define VARIABLES_MAX 16

/* The linker sends the library's calls here, so that its last words and its exit are ours. */
long __real_os_syscall(long number, long a, long b, long c, long d, long e, long f);
_Noreturn void __real__exit(int status);

static char message[1024];
static jmp_buf on_exit_125;
static bool is_reading;

long __wrap_os_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    if (number != SYS_write || a != STDERR_FILENO)
        return __real_os_syscall(number, a, b, c, d, e, f);
    test_require(strlen(message) + (size_t)c < sizeof(message));
    strncat(message, (const char *)b, (size_t)c);
    return c;
}

_Noreturn void __wrap__exit(int status)
{
    if (is_reading && status == 125)
        longjmp(on_exit_125, 1);
    __real__exit(status);
}

/* Never run without the budget that was asked for. */
static void require_obeyed(const char *name, uint64_t default_bytes)
{
    const char *text = getenv(name);
    uint64_t bytes = environment_size(name, default_bytes), asked_bytes = default_bytes;

    test_require(text == NULL || *text == '\0' || cgm_parse_size(text, &asked_bytes) == 0);
    test_require(bytes == asked_bytes);
}

static bool try_to_read(void)
{
    message[0] = '\0';
    if (setjmp(on_exit_125) != 0)
        return false;
    require_obeyed("CGMALLOC_MAX", CGM_UNLIMITED);
    require_obeyed("CGMALLOC_HIGH", CGM_UNLIMITED);
    require_obeyed("CGMALLOC_RESERVE", 0);
    require_obeyed("CGMALLOC_RESIDENT_MAX", CGM_UNLIMITED);
    require_obeyed("CGMALLOC_PROFILE_INTERVAL", 1);
    environment_switch("CGMALLOC_STATS", false);
    environment_switch("CGMALLOC_CHECKS", false);
    return true;
}

static void require_a_variable_to_blame(void)
{
    char name[64] = "";

    test_require(is_one_line_of_ours(message) && sscanf(message, "cgmalloc: %63[A-Z_]", name) == 1);
    test_require(getenv(name) != NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char **real_variables = environ;
    char *variables[VARIABLES_MAX + 1] = {0};

    for (size_t i = 0; i < VARIABLES_MAX && size > 0; i++)
        variables[i] = take_text(&data, &size);
    environ = variables;

    is_reading = true;
    bool is_accepted = try_to_read();

    is_reading = false;
    if (is_accepted)
        test_require(message[0] == '\0');
    else
        require_a_variable_to_blame();

    environ = real_variables;
    for (size_t i = 0; i < VARIABLES_MAX; i++)
        test_libc_free(variables[i]);
    return 0;
}
