/* Prints the home group's max, and whether the kernel marked this process as privileged. */
#include <cgmalloc.h>
#include <stdio.h>
#include <sys/auxv.h>

int main(void)
{
    char max[32];

    if (cgm_read(cgm_home(), "memory.max", max, sizeof(max)) < 0)
        return 1;
    printf("%s %s", getauxval(AT_SECURE) != 0 ? "secure" : "plain", max);
    return 0;
}
