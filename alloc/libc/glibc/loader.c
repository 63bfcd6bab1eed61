/* loader.c: finds a module while glibc may be loading or unloading another. */
#include "alloc/libc/code.h"
#include "base/os.h"

#include <string.h>
#include <sys/auxv.h>

/* NOLINTNEXTLINE */
int __real__dl_find_object(void *address, struct dl_object *found) __attribute__((weak));

bool libc_is_at(const struct link_map *map)
{
    return module_is_named(map, "libc.so.6");
}

/* The C library comes with any program that has a loader, and dlopen adds to the list's end. */
static bool came_with_program(const struct link_map *sought)
{
    const struct link_map *map = getauxval(AT_BASE) != 0 ? module_of_libc() : NULL;

    while (map != NULL && map != sought)
        map = map->l_prev;
    return map != NULL;
}

static bool constructors_have_begun;

__attribute__((constructor(101))) static void note_constructors(void)
{
    constructors_have_begun = true;
}

/* A static program's C library calls malloc while its list of modules is half made. */
static bool look_up(uintptr_t address, struct dl_object *found)
{
    return (constructors_have_begun || module_of_libc() != NULL) &&
           __real__dl_find_object((void *)address, found) == 0 && found->map != NULL;
}

/*
 * dlclose unmaps a library before it forgets it, and generated code may take its place. Then its
 * header is gone. Another library can bring a new one only once the first is forgotten.
 */
static bool is_still_there(uintptr_t address, struct dl_object *found)
{
    return os_has_word(found->start, ELFMAG) && look_up(address, found);
}

/* From 2.35 on it takes no lock, so it is safe inside dlopen and after fork. */
bool code_find_module(uintptr_t address, struct host_module *module)
{
    struct dl_object found;

    if (__real__dl_find_object == NULL)
        return code_walk_to_module(address, module);
    if (!look_up(address, &found))
        return false;

    void *own = (void *)(uintptr_t)look_up;
    bool stays_loaded = found.map->l_name[0] == '\0' || (found.start <= own && own < found.end) ||
                        came_with_program(found.map);

    if (!stays_loaded && !is_still_there(address, &found))
        return false;

    const Elf64_Ehdr *header = found.start;
    const Elf64_Phdr *after_header = (const void *)(header + 1);
    struct segments segments = {0};

    if (found.map->l_name[0] == '\0')
        segments = module_segments(found.map);
    else if (memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 && header->e_phoff == sizeof(*header))
        segments = (struct segments){after_header, after_header + header->e_phnum};
    *module = (struct host_module){
        {.l_addr = found.map->l_addr, .l_name = found.map->l_name, .l_ld = found.map->l_ld},
        .start = (uintptr_t)found.start,
        .end = (uintptr_t)found.end,
        .unwind_index = found.unwind_index};
    code_complete_module(module, segments);
    return true;
}
