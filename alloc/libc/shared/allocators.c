#include "alloc/libc/shared/allocators.h"

#include "alloc/libc/redirect.h"
#include "alloc/libc/winner.h"
#include "alloc/object/object.h"

#include <malloc.h>
#include <string.h>

static void redirect_allocator(const struct module *library)
{
    const struct module ours = module_of_ours();
    const struct module libc = module_of_libc();

    mimalloc_note(library);
    if (!library_unprotect(library, library->symbols))
        return;
    redirect_malloc_family(library);

    /* The rest of what we share with libc, such as pthread_create, we wrap and do not replace. */
    for (size_t i = module_symbol_count(&ours); i-- > 0;) {
        const Elf64_Sym *symbol = &ours.symbols[i];
        const char *name = ours.strings + symbol->st_name;

        if (symbol->st_value != 0 && !module_defines(&libc, name))
            redirect_symbol(library, name, ours.base + symbol->st_value);
    }
    library_protect(library, library->symbols);
}

void allocators_redirect(void)
{
    for (struct module each = module_of_ours(); each.map != NULL; each = module_next(&each)) {
        if (!module_is_ours(&each) && !module_is_libc(&each) && module_defines(&each, "malloc"))
            redirect_allocator(&each);
    }
}

static void *zero_from(char *block, size_t start)
{
    size_t usable_bytes = block == NULL ? 0 : malloc_usable_size(block);

    if (start < usable_bytes)
        memset(block + start, 0, usable_bytes - start);
    return block;
}

void *block_alloc(size_t size, size_t alignment, bool zeroed)
{
    if (alignment <= MIN_ALIGNMENT)
        return zeroed ? calloc(1, size) : malloc(size);
    return zero_from(memalign(alignment, size), zeroed ? 0 : SIZE_MAX);
}

void *block_resize(void *block, size_t size, size_t alignment, bool zeroed)
{
    if (block == NULL)
        return block_alloc(size, alignment, zeroed);

    size_t old_bytes = malloc_usable_size(block);

    if (alignment <= MIN_ALIGNMENT)
        return zero_from(realloc(block, max_u64(size, 1)), zeroed ? old_bytes : SIZE_MAX);
    if ((uintptr_t)block % alignment == 0 && size <= old_bytes && size >= old_bytes / 2)
        return block;

    void *moved = block_alloc(size, alignment, zeroed);

    if (moved != NULL) {
        memcpy(moved, block, min_u64(size, old_bytes));
        free(block);
    }
    return moved;
}

size_t block_bytes_for(size_t size, size_t alignment)
{
    if (size > PTRDIFF_MAX / 2 || alignment > PTRDIFF_MAX / 2)
        return 0;
    return malloc_is_ours() ? object_usable_bytes(size, alignment <= MIN_ALIGNMENT ? 0 : alignment)
                            : size;
}
