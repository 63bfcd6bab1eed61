#include "alloc/libc/redirect.h"

#include "alloc/libc/environment.h"

#include <string.h>
#include <sys/mman.h>

/* glibc's other functions, such as reallocarray, call whichever malloc the program uses. */
static const char family[][20] = {
    "malloc",      "free",        "calloc",       "realloc",        "memalign",
    "valloc",      "pvalloc",     "mallinfo",     "mallinfo2",      "aligned_alloc",
    "malloc_trim", "malloc_info", "malloc_stats", "posix_memalign", "malloc_usable_size"};

static const char wrapped_names[WRAPPED_COUNT][20] = {"pthread_create", "thrd_create", "popen",
                                                      "__register_atfork"};

#ifdef __aarch64__
/* Older C libraries' headers lack these. */
#define PROPERTY_SEGMENT 0x6474e553
#define PROPERTY_FEATURES 0xc0000000
#define FEATURE_BTI 1
#define PROTECT_BTI 0x10

/* The loader guards the code of a library that says that all of it has landing pads. */
static int branch_protection(const struct link_map *library)
{
    const struct segments segments = module_segments(library);

    for (const Elf64_Phdr *each = segments.first; each != segments.end; each++) {
        if (each->p_type != PROPERTY_SEGMENT)
            continue;

        /* After the note's header and "GNU", each has a type, a size, and data padded to 8. */
        const uint32_t *note = (const void *)(library->l_addr + each->p_vaddr);

        for (size_t i = 4; i + 2 < each->p_memsz / 4; i += 2 + align_up(note[i + 1], 8) / 4) {
            if (note[i] == PROPERTY_FEATURES)
                return (note[i + 2] & FEATURE_BTI) != 0 ? PROTECT_BTI : 0;
        }
    }
    return 0;
}
#else
static int branch_protection(const struct link_map *library)
{
    (void)library;
    return 0;
}
#endif

static bool set_protection(const struct link_map *library, const void *address, int extra)
{
    /* Our own imports may still lead to another library's hooks. */
    const struct link_map *libc = module_of_libc();
    __typeof__(mprotect) *protect = (__typeof__(mprotect) *)module_address(libc, "mprotect");
    size_t page_bytes = (size_t)((int (*)(void))module_address(libc, "getpagesize"))();
    const struct segments segments = module_segments(library);
    uintptr_t start = 0;
    uintptr_t end = 0;
    int protection = PROT_READ | extra;

    if (segments.first == NULL)
        return false;
    for (const Elf64_Phdr *each = segments.first; each != segments.end; each++) {
        bool is_relro = each->p_type == PT_GNU_RELRO;
        uintptr_t first = library->l_addr + each->p_vaddr;

        if ((uintptr_t)address - first >= each->p_memsz ||
            !(is_relro || (each->p_type == PT_LOAD && (each->p_flags & PF_W) == 0)))
            continue;
        start = align_down(first, page_bytes);
        end = is_relro ? align_down(first + each->p_memsz, page_bytes) : first + each->p_memsz;
        protection |= (each->p_flags & PF_X) != 0 ? PROT_EXEC : 0;
    }

    /* mprotect drops the guard unless it is named, and refuses it on a processor without one. */
    int guard = (protection & PROT_EXEC) != 0 ? branch_protection(library) : 0;

    return start == end ||
           (guard != 0 && protect((void *)start, end - start, protection | guard) == 0) ||
           protect((void *)start, end - start, protection) == 0;
}

void redirect_import(const struct import *import, uintptr_t target)
{
    if (target != 0 && ELF64_ST_TYPE(import->symbol->st_info) == STT_FUNC &&
        set_protection(import->module, import->slot, PROT_WRITE)) {
        *import->slot = target;
        set_protection(import->module, import->slot, 0);
    }
}

static bool unhook(const struct import *import, const void *argument)
{
    const struct link_map *libc = argument;

    /* A library's code lies between its start and its dynamic section. */
    if (*import->slot < libc->l_addr || *import->slot >= (uintptr_t)libc->l_ld)
        redirect_import(import, module_address(libc, import->name));
    return false;
}

NOINLINE void redirect_own_imports(void)
{
    if (module_of_libc() != NULL)
        module_any_import(module_of_ours(), unhook, module_of_libc());
}

void redirect_symbols(const struct link_map *library, void (*edit)(const struct link_map *library))
{
    const Elf64_Sym *table = module_symbols(library).first;

    if (set_protection(library, table, PROT_WRITE)) {
        edit(library);
        set_protection(library, table, 0);
    }
}

/* Every version of the name. */
void redirect_symbol(const struct link_map *library, const char *name, uintptr_t target)
{
    for (Elf64_Sym *each = NULL;
         target != 0 && (each = module_find(library, name, each)) != NULL;) {
        each->st_info = (unsigned char)ELF64_ST_INFO(ELF64_ST_BIND(each->st_info), STT_FUNC);
        each->st_value = target - library->l_addr;
    }
}

/* Our own, even if another malloc comes first: that may be a wrapper that calls these. */
static uintptr_t exported(const char *name)
{
    return module_address(environment_is_taken ? libc_first_map() : module_of_ours(), name);
}

void redirect_malloc_family(const struct link_map *library)
{
    for (size_t i = 0; i < ARRAY_COUNT(family); i++) {
        char alias[32] = "__libc_";

        memcpy(alias + strlen(alias), family[i], sizeof(family[i]));
        redirect_symbol(library, family[i], exported(family[i]));
        redirect_symbol(library, alias, exported(family[i]));
    }
    redirect_symbol(library, "cfree", exported("free"));
}

function *wrapped_function(enum wrapped which)
{
    static function *_Atomic found[WRAPPED_COUNT];

    return modules_recall_wrapped(wrapped_names[which], &found[which]);
}

void redirect_wrapped(const struct link_map *libc)
{
    for (enum wrapped each = 0; each < WRAPPED_COUNT; each++) {
        const char *name = wrapped_names[each];

        /* Another wrapper that lies between us and libc has yet to look libc's up. */
        if ((uintptr_t)wrapped_function(each) == module_address(libc, name))
            redirect_symbol(libc, name, exported(name));
    }
}
