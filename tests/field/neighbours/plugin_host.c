/* plugin_host.c: a C program that runs the `main` of each plugin that it is given. */
#include "tests/field/neighbours/neighbour.h"

#include <dlfcn.h>
#include <stdint.h>

int main(int count, char **arguments)
{
    int flags = RTLD_LAZY | RTLD_LOCAL | (getenv("DEEPBIND") != NULL ? RTLD_DEEPBIND : 0);

    for (int i = 1; i < count; i++) {
        void *plugin = dlopen(arguments[i], flags);

        CHECK(plugin != NULL);
        CHECK(((int (*)(void))(uintptr_t)dlsym(plugin, "main"))() == 0);
    }
}
