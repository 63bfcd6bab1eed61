#include "alloc/libc/shared/allocators.h"

#include "alloc/libc/redirect.h"
#include "alloc/libc/winner.h"
#include "alloc/object/object.h"

#include <string.h>

/* ---- What the program can reach ---- */

static bool is_unknown(const char *name, const Elf64_Sym *symbol)
{
    /* jemalloc's settings and statistics need no block of its own. They describe an idle heap. */
    static const char harmless[][20] = {"mallctl", "mallctlbymib", "mallctlnametomib",
                                        "malloc_stats_print"};
    int type = symbol == NULL ? STT_NOTYPE : ELF64_ST_TYPE(symbol->st_info);

    if ((type != STT_FUNC && type != STT_GNU_IFUNC) || symbol->st_shndx == SHN_UNDEF)
        return false;
    for (size_t i = 0; i < ARRAY_COUNT(harmless); i++) {
        if (strcmp(name, harmless[i]) == 0)
            return false;
    }
    return !module_defines(module_of_ours(), name);
}

static bool takes_unknown(const struct import *import, const void *library)
{
    return is_unknown(import->name, module_find(library, import->name, NULL));
}

/* A lookup can bring in any function later, when our blocks are already about. */
static bool can_look_up(const struct link_map *module)
{
    return module_imports(module, "dlopen") || module_imports(module, "dlmopen") ||
           module_imports(module, "dlsym") || module_imports(module, "dlvsym");
}

static bool can_reach_unknown(const struct link_map *library)
{
    const struct symbols symbols = module_symbols(library);
    bool offers_unknown = false;

    for (const Elf64_Sym *each = symbols.first; each != symbols.end && !offers_unknown; each++) {
        const char *name = symbols.names + each->st_name;

        /* Nobody looks up a reserved name, such as _init. C++ names begin with _Z. */
        offers_unknown = (name[0] != '_' || name[1] == 'Z') && is_unknown(name, each);
    }
    FOR_EACH_MODULE (each, libc_first_map()) {
        if (each != library && !module_is_ours(each) &&
            ((offers_unknown && can_look_up(each)) ||
             module_any_import(each, takes_unknown, library)))
            return true;
    }
    return false;
}

/* ---- Taking its place ---- */

static void take_over(const struct link_map *library)
{
    const struct symbols ours = module_symbols(module_of_ours());

    redirect_malloc_family(library);

    /* The rest of what we share with libc, such as pthread_create, we wrap and do not replace. */
    for (const Elf64_Sym *each = ours.first; each != ours.end; each++) {
        const char *name = ours.names + each->st_name;

        if (each->st_value != 0 && !module_defines(module_of_libc(), name))
            redirect_symbol(library, name, module_of_ours()->l_addr + each->st_value);
    }
}

/* ---- Standing aside ---- */

static void *(*their_malloc)(size_t size);
static void *(*their_calloc)(size_t count, size_t size);
static void *(*their_memalign)(size_t alignment, size_t size);

static void *alloc_theirs(size_t size, size_t alignment, bool zeroed)
{
    if (alignment <= sizeof(void *))
        return zeroed ? their_calloc(1, size) : their_malloc(size);
    return their_memalign(alignment, size);
}

/* What the library lacks would have come from the next that has it. */
static void stand_aside(const struct link_map *library)
{
    if (module_imports(libc_first_map(), "cgm_enter"))
        report("groups do not limit malloc, which comes from %s; link the program without it",
               module_file_name(library));
    their_malloc = (__typeof__(their_malloc))modules_find_from(library, "malloc");
    their_calloc = (__typeof__(their_calloc))modules_find_from(library, "calloc");
    their_memalign = (__typeof__(their_memalign))modules_find_from(library, "memalign");
    objects_stand_aside((struct foreign_allocator){
        .name = module_file_name(library),
        .alloc = alloc_theirs,
        .release = (void (*)(void *))modules_find_from(library, "free"),
        .resize = (void *(*)(void *, size_t))modules_find_from(library, "realloc"),
        .usable_size = (size_t(*)(void *))modules_find_from(library, "malloc_usable_size")});
}

void allocators_start(void)
{
    bool is_next = true; /* Without us, its malloc would be the program's. */

    FOR_EACH_MODULE (each, module_of_ours()->l_next) {
        if (each == module_of_libc())
            is_next = false;
        if (each == module_of_libc() || !module_defines(each, "malloc") ||
            !module_has_own_heap(each))
            continue;
        if (!can_reach_unknown(each)) {
            redirect_symbols(each, take_over);
        } else if (is_next || module_defines(each, "mallocx")) {
            /* Our mallocx hides a jemalloc's wherever that comes. */
            stand_aside(each);
            return;
        }
        is_next = false;
    }
}
