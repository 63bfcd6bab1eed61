/* plugin.h: what the test plugin exports, under the name "plugin". */
#ifndef TESTS_FIELD_PLUGIN_H
#define TESTS_FIELD_PLUGIN_H

#include <stddef.h>

struct plugin {
    int (*use_tls)(void); /* Returns how often this thread has called it. */
    int (*add_thread_destructor)(void);

    /* malloc, free and strdup, as the plugin binds them. */
    void *(*allocate)(size_t bytes);
    void (*release)(void *object);
    char *(*duplicate)(const char *text);
};

#endif
