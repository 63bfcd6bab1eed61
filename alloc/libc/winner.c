#include "alloc/libc/winner.h"

#include "alloc/libc/environment.h"
#include "alloc/object/object.h"

#include <string.h>

const struct link_map *modules_find_before_us(const char *name,
                                              bool (*accepts)(const struct link_map *))
{
    FOR_EACH_MODULE (each, libc_first_map()) {
        if (module_is_ours(each))
            break;
        if (module_defines(each, name) && (accepts == NULL || accepts(each)))
            return each;
    }
    return NULL;
}

/* Valgrind changes no symbol. It diverts calls to the addresses of the functions that it knows. */
static bool is_diverted(void)
{
    int (*call)(int, int) = (int (*)(int, int))module_address(module_of_ours(), "mallopt");

    return call != NULL && call(MALLOPT_ECHO, 0) != MALLOPT_ECHO;
}

bool malloc_is_ours(void)
{
    static _Atomic enum {
        UNKNOWN,
        OURS,
        NOT_OURS
    } verdict;

    if (load_relaxed(&verdict) == UNKNOWN) {
        bool is_first = modules_find_before_us("malloc", NULL) == NULL &&
                        modules_find_before_us("free", NULL) == NULL;

        store_relaxed(&verdict, is_first && !is_diverted() ? OURS : NOT_OURS);
    }
    return load_relaxed(&verdict) == OURS && foreign_allocator.name == NULL;
}

/* Whether a module's constants hold this string. The names of its symbols do not count. */
static bool mentions(const struct link_map *module, const char *text)
{
    const struct segments segments = module_segments(module);
    const struct symbols symbols = module_symbols(module);

    for (const Elf64_Phdr *each = segments.first; each != segments.end; each++) {
        const char *at = (const char *)(module->l_addr + each->p_vaddr);
        const char *end = at + each->p_filesz;

        if (each->p_type != PT_LOAD || (each->p_flags & (PF_R | PF_W)) != PF_R)
            continue;
        for (; (at = memmem(at, (size_t)(end - at), text, strlen(text) + 1)) != NULL; at++) {
            if (at < symbols.names || at >= symbols.names_end)
                return true;
        }
    }
    return false;
}

/*
 * Calling a stranger's malloc before its constructors could crash, so we judge by what it holds.
 * A wrapper has to name the malloc under it, and has no need to know the size of a block.
 */
bool module_has_own_heap(const struct link_map *module)
{
    return !module_imports(module, "__libc_malloc") &&
           !((module_imports(module, "dlsym") || module_imports(module, "dlvsym")) &&
             !module_defines(module, "malloc_usable_size") && mentions(module, "malloc"));
}

bool program_has_our_archive(void)
{
    const struct link_map *program = libc_first_map();

    return module_defines(program, "malloc") && module_defines(program, "thrd_create") &&
           mentions(program, "CGMALLOC_LEDGER");
}

/* The name of an allocator that serves the program without calling us, or NULL. */
static const char *other_allocator(void)
{
    const struct link_map *other = modules_find_before_us("malloc", module_has_own_heap);

    if (other != NULL)
        return other == libc_first_map() ? "the program" : module_file_name(other);
    return is_diverted() ? "Valgrind" : foreign_allocator.name;
}

void report_unused_budget(const char *allocator)
{
    static const char budgets[][24] = {"CGMALLOC_MAX", "CGMALLOC_HIGH", "CGMALLOC_RESIDENT_MAX",
                                       "CGMALLOC_GROUP"};
    size_t i = 0;

    while (i < ARRAY_COUNT(budgets) && environment_text(budgets[i]) == NULL)
        i++;
    if (i < ARRAY_COUNT(budgets) && environment_text("CGMALLOC_RUN") == NULL &&
        (allocator != NULL || (allocator = other_allocator()) != NULL))
        report("%s does not limit malloc, which comes from %s; use \"cgmalloc run\"", budgets[i],
               allocator);
}
